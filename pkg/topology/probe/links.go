package probe

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// Links describes the network interfaces of a namespace, before a sandbox has them.
type Links struct {
	// RDMA are those that must keep their addresses on the host, which derives RoCE's GIDs from
	// them and resolves rdma_cm through their routes.
	RDMA []topology.Interface
	// Needed names those of them without which the sandbox would have no network, or no way out.
	Needed map[string]bool
	// Rank orders the interfaces that have a default route, the best first, from 1.
	Rank map[string]int
}

// ExamineLinks describes the network namespace at netNS.
func ExamineLinks(netNS string) (*Links, error) {
	ns, err := openNamespace(netNS)
	if err != nil {
		return nil, err
	}
	defer ns.close()
	host, err := queryKernel()
	if errors.Is(err, ErrNoRDMA) {
		return new(Links), nil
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
	links := &Links{RDMA: ifaces}
	return links, ns.run(links.weigh)
}

// weigh fills in Needed and Rank.
func (l *Links) weigh() error {
	defaults, err := defaultRoutes()
	if err != nil {
		return err
	}
	all, err := net.Interfaces()
	if err != nil {
		return err
	}
	l.Needed, l.Rank = map[string]bool{onlyWayOut(defaults, l.RDMA): true}, make(map[string]int)
	hasOther := false
	for _, iface := range all {
		l.Rank[iface.Name] = 1 + slices.IndexFunc(defaults, func(r netlink.Route) bool { return r.LinkIndex == iface.Index })
		isRDMA := slices.ContainsFunc(l.RDMA, func(i topology.Interface) bool { return i.Name == iface.Name })
		hasOther = hasOther || !isRDMA && iface.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp
	}
	for _, iface := range l.RDMA {
		l.Needed[iface.Name] = l.Needed[iface.Name] || !hasOther && iface.IsEthernet()
	}
	return nil
}

// Hush keeps the host's stack in the namespace at netNS from answering for addresses that netstack
// serves too. It would reset each connection. ARP, and RoCE's UDP, go on.
func Hush(netNS string, ifaces []topology.Interface) error {
	ns, err := openNamespace(netNS)
	if err != nil {
		return err
	}
	defer ns.close()
	if ns.file == nil {
		// gVisor refuses to start netstack in the runtime's own namespace.
		return nil
	}
	return ns.run(func() error {
		for _, iface := range ifaces {
			for _, addr := range iface.Addresses {
				if err := hush(addr.Addr()); err != nil {
					return fmt.Errorf("adding a routing rule for %s of %s: %w", addr.Addr(), iface.Name, err)
				}
			}
		}
		return nil
	})
}

func hush(from netip.Addr) error {
	control := unix.IPPROTO_ICMPV6
	if from.Is4() {
		control = unix.IPPROTO_ICMP
	}
	for _, protocol := range []int{unix.IPPROTO_TCP, control} {
		rule := netlink.NewRule()
		rule.Priority, rule.Type, rule.IPProto = 1, unix.FR_ACT_BLACKHOLE, protocol
		rule.Src = &net.IPNet{IP: from.AsSlice(), Mask: net.CIDRMask(from.BitLen(), from.BitLen())}
		if err := netlink.RuleAdd(rule); err != nil && !errors.Is(err, unix.EEXIST) {
			return err
		}
	}
	return nil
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
