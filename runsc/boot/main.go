//go:build rdmahooks

package boot

import (
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/pkg/sentry/devices/nvproxy"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/proc"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	loader "gvisor.dev/gvisor/runsc/boot"
	filter "gvisor.dev/gvisor/runsc/boot/filter/config"
	"gvisor.dev/gvisor/runsc/cli/sentrycli"
	"gvisor.dev/gvisor/runsc/cmd/sentry/sentrycmd"
	runsc "gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/gvisorbinaries"
	"gvisor.dev/gvisor/runsc/specutils"

	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/netdev"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/netlink"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/sysfs"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/uverbs"
	"github.com/rdmaproxy/rdmaproxy/runsc/config"
)

// Main runs the Sentry. It does not return.
func Main() {
	loader.NewExtension = newExtension
	// The host takes a write to rdma_cm only with the very credentials that opened it.
	sentrycmd.NeedsOneCred = needsCM
	sentrycli.Main(&gvisorbinaries.GvisorSentry)
}

func needsCM(root *specs.Spec, conf *runsc.Config) bool {
	return specutils.RDMASandboxEnabled(root, conf) && conf.RDMAProxyCM && mayHaveCM(root)
}

// newExtension sets all other hooks, so a sandbox without RDMA has none.
func newExtension(args *loader.Args) (loader.Extension, error) {
	conf, err := config.FromRunsc(args.Conf)
	if err != nil {
		return nil, err
	}
	conf.CM = needsCM(args.Spec, args.Conf)
	conf.LendsNetRaw = args.Conf.Network == runsc.NetworkHost && args.Conf.EnableRaw
	conf.HasGPU = specutils.NVProxyEnabled(args.Spec, args.Conf)
	p := newProxy(conf, args.Spec, args.TotalHostMem)
	if err := p.metrics.register(p); err != nil {
		return nil, err
	}
	p.rootID, active = args.ID, p

	sysfs.Install(&p.views)
	netlink.Install(&p.views)
	netdev.InstallHooks()
	mm.Pins = p
	uverbs.InstallHooks()
	nvproxy.PinAppMemory = p.pinForGPU
	proc.PinnedBy = func(m *mm.MemoryManager) uint64 { return p.verbs.Locked(m) }
	proc.Unevictable = p.verbs.Pinned
	// libfabric offers GPU memory only if it finds this name, which Linux has since 5.12.
	proc.KernelSymbols = "0000000000000000 T ib_umem_dmabuf_get\t[ib_uverbs]\n"
	sentrycmd.AllowDirFD = p.ownsDir
	filter.RDMAFilters = func() seccomp.SyscallRules { return filters(conf) }
	return p, nil
}
