package mlx5

import (
	"net/netip"
	"slices"

	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/layout"
)

const (
	subnetPrefix = 0xfe80 << 48
	defaultPKey  = 0xffff
	pathMTU      = 4096
	grhSize      = 40
)

type gid [16]byte

func (c *Card) portGID() gid {
	return gid(be.AppendUint64(be.AppendUint64(nil, subnetPrefix), c.guid()))
}

// route returns the card that has an address, or nil.
func (c *Card) route(lid uint16, to gid) *Card {
	for _, other := range c.network.cards {
		if !c.roce && !other.roce && other.lid == lid {
			return other
		}
		for _, address := range other.gids {
			if c.roce && address == to {
				return other
			}
		}
	}
	return nil
}

func (c *Card) setRoCEAddress(in, _ layout.View) status {
	index := in.ID("roce_address_index")
	if c.gids[index] = gid(in.Bytes("roce_address.source_l3_address")); c.gids[index] == (gid{}) {
		delete(c.gids, index)
	}
	c.gidEntries[index] = slices.Clone(in.Bytes("roce_address"))
	return statusOK
}

func (c *Card) queryRoCEAddress(in, out layout.View) status {
	copy(out.Bytes("roce_address"), c.gidEntries[in.ID("roce_address_index")])
	return statusOK
}

func (c *Card) queryEthernetPort(_, out layout.View) status {
	out.Sub("nic_vport_context").Fill(layout.Values{
		"node_guid": c.guid(), "system_image_guid": c.guid(), "mtu": c.mtu, "permanent_address": c.mac(),
	})
	return statusOK
}

func (c *Card) queryInfiniBandPort(_, out layout.View) status {
	const linkUp, active = 5, 4
	out.Sub("hca_vport_context").Fill(layout.Values{
		"port_physical_state": linkUp, "vport_state": active, "port_state": active, "lid": uint64(c.lid), "sm_lid": 1,
		"node_guid": c.guid(), "system_image_guid": c.guid(), "port_guid": c.guid(), "cap_mask1_field_select": 1<<32 - 1,
	})
	return statusOK
}

func (c *Card) queryGID(in, out layout.View) status {
	address := c.portGID()
	if in.Is("gid_index") {
		clear(address[8:])
	}
	copy(out.Bytes("gid"), address[:])
	return statusOK
}

func (c *Card) queryPKey(in, out layout.View) status {
	if !in.Is("pkey_index") {
		c.view("pkey", out.Bytes("pkey")).Set("pkey", defaultPKey)
	}
	return statusOK
}

func (c *Card) accessRegister(in, out layout.View) status {
	const (
		pmtu, ptys, paos, pfcc, ppcnt, pvlc = 0x5003, 0x5004, 0x5006, 0x5007, 0x5008, 0x500f
		nodeDescription, hostEndianness     = 0x6001, 0x7004
	)
	data := out.Bytes("register_data")
	switch in.Get("register_id") {
	case nodeDescription:
		copy(data, "emulated ConnectX")
	case pmtu:
		most := uint64(10000)
		if !c.roce {
			c.mtu, most = pathMTU, pathMTU
		} else if write := !in.Is("op_mod"); write {
			c.mtu = c.view("pmtu_reg", in.Bytes("register_data")).Get("admin_mtu")
		}
		c.view("pmtu_reg", data).Fill(layout.Values{"max_mtu": most, "admin_mtu": c.mtu, "oper_mtu": c.mtu})
	case ptys:
		const fourLanes, edr, base100CR4 = 4, 32, 1 << 20
		c.view("ptys_reg", data).Fill(layout.Values{
			"ib_link_width_oper": fourLanes, "ib_proto_oper": edr, "eth_proto_oper": base100CR4, "eth_proto_capability": base100CR4,
		})
	case pvlc:
		c.view("pvlc_reg", data).Set("vl_hw_cap", 1)
	case paos, pfcc, ppcnt, hostEndianness:
	default:
		return statusBadParam
	}
	return statusOK
}

// counters counts payload alone.
type counters struct {
	sent, received         traffic
	writes, reads, atomics uint64
}

type traffic struct{ packets, octets uint64 }

func carry(from, to *Card, bytes uint64) {
	for _, t := range [...]*traffic{&from.counters.sent, &to.counters.received} {
		t.packets += max(1, (bytes+pathMTU-1)/pathMTU)
		t.octets += bytes
	}
}

func (c *Card) queryTraffic(_, out layout.View) status {
	for member, t := range map[string]traffic{"transmitted_ib_unicast": c.counters.sent, "received_ib_unicast": c.counters.received} {
		out.Sub(member).Fill(layout.Values{"packets": t.packets, "octets": t.octets})
	}
	return statusOK
}

func (c *Card) queryRequests(_, out layout.View) status {
	out.Fill(layout.Values{
		"rx_write_requests": c.counters.writes, "rx_read_requests": c.counters.reads, "rx_atomic_requests": c.counters.atomics,
	})
	return statusOK
}

// routeHeader returns what comes before a datagram in the receiver's buffer, and
// the flags that announce it in the completion.
func (c *Card) routeHeader(av addressVector, payload uint64) (header []byte, flags uint32) {
	const hasGRH, overIPv6, overIPv4 = 1 << 28, 1 << 24, 2 << 24
	const hopLimit, udp, ibTransport, udpOverhead = 64, 17, 0x1b, 52
	header = make([]byte, grhSize)
	if !c.roce && !av.global {
		return header, 0
	}
	from := c.portGID()
	if c.roce {
		from = c.gids[av.sourceIndex]
	}
	if !netip.AddrFrom16(av.gid).Is4In6() {
		header[0], header[6], header[7] = 0x60, ibTransport, hopLimit
		copy(header[8:], from[:])
		copy(header[24:], av.gid[:])
		return header, hasGRH | overIPv6
	}
	ip := header[grhSize-20:]
	ip[0], ip[8], ip[9] = 0x45, hopLimit, udp
	be.PutUint16(ip[2:], uint16(payload+udpOverhead))
	copy(ip[12:], from[12:])
	copy(ip[16:], av.gid[12:])
	var sum uint32
	for i := 0; i < len(ip); i += 2 {
		sum += uint32(be.Uint16(ip[i:]))
	}
	be.PutUint16(ip[10:], ^uint16(sum+sum>>16))
	return header, hasGRH | overIPv4
}
