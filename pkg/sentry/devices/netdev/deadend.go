package netdev

import (
	"context"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

const (
	// queueLen is how many packets may await their refusal.
	queueLen = 1024

	// quoteLen is how much of a packet its refusal quotes: enough for the
	// longest IPv4 header and the ports after it.
	quoteLen = 128

	hopLimit = 64
)

// deadEnd is a link that sends nothing, and answers each TCP or UDP packet with
// "network unreachable".
type deadEnd struct {
	*channel.Endpoint
}

func newDeadEnd(iface topology.Interface) deadEnd {
	// Netstack knows no link address but Ethernet's.
	addr := make([]byte, header.EthernetAddressSize)
	if len(iface.HardwareAddr) == len(addr) {
		addr = iface.HardwareAddr
	}
	link := deadEnd{channel.New(queueLen, iface.MTU, tcpip.LinkAddress(addr))}
	// TCP sends with its endpoint locked, so the answer needs a goroutine.
	go link.refuseAll()
	return link
}

// ARPHardwareType implements stack.LinkEndpoint.ARPHardwareType.
func (deadEnd) ARPHardwareType() header.ARPHardwareType { return header.ARPHardwareEther }

// refuseAll returns when the link is closed.
func (d deadEnd) refuseAll() {
	for {
		pkt := d.ReadContext(context.Background())
		if pkt == nil {
			return
		}
		protocol, view := pkt.NetworkProtocolNumber, pkt.ToView()
		answer := refusal(protocol, view.AsSlice())
		view.Release()
		pkt.DecRef()
		if answer != nil {
			reply := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(answer)})
			d.InjectInbound(protocol, reply)
			reply.DecRef()
		}
	}
}

// refusal returns the ICMP error for packet, or nil if it deserves none. A raw
// socket can send any bytes at all.
func refusal(protocol tcpip.NetworkProtocolNumber, packet []byte) []byte {
	quote := packet[:min(len(packet), quoteLen)]
	switch protocol {
	case header.IPv4ProtocolNumber:
		if ip := header.IPv4(packet); ip.IsValid(len(packet)) && isTCPOrUDP(ip.TransportProtocol()) {
			return refusal4(ip.DestinationAddress(), ip.SourceAddress(), quote)
		}
	case header.IPv6ProtocolNumber:
		if ip := header.IPv6(packet); ip.IsValid(len(packet)) && isTCPOrUDP(tcpip.TransportProtocolNumber(ip.NextHeader())) {
			return refusal6(ip.DestinationAddress(), ip.SourceAddress(), quote)
		}
	}
	return nil
}

func isTCPOrUDP(p tcpip.TransportProtocolNumber) bool {
	return p == header.TCPProtocolNumber || p == header.UDPProtocolNumber
}

func refusal4(from, to tcpip.Address, quote []byte) []byte {
	packet := append(make([]byte, header.IPv4MinimumSize+header.ICMPv4MinimumSize), quote...)
	ip := header.IPv4(packet)
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(packet)),
		TTL:         hopLimit,
		Protocol:    uint8(header.ICMPv4ProtocolNumber),
		SrcAddr:     from,
		DstAddr:     to,
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	icmp := header.ICMPv4(ip.Payload())
	icmp.SetType(header.ICMPv4DstUnreachable)
	icmp.SetCode(header.ICMPv4NetUnreachable)
	icmp.SetChecksum(^checksum.Checksum(icmp, 0))
	return packet
}

func refusal6(from, to tcpip.Address, quote []byte) []byte {
	packet := append(make([]byte, header.IPv6MinimumSize+header.ICMPv6DstUnreachableMinimumSize), quote...)
	ip := header.IPv6(packet)
	ip.Encode(&header.IPv6Fields{
		PayloadLength:     uint16(len(packet) - header.IPv6MinimumSize),
		TransportProtocol: header.ICMPv6ProtocolNumber,
		HopLimit:          hopLimit,
		SrcAddr:           from,
		DstAddr:           to,
	})
	icmp := header.ICMPv6(ip.Payload())
	icmp.SetType(header.ICMPv6DstUnreachable)
	icmp.SetCode(header.ICMPv6NetworkUnreachable)
	icmp.SetChecksum(header.ICMPv6Checksum(header.ICMPv6ChecksumParams{Header: icmp, Src: from, Dst: to}))
	return packet
}
