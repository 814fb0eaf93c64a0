package efa

import (
	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/layout"
	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/pci"
)

const (
	opSend, opRead, opWrite = 0, 1, 2

	// The flags of a request, in ctrl1 and ctrl2, and of a receive.
	opMask, hasImmediate, isInline = 0xf, 0x10, 0x20
	wantsCompletion                = 0x10
	lastOfReceive                  = 1 << 31

	// The flags of a completion.
	ofSend, ofReceive, withImmediate, opShift = 1 << 1, 2 << 1, 1 << 3, 4

	keyMask = 1<<24 - 1
	grhSize = 40
)

// The values of enum efa_io_comp_status.
const succeeded, badAH, badKey, badRemoteAddress, badQP, noReceive, tooLong = 0, 4, 5, 7, 9, 10, 11

// resolve appends the memory of a descriptor, if its key allows that.
func (c *Card) resolve(to pci.Pieces, pd uint64, desc layout.View, key string, need uint64) (pci.Pieces, bool) {
	addr, length := desc.Get("buf_addr_hi")<<32|desc.Get("buf_addr_lo"), desc.Get("length")
	if length == 0 {
		return to, true
	}
	r := c.regions[desc.ID(key)&keyMask]
	if r == nil || r.pd != pd || r.rights&need != need || addr-r.iova > r.Size || length > r.Size-(addr-r.iova) {
		return to, false
	}
	return r.Gather(to, addr-r.iova, length, need&(localWrite|remoteWrite) != 0), true
}

func carry(from, to *Card, bytes uint64) {
	packets := max(1, (bytes+mtu-1)/mtu)
	from.counters["tx_pkts"] += packets
	from.counters["tx_bytes"] += bytes
	to.counters["rx_pkts"] += packets
	to.counters["rx_bytes"] += bytes
}

func (c *Card) run(qp *queuePair, posted uint16) {
	if c.qps[uint32(qp.id)] != qp {
		return
	}
	for ; qp.sent != posted; qp.sent++ {
		w := c.view("io_tx_wqe", qp.sends[int(qp.sent)*requestSize%len(qp.sends):])
		result := c.perform(qp, w)
		if qp.datagram && result >= badRemoteAddress {
			result = succeeded
		}
		if result != succeeded || w.Get("meta.ctrl2")&wantsCompletion != 0 {
			c.complete(qp.sendCQ, layout.Values{
				"base.common.req_id": w.Get("meta.req_id"), "base.common.qp_num": qp.id, "base.common.status": result,
				"base.common.flags": ofSend | w.Get("meta.ctrl1")&opMask<<opShift,
			})
		}
	}
}

func (c *Card) perform(qp *queuePair, w layout.View) uint64 {
	meta := w.Sub("meta")
	if meta.Get("ah") >= uint64(len(c.network.cards)) {
		return badAH
	}
	other := c.network.cards[meta.Get("ah")]
	peer := other.qps[meta.ID("dest_qp_num")]
	if peer == nil {
		return badQP
	}
	flags := meta.Get("ctrl1")
	if flags&opMask == opSend {
		data, ok := c.payload(qp, w)
		if !ok {
			return badKey
		}
		return other.receive(peer, c, qp, meta, data, data.Len())
	}

	here, there := uint64(0), uint64(remoteWrite)
	if flags&opMask == opRead {
		here, there = localWrite, remoteRead
	}
	local, ok := c.resolve(nil, qp.pd, c.view("io_tx_buf_desc", w.Bytes("data.rdma_req.local_mem")), "lkey", here)
	if !ok {
		return badKey
	}
	remote, ok := other.resolve(nil, peer.pd, w.Sub("data.rdma_req.remote_mem"), "rkey", there)
	switch {
	case !ok || remote.Len() != local.Len():
		return badRemoteAddress
	case flags&opMask == opRead:
		local.Fill(remote)
		carry(other, c, local.Len())
	case flags&hasImmediate != 0:
		remote.Fill(local)
		return other.receive(peer, c, qp, meta, nil, local.Len())
	default:
		remote.Fill(local)
		carry(c, other, local.Len())
	}
	return succeeded
}

// payload returns what a send carries. Its length counts bytes if those are
// inline, and else descriptors.
func (c *Card) payload(qp *queuePair, w layout.View) (data pci.Pieces, ok bool) {
	if qp.datagram {
		data = pci.Pieces{make([]byte, grhSize)}
	}
	length := w.Get("meta.length")
	if w.Get("meta.ctrl1")&isInline != 0 {
		return append(data, w.Bytes("data.inline_data")[:length]), true
	}
	for i := range length {
		if data, ok = c.resolve(data, qp.pd, c.view("io_tx_buf_desc", w.Bytes("data.sgl")[16*i:]), "lkey", 0); !ok {
			return nil, false
		}
	}
	return data, true
}

// receive takes a message, and returns what its sender is told.
func (c *Card) receive(qp *queuePair, from *Card, sender *queuePair, meta layout.View, data pci.Pieces, length uint64) uint64 {
	if uint16(qp.next) == qp.posted {
		return noReceive
	}
	var room pci.Pieces
	var desc layout.View
	for last := false; !last; qp.next++ {
		desc = c.view("io_rx_desc", qp.slot(false))
		room, _ = c.resolve(room, qp.pd, desc, "lkey_ctrl", localWrite)
		last = desc.Get("lkey_ctrl")&lastOfReceive != 0
	}
	if room.Len() < data.Len() {
		return tooLong
	}
	room.Fill(data)
	carry(from, c, length)
	flags := ofReceive | meta.Get("ctrl1")&opMask<<opShift
	if meta.Get("ctrl1")&hasImmediate != 0 {
		flags |= withImmediate
	}
	c.complete(qp.receiveCQ, layout.Values{
		"base.common.req_id": desc.Get("req_id"), "base.common.qp_num": qp.id, "base.common.flags": flags,
		"base.length": length, "u.rdma_write.length_hi": length >> 16,
		"base.ah": uint64(from.index), "base.src_qp_num": sender.id, "base.imm": meta.Get("immediate_data"),
	})
	return succeeded
}
