package mlx5

import (
	"time"

	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/layout"
	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/pci"
)

// The service types of a queue pair. The last two are this package's own.
const serviceUD, serviceDCI, serviceGSI, serviceDCT, serviceEthernet = 2, 5, 8, 0x100, 0x101

const stateReset, stateInit, stateRTR, stateRTS, stateError = 0, 1, 2, 3, 6

// queuePair is also a DC target, and an Ethernet queue of one direction.
type queuePair struct {
	card *Card
	ctx  layout.View
	// rings holds the receive queue, and then the send queue.
	rings  *pci.Buffer
	record record

	id, pd, uar, user, sendCQ, receiveCQ, srq uint32
	service, state                            uint64
	receiveStride, receiveBytes, sendBytes    uint64
	peer                                      addressVector
	// patient says that it waits for ever for the peer to post a receive.
	patient bool

	sent, received uint16
	// blocked is when the next request first found its receiver unready.
	blocked time.Time
	fault   faultState
}

func (qp *queuePair) release() {
	qp.state = stateReset
	qp.rings.Release()
	qp.record.Release()
}

func (qp *queuePair) receives() bool { return qp.state == stateRTR || qp.state == stateRTS }

func (c *Card) createQP(in, out layout.View) status {
	const ownReceives, sharedReceives = 0, 1
	ctx := in.Sub("qpc").Clone()
	qp := &queuePair{
		card: c, ctx: ctx, id: c.newID(out), pd: ctx.ID("pd"), uar: ctx.ID("uar_page"), user: ctx.ID("user_index"),
		sendCQ: ctx.ID("cqn_snd"), receiveCQ: ctx.ID("cqn_rcv"), service: ctx.Get("st"),
	}
	switch ctx.Get("rq_type") {
	case ownReceives:
		qp.receiveStride = segmentSize << ctx.Get("log_rq_stride")
		qp.receiveBytes = qp.receiveStride << ctx.Get("log_rq_size")
	case sharedReceives:
		qp.srq = ctx.ID("srqn_rmpn_xrqn")
	}
	if !ctx.Is("no_sq") {
		qp.sendBytes = entrySize << ctx.Get("log_sq_size")
	}
	if size := qp.receiveBytes + qp.sendBytes; size > 0 {
		list := pageList(in.Bytes("pas"), ctx.Get("log_page_size"), ctx.Get("page_offset"), size)
		if in.Is("wq_umem_valid") {
			list = c.umems[in.ID("wq_umem_id")].Part(in.Get("wq_umem_offset"), size)
		}
		// The header leaves the number of the record's umem, the last word, unnamed.
		qp.record = c.holdRecord(ctx, be.Uint32(ctx.Raw[len(ctx.Raw)-4:]))
		qp.rings = c.Hold("queue pair", list, false)
	}
	if qp.service == serviceGSI {
		c.gsi = qp
	}
	c.qps[qp.id] = qp
	return statusOK
}

// transition returns the command that leads to a state, and sets these members.
func transition(to uint64, members ...string) handler {
	return func(c *Card, in, _ layout.View) status {
		qp := c.qps[objectID(in)]
		if qp == nil {
			return statusBadResource
		}
		if len(members) > 0 {
			qp.ctx.Take(in.Sub("qpc"), members...)
		}
		switch qp.state = to; to {
		case stateReset:
			qp.sent, qp.received, qp.fault = 0, 0, noFault
		case stateInit:
			// The kernel's queue pair for UMRs is created without a domain.
			if qp.pd == 0 {
				qp.pd = in.ID("qpc.pd")
			}
		case stateRTR:
			path := qp.ctx.Sub("primary_address_path")
			qp.peer = addressVector{qp: qp.ctx.ID("remote_qpn"), lid: uint16(path.Get("rlid")), gid: gid(path.Bytes("rgid_rip"))}
		case stateRTS:
			qp.patient = qp.ctx.Get("rnr_retry") == 7
		case stateError:
			c.wakeLater(qp)
		}
		return statusOK
	}
}

