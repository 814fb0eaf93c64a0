//go:build image

package drivers

import "golang.org/x/sys/unix"

// bnxtRE simulates drivers/infiniband/hw/bnxt_re.
type bnxtRE struct {
	plainDevice
	chip uint32
	// alwaysPow2 is a kernel from before a provider could turn that off.
	alwaysPow2 bool
	// shortMSNRows is Linux 7.3's sizing of the MSN table.
	shortMSNRows bool
	// shortRing says that the sandbox has no memory where the longer table would end.
	shortRing bool

	pow2, variable bool
}

const (
	chip57414 = 0x16d7
	chip57508 = 0x1750
	chip57608 = 0x1760
)

type bnxtCQ struct{ ring, resized *umem }

func (d *bnxtRE) p7() bool   { return d.chip == chip57608 }
func (d *bnxtRE) p5p7() bool { return d.chip == chip57508 || d.p7() }

// attr follows bnxt_qplib_get_dev_attr.
func (d *bnxtRE) attr() deviceAttr {
	attr := deviceAttr{MaxQP: 1 << 16, MaxQPWR: 8191, MaxSGE: 6, MaxCQE: 50000, MaxSRQWR: 6000, MaxSRQSGE: 6, Ports: 1}
	if !d.p5p7() {
		attr.MaxQPWR -= 128 + 1
	}
	if d.p7() {
		attr.MaxQPWR, attr.MaxSGE = 4352-1, 13
	}
	return attr
}

func (d *bnxtRE) queryDevice(*call) deviceAttr { return d.attr() }

func (d *bnxtRE) allocContext(c *call) {
	const (
		wantsExact, wantsVariable                              = 1, 2
		hasChip, hasMode, push, pacing, pow2Disabled, msnTable = 1, 2, 4, 8, 0x10, 0x40
	)
	resp := struct {
		_, MaxQP, PageSize, CQESize, MaxCQDepth, _ uint32
		CompMask                                   uint64
		Chip, _, Mode, _                           uint32
	}{MaxQP: 1 << 16, PageSize: pageSize, CQESize: 32, MaxCQDepth: d.attr().MaxCQE, CompMask: hasChip, Chip: d.chip}
	wishes := request[uint64](c)
	if d.pow2 = d.alwaysPow2 || wishes&wantsExact == 0; !d.pow2 {
		resp.CompMask |= pow2Disabled
	}
	if wishes&wantsVariable != 0 {
		resp.CompMask |= hasMode
		if d.variable = d.p7(); d.variable {
			resp.Mode = 1
		}
	}
	if d.p5p7() {
		resp.CompMask |= push | pacing
	}
	if d.p7() {
		resp.CompMask |= msnTable
	}
	c.insert(0, entry{length: pageSize, caching: cached})
	c.respond(resp)
}

func (*bnxtRE) allocPD(c *call) {
	c.respond([2]uint64{uint64(c.object.number), c.insert(0, entry{length: pageSize, caching: uncached})})
}

// initDepth follows bnxt_re_init_depth.
func (d *bnxtRE) initDepth(entries uint32) uint32 {
	if d.pow2 {
		return roundupPowOfTwo(entries)
	}
	return entries
}

func (d *bnxtRE) pinCQ(c *call, cqe uint32) (*umem, uint32) {
	c.failIf(cqe < 1 || cqe > d.attr().MaxCQE, unix.EINVAL)
	entries := min(d.initDepth(cqe+1), d.attr().MaxCQE+1)
	return c.ringGet(request[uint64](c), uint64(entries)*32, true), entries
}

// toggleSupport is the comp_mask of a new queue's response.
func (d *bnxtRE) toggleSupport() uint32 {
	if d.p7() {
		return 1
	}
	return 0
}

func (d *bnxtRE) createCQ(c *call, cqe uint32) {
	ring, entries := d.pinCQ(c, cqe)
	c.object.private = &bnxtCQ{ring: ring}
	const phase = 1
	c.respond([6]uint32{0: c.object.number, 2: phase, 4: d.toggleSupport()})
	c.respondEntries(entries)
}

