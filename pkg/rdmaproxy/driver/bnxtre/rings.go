package bnxtre

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// A CQ's ring is in slot 0 or 1, and in both during a resize.
const toggleSlot driver.Slot = 2

const (
	completionSize = 32
	headerSize     = 32
	slotSize       = 16
	staticSendSize = 128
	sendReserve    = 128
	maxSendSlots   = 1 << 16

	shortPSNRow, longPSNRow = 8, 16
)

// thorChips are the chips of the fifth and seventh generations.
var thorChips = []uint64{0x1750, 0x1751, 0x1752, 0x1760, 0xd818}

type cq struct {
	slot     driver.Slot
	resizing bool
}

func cqOf(c driver.Call) *cq { return (*c.State()).(*cq) }

func (q *cq) otherSlot() driver.Slot { return 1 - q.slot }

// modes is what the driver and the provider have agreed on.
type modes struct {
	thor, exactDepths, variable, hostMSNTable bool
}

func newModes(resp []byte) *modes {
	features := contextFeatures.Get(resp)
	return &modes{
		thor:         slices.Contains(thorChips, chipID.Get(resp)&0xffff),
		exactDepths:  features&exactDepths != 0,
		variable:     features&hasMode != 0 && queueMode.Get(resp) == modeVariable,
		hostMSNTable: features&hostMSNTable != 0,
	}
}

type limits struct{ qpDepth, qpSGEs, cqDepth, srqDepth, srqSGEs uint64 }

func newLimits(resp []byte) *limits {
	return &limits{maxQPDepth.Get(resp), maxQPSGEs.Get(resp), maxCQDepth.Get(resp), maxSRQDepth.Get(resp), maxSRQSGEs.Get(resp)}
}

// sizer works out what the driver pins.
type sizer struct {
	*modes
	limit *limits
}

func (s sizer) pinRings(c driver.Call) error {
	switch c.Verb().Op {
	case abi.OpCreateCQ:
		return s.pinCQ(c, 0, cqWishes.Get(c.Input(abi.AttrDriverIn))&cqFixedDepth != 0)
	case abi.OpResizeCQ:
		if cqOf(c).resizing {
			return unix.EBUSY
		}
		return s.pinCQ(c, cqOf(c).otherSlot(), false)
	case abi.OpCreateSRQ:
		return s.pinSRQ(c)
	}
	return s.pinQP(c)
}

// depth returns how many entries hold the requests, and reserve and one more.
// It follows bnxt_re_init_depth.
func (s sizer) depth(requests, limit, reserve uint64) uint64 {
	if s.exactDepths {
		return requests + reserve + 1
	}
	return min(driver.PowerOfTwo(requests+reserve+1), limit+reserve+1)
}

// pinCQ follows bnxt_re_create_cq and bnxt_re_resize_cq.
func (s sizer) pinCQ(c driver.Call, slot driver.Slot, fixed bool) error {
	entries := c.Param(abi.ParamEntries)
	if entries == 0 || entries > s.limit.cqDepth {
		return unix.EINVAL
	}
	if !fixed {
		entries = s.depth(entries, s.limit.cqDepth, 0)
	}
	return driver.PinField(c, ringAddr, driver.Buffer{Length: entries * completionSize, Writable: true, Slot: slot})
}

// pinSRQ follows bnxt_re_create_srq.
func (s sizer) pinSRQ(c driver.Call) error {
	requests := c.Param(abi.ParamMaxRecvWR)
	if requests >= s.limit.srqDepth {
		return unix.EINVAL
	}
	return driver.PinField(c, ringAddr, workQueue(s.depth(requests, s.limit.srqDepth, 0)*(headerSize+s.limit.srqSGEs*slotSize)))
}

// pinQP, sendQueue and workQueue follow bnxt_re_init_user_qp.
func (s sizer) pinQP(c driver.Call) error {
	in := c.Input(abi.AttrDriverIn)
	receives, recvSGEs := c.Param(abi.ParamMaxRecvWR), c.Param(abi.ParamMaxRecvSGE)
	switch slots := sendSlots.Get(in); {
	case max(c.Param(abi.ParamMaxSendWR), receives) > s.limit.qpDepth || recvSGEs > s.limit.qpSGEs,
		s.variable && (slots == 0 || slots > maxSendSlots):
		return unix.EINVAL
	case s.variable && qpWishes.Get(in) == qpFixedQueues && psnRows.Get(in)-1 < slots:
		return refusal.Unsupported("queues that the application sizes itself are not supported")
	}
	// The provider of rdma-core 56 leaves these two as they were on its stack. Linux
	// 6.12 ignores them, and 7.3 would size the rings by them.
	qpWishes.Put(c.Host(abi.AttrDriverIn), 0)
	psnRows.Put(c.Host(abi.AttrDriverIn), 0)

	if err := driver.PinField(c, ringAddr, s.sendQueue(c)); err != nil || driver.UsesSRQ(c) {
		return err
	}
	if !s.variable {
		recvSGEs = s.limit.qpSGEs
	}
	return driver.PinField(c, recvRingAddr, workQueue(s.depth(receives, s.limit.qpDepth, 0)*(headerSize+recvSGEs*slotSize)))
}

// sendQueue is the ring, and for RC a table of sequence numbers after it.
func (s sizer) sendQueue(c driver.Call) driver.Buffer {
	entries, entrySize := sendSlots.Get(c.Input(abi.AttrDriverIn)), uint64(slotSize)
	if !s.variable {
		entries, entrySize = s.depth(c.Param(abi.ParamMaxSendWR), s.limit.qpDepth, sendReserve), staticSendSize
	}
	ring, rows := entries*entrySize, entries
	if s.hostMSNTable {
		rows = driver.PowerOfTwo(rows)
	}
	switch {
	case c.Param(abi.ParamType) != abi.QPTypeRC:
		return workQueue(ring)
	case !s.thor:
		return workQueue(ring + rows*shortPSNRow)
	}
	b := workQueue(ring + rows*longPSNRow)
	if s.hostMSNTable {
		// Linux 7.3 takes short rows for this table, and 6.12 long ones.
		b.Spare = b.Length - workQueue(ring+rows*shortPSNRow).Length
	}
	return b
}

// workQueue rounds the length up to whole pages, wherever the ring starts.
func workQueue(bytes uint64) driver.Buffer {
	page := uint64(os.Getpagesize())
	return driver.Buffer{Length: (bytes + page - 1) / page * page, Writable: true}
}
