//go:build rdmahooks

// Command runsc is gVisor's OCI runtime, with rdmaproxy in place of gVisor's own
// RDMA proxy.
package main

import (
	"github.com/google/subcommands"
	"gvisor.dev/gvisor/runsc/cli/maincli"
	_ "gvisor.dev/gvisor/runsc/coretagprime" // Must run before flags are parsed.

	"github.com/rdmaproxy/rdmaproxy/runsc/cmd"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/host"
)

func main() {
	host.InstallHooks()
	subcommands.Register(new(cmd.RDMA), "")
	maincli.Main()
}
