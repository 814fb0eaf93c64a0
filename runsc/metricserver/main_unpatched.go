//go:build !rdmahooks

// Command runsc-metric-server is gVisor's metric server, with the node's orders.
package main

import "log"

func main() {
	log.Fatal("this metric server was built without gVisor's hook patches; build it with `make build`")
}
