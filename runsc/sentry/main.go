// Command gvisor_sentry is gVisor's kernel, with rdmaproxy's devices.
package main

import "github.com/rdmaproxy/rdmaproxy/runsc/boot"

func main() {
	boot.Main()
}
