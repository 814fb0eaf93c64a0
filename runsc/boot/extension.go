//go:build rdmahooks

package boot

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// libfabric offers GPU memory only if it finds this name, which Linux has since 5.12.
const kernelSymbols = "0000000000000000 T ib_umem_dmabuf_get\t[ib_uverbs]\n"

// kernelExtension is the proxy's part of kernel.Extension.
type kernelExtension struct {
	kernel.NoExtension
	proxy *proxy
}

func (e kernelExtension) HostSyscalls() seccomp.SyscallRules { return filters(e.proxy.conf) }

func (e kernelExtension) ProcFiles() (root, driver map[string]vfs.DynamicBytesSource) {
	return map[string]vfs.DynamicBytesSource{"kallsyms": &vfs.StaticData{Data: kernelSymbols}},
		map[string]vfs.DynamicBytesSource{"rdmaproxy": &tenantReport{e.proxy}}
}

func (e kernelExtension) Pinned(space *mm.MemoryManager) (uint64, bool) {
	if space == nil {
		return e.proxy.account.Ledger().Usage().Pinned, true
	}
	return e.proxy.account.Ledger().Locked(space), true
}

// Tickless spares a program that only polls its queues a hundred wake-ups a second beside it.
func (kernelExtension) Tickless() bool { return true }

func (e kernelExtension) PreSave() error { return e.proxy.revokeToSave() }

func (e kernelExtension) RestoreContext(ctx context.Context) context.Context {
	return e.proxy.restoreContext(ctx)
}