func (c *Card) queryQP(in, out layout.View) status {
	qp := c.qps[objectID(in)]
	qp.ctx.Set("state", qp.state)
	copy(out.Bytes("qpc"), qp.ctx.Raw)
	return statusOK
}

func (c *Card) createDCT(in, out layout.View) status {
	ctx := in.Sub("dct_context_entry")
	id := c.newID(out)
	c.qps[id] = &queuePair{
		card: c, id: id, service: serviceDCT, state: stateRTR,
		pd: ctx.ID("pd"), user: ctx.ID("user_index"), receiveCQ: ctx.ID("cqn"), srq: ctx.ID("srqn_xrqn"),
	}
	return statusOK
}

// holdWorkQueue holds the ring and the record of a struct mlx5_ifc_wq_bits.
func (c *Card) holdWorkQueue(wq layout.View) (*pci.Buffer, record) {
	size := uint64(1) << (wq.Get("log_wq_sz") + wq.Get("log_wq_stride"))
	list := pageList(wq.Bytes("pas"), wq.Get("log_wq_pg_sz"), wq.Get("page_offset"), size)
	if wq.Is("wq_umem_valid") {
		list = c.umems[wq.ID("wq_umem_id")].Part(wq.Get("wq_umem_offset"), size)
	}
	counters := c.holdRecord(wq, wq.ID("dbr_umem_id"))
	return c.Hold("work queue", list, false), counters
}

func (c *Card) createReceiveQueue(in, out layout.View) status {
	qp := &queuePair{card: c, id: c.newID(out), service: serviceEthernet}
	qp.rings, qp.record = c.holdWorkQueue(in.Sub("ctx.wq"))
	c.qps[qp.id] = qp
	return statusOK
}

// createSendQueue makes a queue whose frames complete and go nowhere. If they did
// not complete, the driver's recovery would hang the guest's network.
func (c *Card) createSendQueue(in, out layout.View) status {
	c.createReceiveQueue(in, out)
	qp := c.qps[objectID(out)]
	qp.state, qp.sendBytes = stateRTS, qp.rings.Size
	qp.uar, qp.user, qp.sendCQ = in.ID("ctx.wq.uar_page"), in.ID("ctx.user_index"), in.ID("ctx.cqn")
	return statusOK
}

// sharedQueue is an SRQ: a list in which each receive names the next.
type sharedQueue struct {
	ring               *pci.Buffer
	record             record
	stride             uint64
	pd                 uint32
	head, taken, limit uint16
}

func (srq *sharedQueue) release() {
	srq.ring.Release()
	srq.record.Release()
}

func (c *Card) createSRQ(in, out layout.View) status {
	wq := in.Sub("ctx.wq")
	srq := &sharedQueue{stride: 1 << wq.Get("log_wq_stride"), pd: wq.ID("pd"), limit: uint16(wq.Get("lwm"))}
	srq.ring, srq.record = c.holdWorkQueue(wq)
	c.srqs[c.newID(out)] = srq
	return statusOK
}

func (c *Card) modifySRQ(in, _ layout.View) status {
	c.srqs[objectID(in)].limit = uint16(in.Get("ctx.wq.lwm"))
	return statusOK
}

func (c *Card) querySRQ(in, out layout.View) status {
	out.Set("rmp_context.wq.lwm", uint64(c.srqs[objectID(in)].limit))
	return statusOK
}

// createXRCSRQ makes a queue that no traffic reaches.
func (c *Card) createXRCSRQ(in, out layout.View) status {
	ctx := in.Sub("xrc_srq_context_entry")
	size := uint64(segmentSize) << (ctx.Get("log_xrc_srq_size") + ctx.Get("log_rq_stride"))
	c.srqs[c.newID(out)] = &sharedQueue{
		ring: c.Hold("XRC queue", pageList(in.Bytes("pas"), ctx.Get("log_page_size"), ctx.Get("page_offset"), size), false),
	}
	return statusOK
}
