package probe

import (
	"cmp"
	"errors"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// KeepOnHost returns the names of the interfaces, in the network namespace at
// netNS, that netstack must not take over: the host derives RoCE GIDs from their
// addresses, and rdma_cm resolves through their routes.
//
// If only such interfaces have a default route, the best one is left out, so that no
// sandbox loses its network.
func KeepOnHost(netNS string) (map[string]bool, error) {
	ns, err := openNamespace(netNS)
	if err != nil {
		return nil, err
	}
	defer ns.close()
	host, err := queryKernel()
	if errors.Is(err, ErrNoRDMA) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var inside *topology.Description
	err = ns.run(func() (err error) {
		if inside, err = queryKernel(); err != nil {
			return err
		}
		for i := range inside.Devices {
			if inside.Devices[i].Protocol == "ib" {
				// Only IPoIB needs sysfs, and a device that has just left has
				// no interface to keep.
				_ = hostSys.describe(&inside.Devices[i])
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	ifaces, err := ns.interfaces(inside.Devices, host.Devices)
	if err != nil {
		return nil, err
	}
	keep := make(map[string]bool)
	var defaults []netlink.Route
	err = ns.run(func() (err error) {
		defaults, err = defaultRoutes()
		return err
	})
	if err != nil {
		return nil, err
	}
	wayOut := onlyWayOut(defaults, ifaces)
	for _, iface := range ifaces {
		keep[iface.Name] = iface.Name != wayOut
	}
	return keep, nil
}

// defaultRoutes returns those of the main table: IPv4's first, and then by metric.
func defaultRoutes() ([]netlink.Route, error) {
	routes, err := redump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
	routes = slices.DeleteFunc(routes, func(r netlink.Route) bool {
		return r.Type != unix.RTN_UNICAST || r.LinkIndex == 0 || r.Dst == nil || prefix(r.Dst).Bits() != 0
	})
	slices.SortStableFunc(routes, func(a, b netlink.Route) int { return cmp.Or(a.Family-b.Family, a.Priority-b.Priority) })
	return routes, err
}

// onlyWayOut names the RDMA interface that netstack needs, if it needs any.
func onlyWayOut(defaults []netlink.Route, rdma []topology.Interface) (name string) {
	for _, route := range defaults {
		i := slices.IndexFunc(rdma, func(iface topology.Interface) bool { return int(iface.Index) == route.LinkIndex })
		switch {
		case i >= 0:
			name = cmp.Or(name, rdma[i].Name)
		case name == "" || route.Family == defaults[0].Family:
			// Another interface serves the family that matters.
			return ""
		}
	}
	return name
}
