//go:build rdmahooks

package boot

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/uverbs"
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
		return e.proxy.verbs.Pinned(), true
	}
	return e.proxy.verbs.Locked(space), true
}

// PinForGPU charges the task's container, whether or not that has an RDMA device.
func (e kernelExtension) PinForGPU(t *kernel.Task, ar hostarch.AddrRange, access hostarch.AccessType) (*kernel.GPUPin, error) {
	c := e.proxy.container(t.ContainerID())
	if c == nil {
		return nil, unix.ENXIO
	}
	pinned, err := uverbs.PinForGPU(c.verbs, t, ar, access)
	if err != nil {
		return nil, err
	}
	return &kernel.GPUPin{Ranges: pinned.Ranges, Prefault: pinned.Prefault, Unpin: pinned.Release}, nil
}

// Tickless spares a program that only polls its queues a hundred wake-ups a second beside it.
func (kernelExtension) Tickless() bool { return true }

func (e kernelExtension) PreSave() error { return e.proxy.revokeToSave() }

func (e kernelExtension) RestoreContext(ctx context.Context) context.Context {
	return e.proxy.restoreContext(ctx)
}
