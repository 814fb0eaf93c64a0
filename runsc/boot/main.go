//go:build rdmahooks

package boot

import (
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"gvisor.dev/gvisor/pkg/sentry/devices/nvproxy"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/state"
	loader "gvisor.dev/gvisor/runsc/boot"
	"gvisor.dev/gvisor/runsc/cli/sentrycli"
	runsc "gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/gvisorbinaries"
	"gvisor.dev/gvisor/runsc/specutils"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/paging"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/netdev"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/netlink"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/numa"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/nvidia"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/sysfs"
	"github.com/rdmaproxy/rdmaproxy/runsc/config"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/orders"
)

// Main runs the Sentry. It does not return.
func Main() {
	// Also a sandbox without RDMA may be restored from one that had it.
	sysfs.RegisterState()
	for _, t := range stateTypes() {
		state.Register(t)
	}
	loader.Ext = new(sentryExtension)
	sentrycli.Main(&gvisorbinaries.GvisorSentry)
}

// sentryExtension implements loader.Extension. It has a proxy from Boot on.
type sentryExtension struct {
	*proxy
	forked *paging.Pager
}

// NeedsOneCred is true where there may be rdma_cm. The host takes a write to that only
// with the very credentials that opened it.
func (*sentryExtension) NeedsOneCred(root *specs.Spec, conf *runsc.Config) bool {
	return specutils.RDMASandboxEnabled(root, conf) && conf.RDMAProxyCM && mayHaveCM(root)
}

// ContainerStarting lets the Sentry sleep beside a thread that polls, once there is a device.
func (e *sentryExtension) ContainerStarting(id string) error {
	if c := e.container(id); c != nil && c.view != nil {
		memmap.HasDevice.Store(true)
	}
	return e.proxy.ContainerStarting(id)
}

// Fork starts the template of the shadows.
func (e *sentryExtension) Fork(conf *runsc.Config) (err error) {
	if conf.RDMAProxyODP {
		e.forked, err = paging.New()
	}
	return err
}

// Boot makes the proxy, and sets the other extensions. A sandbox without RDMA has none.
func (e *sentryExtension) Boot(args *loader.Args) error {
	conf, err := config.FromRunsc(args.Conf)
	if err != nil {
		return err
	}
	conf.CM = e.NeedsOneCred(args.Spec, args.Conf)
	conf.LendsNetRaw = args.Conf.Network == runsc.NetworkHost && args.Conf.EnableRaw
	conf.HasNodes = pin.HostHasSeveralNodes()
	conf.HasGPU = specutils.NVProxyEnabled(args.Spec, args.Conf)
	p := newProxy(conf, args.Spec, args.TotalHostMem, e.forked)
	if err := p.metrics.register(p); err != nil {
		return err
	}
	p.rootID, p.tenant, e.proxy = args.ID, orders.TenantOf(config.PodName(args.Spec), args.ID), p

	ethtool, err := netdev.NewEthtool()
	if err != nil {
		return err
	}
	netlink.Install(&p.views, p.resources)
	memmap.Ext, nvproxy.Ext = p, nvidia.Meter{Tracker: p.gpu, Payer: p.gpuPayer}
	kernel.Ext = numa.Extend(netdev.Extend(sysfs.Extend(kernelExtension{proxy: p, ethtool: ethtool}, &p.views), &p.views, ethtool), &p.views)
	return nil
}
