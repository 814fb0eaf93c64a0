//go:build rdmahooks

package host

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"gvisor.dev/gvisor/runsc/boot/sentryapi"
	runsc "gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/sandbox"
	"gvisor.dev/gvisor/runsc/specutils"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology/probe"
	"github.com/rdmaproxy/rdmaproxy/runsc/config"
)

const useHostRuntime = "use the runtime for host networking, which `runsc rdma configure` adds: " +
	"--runtime=runsc-rdma-host for Docker and Podman, or runtimeClassName: gvisor-rdma-host for a pod (runsc's own flag is --network=host)"

// checkNetwork refuses a sandbox that asks for the host's network. gVisor would give it an empty namespace.
func checkNetwork(conf *runsc.Config, spec *specs.Spec) error {
	if _, own := specutils.GetNS(specs.NetworkNamespace, spec); own || conf.Network != runsc.NetworkSandbox || !specutils.IsRootContainer(spec) {
		return nil
	}
	return errors.New("the container asks for the host's network, and this runtime would give it none at all; " + useHostRuntime)
}

// planLinks has the host keep the addresses of each RDMA interface. Netstack serves its TCP and
// UDP all the same, unless rules confine the sandbox: there UDP could pass for RoCE.
func planLinks(runscConf *runsc.Config, spec *specs.Spec, netNS string) (sandbox.LinkPlan, error) {
	plan := sandbox.LinkPlan{Left: make(map[string]bool), Shared: make(map[string]bool)}
	if !specutils.RDMASandboxEnabled(spec, runscConf) {
		return plan, nil
	}
	conf, confErr := config.FromRunsc(runscConf)
	links, err := probe.ExamineLinks(netNS)
	if err = cmp.Or(confErr, err); err != nil {
		return plan, err
	}
	confined := conf.Rules.IsSealed() || config.MayRulePaths(spec.Annotations) && !conf.Rules.Bypassable
	var shared []topology.Interface
	for _, iface := range links.RDMA {
		canShare := iface.IsEthernet() && runscConf.XDP.Mode == runsc.XDPModeOff
		switch needed := links.Needed[iface.Name]; {
		case canShare && (needed || !confined):
			plan.Shared[iface.Name], shared = true, append(shared, iface)
		case needed:
			return plan, fmt.Errorf("the sandbox's only way out is the RDMA interface %s, which netstack cannot serve on InfiniBand or with XDP; "+
				"give it a second interface, or %s", iface.Name, useHostRuntime)
		default:
			plan.Left[iface.Name] = true
		}
	}
	if len(shared) == 0 {
		return plan, nil
	}
	plan.Adjust = func(all []sentryapi.FDBasedLink) { orderRoutes(all, shared, links.Rank) }
	return plan, probe.Hush(netNS, shared)
}

// orderRoutes fits the host's tables into netstack's one. Among routes of one length that takes
// the first whose interface has the source address, and it has them in the order of the links.
func orderRoutes(links []sentryapi.FDBasedLink, shared []topology.Interface, rank map[string]int) {
	place := func(link sentryapi.FDBasedLink) int {
		if slices.ContainsFunc(shared, func(i topology.Interface) bool { return i.Name == link.Name }) {
			return cmp.Or(rank[link.Name], math.MaxInt32)
		}
		return cmp.Or(rank[link.Name], math.MaxInt32-1)
	}
	slices.SortStableFunc(links, func(a, b sentryapi.FDBasedLink) int { return place(a) - place(b) })
	var main []netip.Prefix
	for _, link := range links {
		for _, route := range link.Routes {
			to, _ := netip.ParsePrefix(route.Destination.String())
			main = append(main, to)
		}
	}
	for _, iface := range shared {
		i := slices.IndexFunc(links, func(link sentryapi.FDBasedLink) bool { return link.Name == iface.Name })
		for _, route := range iface.Routes {
			if i >= 0 && !route.IsMain() {
				to := widen(route.To, main)
				links[i].Routes = append(links[i].Routes, sentryapi.Route{
					Destination: net.IPNet{IP: to.Addr().AsSlice(), Mask: net.CIDRMask(to.Bits(), to.Addr().BitLen())}, Gateway: route.Via.AsSlice(),
				})
			}
		}
	}
}

// widen returns the longest of main that covers to, or else to. A longer route would take the
// traffic of that one.
func widen(to netip.Prefix, main []netip.Prefix) netip.Prefix {
	var best netip.Prefix
	for _, p := range main {
		if p.Bits() <= to.Bits() && p.Contains(to.Addr()) && p.Bits() > best.Bits() {
			best = p
		}
	}
	return cmp.Or(best, to)
}
