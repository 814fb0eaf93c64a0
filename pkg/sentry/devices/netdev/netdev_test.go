package netdev

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

func prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

func routes(table uint32, texts ...string) (list []topology.Route) {
	for _, to := range prefixes(texts...) {
		list = append(list, topology.Route{To: to, Table: table})
	}
	return list
}

func TestDummiesTakeNoTraffic(t *testing.T) {
	s := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, ipv6.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol},
		HandleLocal:        true,
	})
	defer s.Destroy()
	// eth0 has the default route, and a subnet in common with net1.
	require.Nil(t, s.CreateNICWithOptions(s.NextNICID(), channel.New(16, 1500, ""), stack.NICOptions{Name: "eth0"}))
	shared := withPrefix(netip.MustParsePrefix("10.9.0.2/24"))
	require.Nil(t, s.AddProtocolAddress(1, tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: shared}, stack.AddressProperties{}))
	s.SetRouteTable([]tcpip.Route{{Destination: shared.Subnet(), NIC: 1}, {Destination: header.IPv4EmptySubnet, NIC: 1}})

	ifaces := []topology.Interface{
		{Name: "eth0", Index: 9, Up: true},
		{
			Name: "net1", Index: 7, MTU: 9000, Up: true,
			Addresses: prefixes("10.1.0.2/24", "10.1.0.2/16", "fd00::2/64"),
			Routes:    append(routes(unix.RT_TABLE_MAIN, "10.1.0.0/24", "10.9.0.0/24", "fd00::/64", "0.0.0.0/0"), routes(7, "10.2.0.0/16", "fd01::/48")...),
		},
		{Name: "ib0", Index: 1, MTU: 2044, Up: true, HardwareAddr: make([]byte, 20)},
		{Name: "down0", Index: 8},
	}
	for range 2 {
		require.NoError(t, addDummies(s, ifaces))
	}
	names := make(map[tcpip.NICID]string)
	for id, nic := range s.NICInfo() {
		names[id] = nic.Name
	}
	assert.Equal(t, map[tcpip.NICID]string{1: "eth0", 7: "net1", 2: "ib0"}, names)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for to, protocol := range map[string]tcpip.NetworkProtocolNumber{"10.1.0.3/32": ipv4.ProtocolNumber, "fd00::3/128": ipv6.ProtocolNumber} {
		_, err := gonet.DialContextTCP(ctx, s, tcpip.FullAddress{Addr: withPrefix(prefixes(to)[0]).Address, Port: 80}, protocol)
		require.ErrorContains(t, err, "network is unreachable", to)
	}

	for _, to := range [][4]byte{{10, 9, 0, 3}, {10, 2, 0, 3}, {192, 0, 2, 1}} {
		route, err := s.FindRoute(0, tcpip.Address{}, tcpip.AddrFrom4(to), ipv4.ProtocolNumber, false)
		require.Nil(t, err)
		assert.EqualValues(t, 1, route.NICID(), to)
		route.Release()
	}
	var shown []string
	for _, route := range s.GetRouteTable() {
		if route.NIC == 7 {
			shown = append(shown, route.Destination.String())
		}
	}
	assert.ElementsMatch(t, []string{"10.1.0.0/24", "10.9.0.0/24", "fd00::/64"}, shown)
}

func TestRefusalOfAnyBytes(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for size := range 200 {
		for range 50 {
			packet := make([]byte, size)
			_, _ = random.Read(packet)
			if size > 9 {
				copy(packet, []byte{0x40 | packet[0]&0x2f, 0, 0, packet[3], 0, packet[5], 6, 0, 0, 6})
			}
			for _, protocol := range []tcpip.NetworkProtocolNumber{ipv4.ProtocolNumber, ipv6.ProtocolNumber, header.ARPProtocolNumber} {
				assert.LessOrEqual(t, len(refusal(protocol, packet)), header.IPv6MinimumSize+header.ICMPv6MinimumSize+quoteLen)
			}
		}
	}
}
