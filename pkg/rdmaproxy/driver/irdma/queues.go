package irdma

import (
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

const (
	ringSlot driver.Slot = iota
	shadowSlot
	pushSlot
)

const (
	// ringPage is the card's page, whatever the host's is.
	ringPage = 4096
	// quantum is the unit of a work queue, and the size of a short completion.
	quantum = 32

	minCQDepth   = 4
	sendReserve  = 258
	recvReserve  = 1
	firstGenRecv = 2

	rawAttrs        = 1 << 0
	longCompletions = 1 << 5
)

// card is what decides a queue's size, besides the request.
type card struct {
	firstGeneration bool
	// fixedRecvSize says that each receive takes the most room that one can.
	fixedRecvSize bool
	// rawAttrs says that the driver, and not the provider, rounds a queue pair's depths.
	rawAttrs       bool
	completionSize uint64
}

func newCard(req, resp []byte) *card {
	k := &card{firstGeneration: generation.Get(resp) <= 1, completionSize: quantum}
	k.fixedRecvSize = k.firstGeneration && providerVersion.Get(req) > 4
	// A response that is cut short hides whether the driver agreed.
	k.rawAttrs = providerWishes.Get(req)&rawAttrs != 0 &&
		(granted.Get(resp)&rawAttrs != 0 || len(resp) < allocContextResp.Through("comp_mask"))
	if features.Get(resp)&longCompletions != 0 {
		k.completionSize *= 2
	}
	return k
}

// prepareQueue claims a queue's ring, and checks that the queue fits. The driver
// does not, and the card would run on into whatever follows the ring's pages.
func (x *context) prepareQueue(c driver.Call) error {
	k, op, in := x.card.Load(), c.Verb().Op, c.Input(abi.AttrDriverIn)
	switch {
	case k == nil:
		return unix.EINVAL
	case op == abi.OpResizeCQ && keepsRing(c):
		return nil
	}
	kind, missing := uint64(cqRing), unix.EPROTO
	switch op {
	case abi.OpResizeCQ:
		missing = unix.ENOMEM
	case abi.OpCreateQP:
		kind, missing = qpRing, unix.ENODATA
	case abi.OpCreateSRQ:
		kind = srqRing
	}
	r := x.rings.claim(c, ringSlot, ringKey{kind, ringIOVA.Get(in)})
	if r == nil {
		return missing
	}
	if op == abi.OpCreateCQ && x.rings.claim(c, shadowSlot, ringKey{cqRing, shadowIOVA.Get(in)}) == nil {
		// Some cards keep it in the ring. No other may find one that is not claimed.
		shadowIOVA.Put(c.Host(abi.AttrDriverIn), 0)
	}
	if !k.fits(c, r) {
		return refusal.Invalid("the queue is larger than the ring that was registered for it")
	}
	return nil
}

func (k *card) fits(c driver.Call, r *ring) bool {
	recvShift := k.entryShift(c.Param(abi.ParamMaxRecvSGE), 0)
	switch c.Verb().Op {
	case abi.OpCreateSRQ:
		return workQueueSize(c.Param(abi.ParamMaxRecvWR), recvShift, recvReserve, true) <= r.receives
	case abi.OpCreateQP:
		sges := c.Param(abi.ParamMaxSendSGE)
		if !k.firstGeneration {
			sges++ // For immediate data.
		}
		if k.fixedRecvSize {
			recvShift = firstGenRecv
		}
		sendShift := k.entryShift(sges, c.Param(abi.ParamMaxInline))
		return workQueueSize(c.Param(abi.ParamMaxSendWR), sendShift, sendReserve, k.rawAttrs) <= r.sends &&
			(driver.UsesSRQ(c) || workQueueSize(c.Param(abi.ParamMaxRecvWR), recvShift, recvReserve, k.rawAttrs) <= r.receives)
	}
	return cqDepth(c)*k.completionSize <= r.completions
}

// entryShift returns log2 of the quanta in a work request, as irdma_get_wqe_shift does.
func (k *card) entryShift(sges, inline uint64) uint64 {
	type class struct{ sges, inline uint64 }
	classes := []class{{1, 8}, {3, 39}, {7, 101}}
	if k.firstGeneration {
		classes = []class{{1, 16}, {3, 48}}
	}
	for shift, most := range classes {
		if sges <= most.sges && inline <= most.inline {
			return uint64(shift)
		}
	}
	return uint64(len(classes))
}

// workQueueSize follows irdma_get_sqdepth and irdma_get_rqdepth.
// It leaves out the card's least depth, which one page always holds.
func workQueueSize(requests, shift, reserve uint64, rounded bool) uint64 {
	quanta := requests << shift
	if rounded {
		quanta = driver.PowerOfTwo(quanta + reserve)
	}
	return max(quanta, 1) * quantum
}

// cqDepth follows irdma_create_cq and irdma_resize_cq.
func cqDepth(c driver.Call) uint64 { return max(c.Param(abi.ParamEntries), minCQDepth) }

// keepsRing reports whether the driver takes a resize for no change.
func keepsRing(c driver.Call) bool { return *c.State() == cqDepth(c)+1 }