func (d *bnxtRE) resizeCQ(c *call, cqe uint32) {
	cq := c.object.private.(*bnxtCQ)
	c.failIf(cq.resized != nil, unix.EBUSY)
	cq.resized, _ = d.pinCQ(c, cqe)
	// The card ends the old ring with an entry that says so.
	const cutOff, phase = 0xf << 1, 1
	c.dma(cq.ring, 24, uint32(cutOff|phase))
}

func (*bnxtRE) pollCQ(c *call) {
	if cq := c.object.private.(*bnxtCQ); cq.resized != nil {
		c.release(cq.ring)
		cq.ring, cq.resized = cq.resized, nil
	}
}

// bnxtWQESize follows bnxt_re_get_rwqe_size and bnxt_re_get_swqe_size.
func bnxtWQESize(sges uint32) uint32 { return 32 + sges*16 }

func (d *bnxtRE) createSRQ(c *call, maxWR, _ uint32) {
	attr := d.attr()
	c.failIf(maxWR >= attr.MaxSRQWR, unix.EINVAL)
	entries := min(d.initDepth(maxWR+1), attr.MaxSRQWR+1)
	c.ringGet(request[uint64](c), pageAlign(uint64(entries*bnxtWQESize(attr.MaxSRQSGE))), true)
	c.respond([4]uint32{0: c.object.number, 2: d.toggleSupport()})
}

func (d *bnxtRE) createQP(c *call, qp qpAttr) {
	attr := d.attr()
	req := request[struct {
		SQ, RQ, Cookie, CompMask uint64
		Slots                    uint32
	}](c)
	c.failIf(qp.MaxSendWR > attr.MaxQPWR || qp.MaxRecvWR > attr.MaxQPWR || qp.MaxRecvSGE > attr.MaxSGE, unix.EINVAL)
	// Linux 7.3 would refuse most bits, and size the rings in another way for one.
	c.violateIf(req.CompMask != 0, unix.EOPNOTSUPP, "comp_mask is %#x", req.CompMask)

	maxWQE, wqeSize := req.Slots, uint32(16)
	if !d.variable {
		maxWQE, wqeSize = min(d.initDepth(qp.MaxSendWR+128+1), attr.MaxQPWR+128+1), bnxtWQESize(6)
	}
	withRows := func(psnSize uint32) uint64 {
		rows := maxWQE
		if d.p7() {
			rows = roundupPowOfTwo(rows)
		}
		if qp.kind != qpRC {
			rows = 0
		}
		return pageAlign(uint64(maxWQE*wqeSize + rows*psnSize))
	}
	bytes, unused := withRows(16), uint64(0)
	switch {
	case !d.p5p7():
		bytes = withRows(8)
	case d.shortMSNRows && d.shortRing:
		bytes = withRows(8)
	case d.shortMSNRows:
		// The proxy cannot tell the kernels apart, and pins the longer table.
		bytes, unused = withRows(8), withRows(16)-withRows(8)
	}
	c.own(c.queueGet(req.SQ, c.asSent(req.SQ), bytes, true, unused))

	if !qp.srq {
		sges := attr.MaxSGE
		if d.variable {
			sges = qp.MaxRecvSGE
		}
		c.ringGet(req.RQ, pageAlign(uint64(min(d.initDepth(qp.MaxRecvWR+1), attr.MaxQPWR+1)*bnxtWQESize(sges))), true)
	}
	c.respond(uint64(c.object.number))
}

func (*bnxtRE) method(c *call) {
	const ns, page, toggle = driverNS, driverNS, driverNS + 2
	readOnly := entry{length: pageSize, caching: cached, readOnly: true}
	switch [2]uint16{c.kind, c.method} {
	case [2]uint16{page, ns}:
		c.createIn(ns)
		kinds := []entry{{length: pageSize, caching: combining}, {length: pageSize, caching: uncached}, readOnly}
		c.out(ns+3, c.insert(0, kinds[c.u32(ns+1)]))
		c.out(ns+4, uint32(pageSize))
		c.out(ns+2, uint32(1))
	case [2]uint16{toggle, ns}:
		c.createIn(ns)
		c.out(ns+3, c.insert(0, readOnly))
		c.out(ns+4, uint32(0))
		c.out(ns+5, uint32(pageSize))
	case [2]uint16{page, ns + 1}, [2]uint16{toggle, ns + 1}:
		c.destroy(ns)
	default:
		c.unexpected()
	}
}
