//go:build image

package drivers

import (
	"slices"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
)

// irdma simulates drivers/infiniband/hw/irdma of Linux 6.12, which checks neither
// that a queue fits its ring nor that a ring outlives its queue.
type irdma struct {
	plainDevice
	generation uint8

	// unclaimed is the driver's lists of registered rings.
	unclaimed []*irdmaRing
}

type irdmaRing struct {
	irdmaMemReg
	iova  uint64
	inUse bool
}

type irdmaMemReg struct{ Type, CQPages, RQPages, SQPages uint16 }

type irdmaCQ struct {
	ring *irdmaRing
	size uint32
}

const (
	irdmaQPRing = 1
	irdmaCQRing = 2
)

func (d *irdma) canResize() bool { return d.generation > 1 }

func (d *irdma) allocContext(c *call) {
	resp := struct {
		_                                   [3]uint32
		KernelVersion                       uint32
		Features, DoorbellKey               uint64
		MaxFragments, MaxReadSGE, MaxInline uint32
		MaxRQQuanta, MaxWQQuanta            uint32
		MinCQSize, MaxCQSize                uint32
		MaxSQChunk                          uint16
		Generation, _                       uint8
		CompMask                            uint64
		MinWQSize                           uint16
	}{
		KernelVersion: 5, DoorbellKey: c.insert(0, entry{length: pageSize, caching: uncached}), MaxFragments: 3, MaxReadSGE: 1,
		MaxInline: 48, MaxRQQuanta: 32768, MaxWQQuanta: 32768, MinCQSize: 1, MaxCQSize: 1<<20 - 1, MaxSQChunk: 2,
		Generation: d.generation, CompMask: 3, MinWQSize: 4,
	}
	if d.canResize() {
		resp.Features, resp.MaxFragments, resp.MaxInline, resp.MaxSQChunk, resp.MinWQSize = 3, 13, 101, 8, 8
	}
	c.respond(resp)
}

func (d *irdma) queryDevice(*call) deviceAttr {
	if d.generation == 1 {
		return deviceAttr{MaxQPWR: 4063, MaxSGE: 3, MaxCQE: 1<<20 - 2, Ports: 1}
	}
	return deviceAttr{MaxQPWR: 4063, MaxSGE: 13, MaxCQE: 1<<20 - 2, Ports: 1}
}

func (d *irdma) regMR(c *call, iova uint64, pages *umem) {
	c.failIf(c.attrs[attrUHWIn].Len < 8, unix.EINVAL)
	ring := &irdmaRing{irdmaMemReg: request[irdmaMemReg](c), iova: iova}
	total := ring.SQPages + ring.RQPages + 1
	switch {
	case ring.Type == 0:
		return
	case ring.Type == irdmaCQRing && d.canResize():
		total = ring.CQPages
	case ring.Type == irdmaCQRing:
		total = ring.CQPages + 1
	}
	c.failIf(uint64(total)*pageSize > pages.end-pages.start, unix.EINVAL)
	d.unclaimed = append(d.unclaimed, ring)
	c.object.onDestroy(func() {
		assert.False(c.t, ring.inUse, "a ring was deregistered under its queue")
		d.unclaimed = slices.DeleteFunc(d.unclaimed, func(other *irdmaRing) bool { return other == ring })
	})
}

// claim follows irdma_get_pbl.
func (d *irdma) claim(c *call, kind uint16, iova uint64, missing unix.Errno) *irdmaRing {
	i := slices.IndexFunc(d.unclaimed, func(r *irdmaRing) bool { return r.Type == kind && r.iova == iova })
	c.failIf(i < 0, missing)
	ring := d.unclaimed[i]
	d.unclaimed, ring.inUse = slices.Delete(d.unclaimed, i, i+1), true
	c.object.onDestroy(func() { ring.inUse = false })
	return ring
}

func (d *irdma) createCQ(c *call, entries uint32) {
	req := request[struct{ Buf, Shadow uint64 }](c)
	cq := &irdmaCQ{d.claim(c, irdmaCQRing, req.Buf, unix.EPROTO), max(entries, 4)}
	if d.canResize() {
		d.claim(c, irdmaCQRing, req.Shadow, unix.EPROTO)
	}
	c.object.private = cq
	c.respond([2]uint32{c.object.number, cq.size})
	c.respondEntries(cq.size)
}

func (d *irdma) resizeCQ(c *call, entries uint32) {
	cq := c.object.private.(*irdmaCQ)
	if max(entries, 4) == cq.size-1 {
		return
	}
	ring := d.claim(c, irdmaCQRing, request[uint64](c), unix.ENOMEM)
	cq.ring.inUse = false
	cq.ring, cq.size = ring, max(entries, 4)
}

func (d *irdma) createQP(c *call, attr qpAttr) {
	req := request[struct{ Buf, Cookie uint64 }](c)
	assert.Equal(c.t, c.asSent(req.Cookie), req.Cookie)
	ring := d.claim(c, irdmaQPRing, req.Buf, unix.ENODATA)

	sqShift, rqShift := d.wqeShift(attr.MaxSendSGE, attr.MaxInline), uint32(2)
	if d.generation > 1 {
		sqShift, rqShift = d.wqeShift(attr.MaxSendSGE+1, attr.MaxInline), d.wqeShift(attr.MaxRecvSGE, 0)
	}
	minSize := 4 * uint32(d.generation)
	sqDepth := max(roundupPowOfTwo(attr.MaxSendWR<<sqShift+258), minSize<<sqShift)
	rqDepth := max(roundupPowOfTwo(attr.MaxRecvWR<<rqShift+1), minSize<<rqShift)
	c.violateIf(sqDepth*32 > uint32(ring.SQPages)*pageSize || rqDepth*32 > uint32(ring.RQPages)*pageSize, unix.EINVAL,
		"the card would run past the ring")
	const pushMode = 8
	c.respond([6]uint32{c.object.number, sqDepth >> sqShift, rqDepth >> rqShift, 5: pushMode})
}

// wqeShift follows irdma_get_wqe_shift.
func (d *irdma) wqeShift(sge, inline uint32) uint32 {
	switch {
	case d.generation == 1 && sge <= 1 && inline <= 16, sge <= 1 && inline <= 8:
		return 0
	case d.generation == 1 && sge < 4 && inline <= 48, sge < 4 && inline <= 39:
		return 1
	case d.generation == 1, sge < 8 && inline <= 101:
		return 2
	}
	return 3
}

func (d *irdma) modifyQP(c *call) {
	if d.generation == 1 || c.attrs[attrUHWOut].Len == 0 || c.object.private != nil {
		return
	}
	c.object.private = "has a push page"
	c.respond(struct {
		PushKey, DoorbellKey uint64
		_                    uint16
		Valid                uint8
	}{
		PushKey:     c.insert(0, entry{length: pageSize, caching: combining}),
		DoorbellKey: c.insert(0, entry{length: pageSize, caching: uncached}), Valid: 1,
	})
}
