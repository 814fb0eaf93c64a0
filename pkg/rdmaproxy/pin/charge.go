package pin

import "github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"

// maxAllocation is above any budget, and keeps sums from overflowing.
const maxAllocation = 1 << 62

// Allocation is memory that a host driver is about to allocate for the sandbox. No cgroup
// need see it, and the Sentry cannot name its pages.
type Allocation struct {
	Bytes   uint64
	Purpose Purpose
	// Lazy says that the driver allocates it only when it is used, so no room is set aside.
	Lazy bool
}

// Charge is an allocation that counts against the budgets. It is for one goroutine at a time.
type Charge struct {
	account *Account
	purpose Purpose
	bytes   uint64
	// claim is its room, until Settle.
	claim *claim
}

// Charge admits an allocation, or refuses it. It does not wait for other requests, so the
// caller may hold locks.
func (a *Account) Charge(want Allocation) (*Charge, error) {
	l, c := a.ledger, &Charge{account: a, purpose: want.Purpose}
	bytes := min(want.Bytes, maxAllocation)
	l.room.follow(bytes)
	err := l.underLock(func() error {
		defer l.publishLocked()
		err := a.mayGrowLocked(a.usedLocked(), [2]uint64{bytes, bytes})
		if err == nil {
			c.resizeLocked(bytes)
		}
		return err
	})
	if refused := refusal.From(err); refused != nil && want.Purpose == ForQueue && refused.Reason != refusal.Node {
		refused.Reason = refusal.QueueMemory
	}
	if err == nil && !want.Lazy {
		c.claim = &claim{overhead: bytes}
		err = l.admit(c.claim, nil, plainWaiter{}, false)
	}
	if err != nil {
		c.Release()
		return nil, err
	}
	return c, nil
}

func (c *Charge) resizeLocked(bytes uint64) {
	for _, t := range c.account.tallies() {
		t.allocated[c.purpose] += bytes - c.bytes
	}
	c.bytes = bytes
}

// Split takes a part off the charge. The host has allocated it, so it cannot be refused
// even if it is more than what is left.
func (c *Charge) Split(bytes uint64) *Charge {
	l, part := c.account.ledger, &Charge{account: c.account, purpose: c.purpose}
	l.mu.Lock()
	defer l.mu.Unlock()
	c.resizeLocked(c.bytes - min(c.bytes, bytes))
	part.resizeLocked(bytes)
	l.publishLocked()
	return part
}

// Settle says that the host has allocated the memory.
func (c *Charge) Settle() {
	l := c.account.ledger
	l.room.leave(c.claim)
	c.claim = nil
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, t := range c.account.tallies() {
		t.notePeak()
	}
}

// Release refunds the charge.
func (c *Charge) Release() {
	l := c.account.ledger
	l.room.leave(c.claim)
	c.claim = nil
	l.mu.Lock()
	defer l.mu.Unlock()
	c.resizeLocked(0)
	l.publishLocked()
}
