package irdma

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// The values of enum irdma_memreg_type.
const (
	plainMemory = iota
	qpRing
	cqRing
	srqRing
)

// rings tracks which queue uses which ring. Linux 6.12 lets a ring be deregistered
// under a live queue, and the card would then write to the pages' next owner.
type rings struct {
	mu sync.Mutex
	// +checklocks:mu
	byKey map[ringKey]*ring
}

type ringKey struct{ kind, iova uint64 }

type ring struct {
	// These are in bytes.
	completions, receives, sends uint64

	// ready is false while the host is registering or deregistering the ring.
	ready bool // guarded by rings.mu
	inUse bool // guarded by rings.mu
}

// add notes a region that is about to be registered, if it is a ring.
func (rs *rings) add(c driver.Call) error {
	in := c.Input(abi.AttrDriverIn)
	key := ringKey{ringType.Get(in), c.Param(abi.ParamIOVA)}
	switch {
	case key.kind == plainMemory:
		return nil
	case key.kind > srqRing:
		return unix.EINVAL
	case c.Param(abi.ParamAccess)&abi.AccessLocalWrite == 0 || c.Has(abi.ParamBufferFD) || key.iova == 0:
		// The card writes to a ring whatever the region allows.
		return refusal.Invalid("a ring must be writable host memory, with an iova")
	}
	r := &ring{completions: cqPages.Get(in) * ringPage, receives: rqPages.Get(in) * ringPage, sends: sqPages.Get(in) * ringPage}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.byKey[key] != nil {
		return refusal.Invalid("a ring with the iova %#x is registered already", key.iova)
	}
	rs.byKey[key], *c.State() = r, r
	c.Hold(ringSlot, func() { rs.update(func() { delete(rs.byKey, key) }) }) // +checklocksignore
	return nil
}

func (rs *rings) markReady(c driver.Call) {
	if r := ringOf(c); r != nil {
		rs.update(func() { r.ready = true })
	}
}

// checkDestroy keeps a ring while its queue lives, as Linux 7.3 does.
func (rs *rings) checkDestroy(c driver.Call) error {
	r := ringOf(c)
	if r == nil {
		return nil
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if r.inUse {
		return unix.EBUSY
	}
	r.ready = false
	// This matters only if the host refuses: otherwise the ring is gone by then.
	c.Hold(ringSlot, func() { rs.update(func() { r.ready = true }) })
	return nil
}

// claim gives a ring to the call's queue. It returns nil if none is free.
func (rs *rings) claim(c driver.Call, slot driver.Slot, key ringKey) *ring {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r := rs.byKey[key]
	if r == nil || !r.ready || r.inUse {
		return nil
	}
	r.inUse = true
	c.Hold(slot, func() { rs.update(func() { r.inUse = false }) })
	return r
}

func (rs *rings) update(change func()) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	change()
}

func ringOf(c driver.Call) *ring {
	state := c.State()
	if state == nil {
		return nil
	}
	r, _ := (*state).(*ring)
	return r
}
