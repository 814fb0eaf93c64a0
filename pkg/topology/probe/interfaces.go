package probe

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// hostOnlyAttrs are the attributes of an interface that a sandbox's network
// stack cannot supply.
var hostOnlyAttrs = []string{"bonding/ad_num_ports", "dev_id", "dev_port", "duplex", "speed"}

// stackedKinds are the kinds of interface whose link is the interface that they
// send through. That of a veth is its peer, which shares nothing with it.
var stackedKinds = []string{"vlan", "macvlan", "macvtap", "ipvlan", "ipvtap", "ipoib"}

// ipoibAddrLen is the length of an IPoIB address, which ends in a port's GUID.
const ipoibAddrLen = 20

// lowerLinks names RDMA interfaces in another network namespace.
type lowerLinks struct {
	// nsID is that namespace's ID in the namespace under examination.
	nsID    int
	indexes map[int]bool
}

// carriers returns the indexes of the links that carry the traffic of devices:
// the ports' own, and all that are stacked on those or on lower.
func carriers(links []netlink.Link, devices []topology.Device, lower lowerLinks) map[int]bool {
	found := make(map[int]bool)
	guids := make(map[uint64]bool)
	for _, dev := range devices {
		for _, port := range dev.Ports {
			if port.NetdevIndex != 0 {
				found[int(port.NetdevIndex)] = true
			}
			if port.GUID != 0 {
				guids[port.GUID] = true
			}
		}
	}
	carries := func(link netlink.Link) bool {
		attrs := link.Attrs()
		if addr := attrs.HardwareAddr; len(addr) == ipoibAddrLen {
			return guids[binary.BigEndian.Uint64(addr[ipoibAddrLen-8:])]
		}
		if link.Type() == "bond" || link.Type() == "team" {
			return slices.ContainsFunc(links, func(member netlink.Link) bool {
				return member.Attrs().MasterIndex == attrs.Index && found[member.Attrs().Index]
			})
		}
		if !slices.Contains(stackedKinds, link.Type()) {
			return false
		}
		if attrs.NetNsID < 0 {
			return found[attrs.ParentIndex]
		}
		return attrs.NetNsID == lower.nsID && lower.indexes[attrs.ParentIndex]
	}
	for grew := true; grew; {
		grew = false
		for _, link := range links {
			if index := link.Attrs().Index; !found[index] && carries(link) {
				found[index], grew = true, true
			}
		}
	}
	return found
}

// interfaces returns the namespace's interfaces that carry the traffic of
// devices. hostDevices are the same devices as the caller's namespace sees them:
// a pod's macvlan may rest on an interface that stayed there.
func (ns *namespace) interfaces(devices, hostDevices []topology.Device) ([]topology.Interface, error) {
	var lower lowerLinks
	if ns.file != nil && len(hostDevices) > 0 {
		links, err := redump(netlink.LinkList)
		if err != nil {
			return nil, fmt.Errorf("listing the host's network interfaces: %w", err)
		}
		lower.indexes = carriers(links, hostDevices, lowerLinks{})
	}
	own, err := os.Open(threadNetNS)
	if err != nil {
		return nil, err
	}
	defer func() { _ = own.Close() }()

	var result []topology.Interface
	err = ns.run(func() error {
		links, err := redump(netlink.LinkList)
		if err != nil {
			return err
		}
		if len(lower.indexes) > 0 {
			// Listing the links has given an ID to each namespace they refer to.
			if lower.nsID, err = netlink.GetNetNsIdByFd(int(own.Fd())); err != nil {
				return err
			}
		}
		found := carriers(links, devices, lower)
		for _, link := range links {
			if !found[link.Attrs().Index] {
				continue
			}
			iface, err := describeLink(link)
			if err != nil {
				return err
			}
			result = append(result, iface)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("listing RDMA network interfaces: %w", err)
	}
	return result, nil
}

// redump repeats a netlink dump that a concurrent change has spoilt.
func redump[T any](dump func() ([]T, error)) ([]T, error) {
	for attempts := 10; ; attempts-- {
		list, err := dump()
		if attempts == 0 || !errors.Is(err, netlink.ErrDumpInterrupted) {
			return list, err
		}
	}
}

func describeLink(link netlink.Link) (topology.Interface, error) {
	attrs := link.Attrs()
	dir := hostSys.path("class/net/" + attrs.Name)
	iface := topology.Interface{
		Name:         attrs.Name,
		Index:        uint32(attrs.Index),
		MTU:          uint32(attrs.MTU),
		Up:           attrs.Flags&net.FlagUp != 0,
		HardwareAddr: attrs.HardwareAddr,
		Parent:       hostSys.resolve(filepath.Join(dir, "device")),
		Attrs:        make(map[string]string),
	}
	for _, name := range hostOnlyAttrs {
		if value := readAttr(dir, name); value != "" {
			iface.Attrs[name] = value + "\n"
		}
	}
	for _, entry := range entries(dir) {
		if lower, ok := strings.CutPrefix(entry, "lower_"); ok {
			iface.Lower = append(iface.Lower, lower)
		}
	}
	addrs, err := redump(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) })
	if err != nil {
		return iface, err
	}
	for _, addr := range addrs {
		iface.Addresses = append(iface.Addresses, prefix(addr.IPNet))
	}
	routes, err := redump(func() ([]netlink.Route, error) {
		anyTable := &netlink.Route{LinkIndex: attrs.Index, Table: unix.RT_TABLE_UNSPEC}
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, anyTable, netlink.RT_FILTER_OIF|netlink.RT_FILTER_TABLE)
	})
	for _, route := range routes {
		if route.Type == unix.RTN_UNICAST && route.Dst != nil {
			via, _ := netip.AddrFromSlice(route.Gw)
			iface.Routes = append(iface.Routes, topology.Route{To: prefix(route.Dst), Via: via.Unmap(), Table: uint32(route.Table)})
		}
	}
	return iface, err
}

func prefix(n *net.IPNet) netip.Prefix {
	addr, _ := netip.AddrFromSlice(n.IP)
	bits, size := n.Mask.Size()
	if size == 8*net.IPv4len {
		addr = addr.Unmap()
	}
	return netip.PrefixFrom(addr, bits)
}
