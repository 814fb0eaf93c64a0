package efa

import (
	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/layout"
	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/pci"
)

const requestSize, receiveSize, completionSize, eventSize = 64, 16, 32, 16

// queue is a ring in the guest's memory.
type queue struct {
	*pci.Buffer
	ring
}

func (c *Card) holdQueue(name string, addr, depth, stride uint64, writable bool) queue {
	return queue{c.Hold(name, pci.Contiguous(addr, depth*stride), writable), ring{depth: depth, stride: stride}}
}

func (q *queue) slot(write bool) []byte { return q.At(q.offset(), q.stride, write) }

// addDoorbell gives a queue a word of its UAR's page, and returns the offset.
func (c *Card) addDoorbell(uar, word uint64, ring func(uint32)) uint64 {
	offset := doorbellsAt + uar*uarSize + 4*word
	c.doorbells[offset] = ring
	return offset
}

type eventQueue struct {
	queue
	vector uint64
}

func (c *Card) createEQ(in, out layout.View) status {
	eq := &eventQueue{c.holdQueue("queue of events", in.Get("ba"), in.Get("depth"), eventSize, true), in.Get("msix_vec")}
	out.Set("eqn", addLowest(c.eqs, eq))
	return statusOK
}

type completionQueue struct {
	queue
	id    uint64
	eq    uint32
	armed bool
	// notified is the count of entries at the last event.
	notified uint64
}

func (c *Card) createCQ(in, out layout.View) status {
	const armBit, hasDoorbell = 1 << 31, 1
	if len(c.cqs) == maxCQs {
		return statusExhausted
	}
	stride := 4 * (in.Get("cq_caps_2") & 31)
	cq := &completionQueue{queue: c.holdQueue("completion queue", in.Get("cq_ba"), in.Get("cq_depth"), stride, true), eq: in.ID("eqn")}
	cq.id = addLowest(c.cqs, cq)
	doorbell := c.addDoorbell(in.Get("uar"), 2*maxQPs+cq.id, func(value uint32) {
		if cq.armed = cq.armed || value&armBit != 0; cq.armed && uint16(value) != uint16(cq.next) && cq.notified != cq.next {
			c.notify(cq)
		}
	})
	out.Fill(layout.Values{"cq_idx": cq.id, "cq_actual_depth": cq.depth, "db_offset": doorbell, "flags": hasDoorbell})
	return statusOK
}

func (c *Card) complete(id uint32, values layout.Values) {
	cq, entry := c.cqs[id], c.view("io_rx_cdesc_ex", make([]byte, completionSize))
	entry.Fill(values)
	if cq.push(cq.slot(true), entry.Raw, flagsAt); cq.armed {
		c.notify(cq)
	}
}

func (c *Card) notify(cq *completionQueue) {
	cq.armed, cq.notified = false, cq.next
	eq, event := c.eqs[cq.eq], c.view("admin_eqe", make([]byte, eventSize))
	event.Set("u.comp_event.cqn", cq.id)
	eq.push(eq.slot(true), event.Raw, 0)
	c.Interrupt(eq.vector)
}

type queuePair struct {
	// The embedded queue holds the receives. The sends are in the card's memory.
	queue
	sends []byte

	id, pd            uint64
	sendCQ, receiveCQ uint32
	datagram          bool
	sent, posted      uint16
	attributes        layout.Values
}

func (c *Card) createQP(in, out layout.View) status {
	if len(c.qps) == maxQPs {
		return statusExhausted
	}
	sizes := in.Sub("qp_alloc_size")
	qp := &queuePair{
		queue: c.holdQueue("receive queue", in.Get("rq_base_addr"), sizes.Get("recv_queue_ring_size")/receiveSize, receiveSize, false),
		sends: make([]byte, sizes.Get("send_queue_ring_size")), pd: in.Get("pd"), sendCQ: in.ID("send_cq_idx"), receiveCQ: in.ID("recv_cq_idx"),
		datagram: in.Get("qp_type") == c.headers.Constant("EFA_ADMIN_QP_TYPE_UD"), attributes: layout.Values{},
	}
	qp.id = addLowest(c.qps, qp)
	out.Fill(layout.Values{
		"qp_handle": qp.id, "qp_num": qp.id, "llq_descriptors_offset": qp.id * sendQueueRoom,
		"sq_db_offset": c.addDoorbell(in.Get("uar"), qp.id, func(posted uint32) { c.run(qp, uint16(posted)) }),
		"rq_db_offset": c.addDoorbell(in.Get("uar"), maxQPs+qp.id, func(posted uint32) { qp.posted = uint16(posted) }),
	})
	return statusOK
}

func (c *Card) modifyQP(in, _ layout.View) status {
	for bit, name := range map[int]string{0: "qp_state", 2: "qkey", 3: "sq_psn", 5: "rnr_retry"} {
		if in.Get("modify_mask")>>bit&1 != 0 {
			c.qps[in.ID("qp_handle")].attributes[name] = in.Get(name)
		}
	}
	return statusOK
}

func (c *Card) queryQP(in, out layout.View) status {
	out.Fill(c.qps[in.ID("qp_handle")].attributes)
	return statusOK
}
