//go:build rdmahooks

package probe

import "gvisor.dev/gvisor/runsc/sandbox"

// InstallHooks makes runsc leave RDMA interfaces to the host.
func InstallHooks() { sandbox.HostInterfaces = KeepOnHost }
