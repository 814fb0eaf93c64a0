//go:build rdmahooks

package boot

import (
	"bytes"
	"fmt"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/netdev"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// libfabric offers GPU memory only if it finds this name, which Linux has since 5.12.
const kernelSymbols = "0000000000000000 T ib_umem_dmabuf_get\t[ib_uverbs]\n"

// kernelExtension is the proxy's part of kernel.Extension.
type kernelExtension struct {
	kernel.NoExtension
	proxy   *proxy
	ethtool *netdev.Ethtool
}

func (e kernelExtension) HostSyscalls() seccomp.SyscallRules {
	return filters(e.proxy.conf).Merge(e.ethtool.Filters())
}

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

// MoreMeminfo shows the host's pool of huge pages. libfabric and UCX ask for none without it.
func (e kernelExtension) MoreMeminfo(t *kernel.Task, buf *bytes.Buffer) {
	if t == nil {
		return
	}
	view := e.proxy.views.Get(t.ContainerID())
	if view == nil || view.HugePageKiB == 0 {
		return
	}
	for _, count := range [][2]string{{"Total", "nr"}, {"Free", "free"}, {"Rsvd", "resv"}, {"Surp", "surplus"}} {
		if pages, err := view.ReadLive(topology.HugePagesDir, fmt.Sprintf("hugepages-%dkB/%s_hugepages", view.HugePageKiB, count[1])); err == nil {
			fmt.Fprintf(buf, "%-16s%9s", "HugePages_"+count[0]+":", pages)
		}
	}
	fmt.Fprintf(buf, "Hugepagesize:   %8d kB\n", view.HugePageKiB)
}

func (e kernelExtension) AskedForHugePages(t *kernel.Task) {
	if !t.Kernel().MemoryFile().HugepagesEnabled() {
		e.proxy.warnOfSmallPages.Do(func() {
			e.proxy.log.Warnf("container %s asked for huge pages, and gets %s", t.ContainerID(), smallPages)
		})
	}
}

func (e kernelExtension) PreSave() error { return e.proxy.revokeToSave() }

func (e kernelExtension) RestoreContext(ctx context.Context) context.Context {
	return e.proxy.restoreContext(ctx)
}
