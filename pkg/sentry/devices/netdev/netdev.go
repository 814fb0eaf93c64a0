// Package netdev shows a sandbox the network interfaces that carry its RDMA
// traffic.
//
// Such an interface keeps its addresses on the host, and netstack mostly serves it too.
// Where it does not, libfabric, UCX and MPI must still find a device by its interface's
// address, so netstack gets a dummy: an interface with the same name and addresses, on
// which every destination is unreachable at once.
package netdev

import (
	"fmt"
	"net/netip"

	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/socket/netstack"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// dummyMark is the context of a NIC that is a dummy.
type dummyMark struct{}

// AddDummies adds to s each of ifaces that is up and that s lacks. It does nothing
// unless s is netstack: with host networking the sandbox sees the real ones. Calls
// on one stack must take turns.
func AddDummies(s inet.Stack, ifaces []topology.Interface) error {
	ns, ok := s.(*netstack.Stack)
	if !ok {
		return nil
	}
	return addDummies(ns.Stack, ifaces)
}

func addDummies(s *stack.Stack, ifaces []topology.Interface) error {
	present := make(map[string]bool)
	for _, nic := range s.NICInfo() {
		present[nic.Name] = true
	}
	for _, iface := range ifaces {
		if present[iface.Name] || !iface.Up {
			continue
		}
		if err := addDummy(s, iface); err != nil {
			return fmt.Errorf("showing RDMA interface %s in the sandbox: %v", iface.Name, err)
		}
	}
	return nil
}

func addDummy(s *stack.Stack, iface topology.Interface) tcpip.Error {
	// GID entries and IPv6 scopes name the host's index, so keep it if it is free.
	id := tcpip.NICID(iface.Index)
	for s.HasNIC(id) {
		id = s.NextNICID()
	}
	link := newDeadEnd(iface)
	if err := s.CreateNICWithOptions(id, link, stack.NICOptions{Name: iface.Name, Context: dummyMark{}}); err != nil {
		link.Close()
		return err
	}
	for _, prefix := range iface.Addresses {
		addr := tcpip.ProtocolAddress{Protocol: header.IPv6ProtocolNumber, AddressWithPrefix: withPrefix(prefix)}
		if prefix.Addr().Is4() {
			addr.Protocol = header.IPv4ProtocolNumber
		}
		// Linux allows one address with several prefix lengths.
		err := s.AddProtocolAddress(id, addr, stack.AddressProperties{})
		if _, duplicate := err.(*tcpip.ErrDuplicateAddress); err != nil && !duplicate {
			_ = s.RemoveNIC(id)
			return err
		}
	}
	// Without these, packets for the RDMA network would follow the default
	// route, where nothing may answer. AddRoute puts a route after those of
	// equal length, so they take no traffic from a working interface.
	for _, route := range iface.Routes {
		if route.IsMain() && !route.IsDefault() {
			s.AddRoute(tcpip.Route{Destination: withPrefix(route.To).Subnet(), NIC: id})
		}
	}
	return nil
}

func withPrefix(p netip.Prefix) tcpip.AddressWithPrefix {
	return tcpip.AddressWithPrefix{Address: tcpip.AddrFromSlice(p.Addr().AsSlice()), PrefixLen: p.Bits()}
}
