//go:build rdmahooks

package netdev

import (
	"maps"
	"math"
	"slices"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/socket/netstack"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// Extend returns an extension that is base, but describes RDMA interfaces as Linux does.
func Extend(base kernel.Extension, views *topology.Views, ethtool *Ethtool) kernel.Extension {
	return extension{base, views, ethtool}
}

type extension struct {
	kernel.Extension
	views   *topology.Views
	ethtool *Ethtool
}

// viewOf returns nil if the task has no devices, or a network namespace of its own making.
func (e extension) viewOf(t *kernel.Task) *topology.View {
	if t == nil || !t.NetworkNamespace().IsRoot() {
		return nil
	}
	return e.views.Get(t.ContainerID())
}

func (e extension) InterfaceIoctl(t *kernel.Task, command uint32, addr hostarch.Addr) (bool, error) {
	switch view := e.viewOf(t); {
	case command == linux.SIOCGIFADDR:
		return true, getInterfaceAddr(t, addr)
	case command == linux.SIOCETHTOOL && view != nil:
		return e.ethtool.serve(t, view, addr)
	}
	return false, nil
}

// ShowRoutes puts the host's routes through RDMA interfaces in the place of netstack's. UCX takes
// the rail with the longest prefix in any table, and netstack has only one table.
func (e extension) ShowRoutes(t *kernel.Task, routes []inet.Route) []inet.Route {
	view := e.viewOf(t)
	if view == nil {
		return routes
	}
	s, ok := t.NetworkContext().(*netstack.Stack)
	if !ok {
		return routes
	}
	ifaces := s.Interfaces()
	for _, index := range slices.Sorted(maps.Keys(ifaces)) {
		host := view.Interface(ifaces[index].Name)
		if host == nil {
			continue
		}
		routes = slices.DeleteFunc(routes, func(r inet.Route) bool { return r.OutputInterface == index })
		for _, route := range host.Routes {
			routes = append(routes, shown(route, index))
		}
	}
	return routes
}

func shown(route topology.Route, index int32) inet.Route {
	r := inet.Route{
		Family: linux.AF_INET6, DstLen: uint8(route.To.Bits()), DstAddr: route.To.Addr().AsSlice(), GatewayAddr: route.Via.AsSlice(),
		Type: linux.RTN_UNICAST, OutputInterface: index, ShownTable: uint8(route.Table),
	}
	if route.To.Addr().Is4() {
		r.Family = linux.AF_INET
	}
	if !route.Via.IsValid() {
		r.Scope = linux.RT_SCOPE_LINK
	}
	if route.Table > math.MaxUint8 {
		r.ShownTable = unix.RT_TABLE_COMPAT
	}
	return r
}
