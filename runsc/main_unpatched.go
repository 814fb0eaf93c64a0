//go:build !rdmahooks

// Command runsc is gVisor's OCI runtime, with rdmaproxy in place of gVisor's own
// RDMA proxy.
package main

import "log"

// Stock gVisor has no hooks, and would run its own proxy instead of ours.
func main() {
	log.Fatal("this runsc was built without gVisor's hook patches; build it with `make build`")
}
