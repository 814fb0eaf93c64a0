package pin

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// Purpose says what pinned pages are for.
type Purpose uint8

// The purposes.
const (
	// ForRegion is a memory region.
	ForRegion Purpose = iota
	// ForQueue is a driver's ring or doorbell record.
	ForQueue
	// ForGPU is host memory that a GPU uses. RLIMIT_MEMLOCK does not apply, as on Linux.
	ForGPU

	numPurposes
)

func (p Purpose) String() string { return [numPurposes]string{"region", "queue", "gpu"}[p] }

// Request is a range of an address space to pin. It need not be aligned.
type Request struct {
	Start, Length uint64
	Writable      bool
	Purpose       Purpose
	// Impatient says that the caller has a region that is not settled yet. Others
	// may be waiting for that, so it must not wait for them.
	Impatient bool
	// Paged says that it serves an on-demand region, to which RLIMIT_MEMLOCK does not apply.
	Paged bool
	// Near is the mask of the node to which pages go that have no policy, or 0.
	Near uint64
	// Access and Device only describe the region in statistics.
	Access uint32
	Device string
}

// Region is a range that is pinned and charged.
type Region struct {
	Request

	account *Account
	process *process
	created time.Time
	// span is the length in whole pages.
	span uint64
	runs []Run
	// waiter is the caller of Pin, and claim its room, until Settle.
	waiter Waiter
	claim  *claim
	// placer is nil unless the host has several nodes.
	placer Placer

	charged bool // guarded by Ledger.mu
	// unsettled is what the region has added to the sandbox's and the container's
	// pinned bytes, until Settle. Guarded by Ledger.mu.
	unsettled    [2]uint64
	settled      bool    // guarded by Ledger.mu
	older, newer *Region // guarded by Ledger.mu
}

// Pin pins a range and charges it. It fails as Linux does, with an errno, or
// with a refusal, or with the error of a Waiter. It touches only pages that
// must be copied, and sets room aside for the rest.
func (a *Account) Pin(src Source, req Request) (*Region, error) {
	end := req.Start + req.Length
	if end < req.Start || roundUp(end, pageSize) < end {
		return nil, unix.EINVAL
	}
	memlock := src.Memlock()
	if memlock == 0 && req.Purpose != ForGPU {
		return nil, unix.EPERM
	}
	r := &Region{Request: req, account: a, created: time.Now(), waiter: src}
	if a.ledger.places {
		r.placer, _ = src.(Placer)
	}
	r.span = roundUp(end, pageSize) - r.firstPage()
	if r.span == 0 || r.span/pageSize > math.MaxUint32 {
		return nil, unix.EINVAL
	}
	a.ledger.room.follow(r.span)
	budget, err := a.open(r, src, memlock)
	if err != nil {
		return nil, err
	}
	if err = r.gather(src, budget); err == nil {
		err = a.charge(r)
	}
	if err != nil {
		r.Release()
		return nil, err
	}
	return r, nil
}

// Settle says that the host has pinned the pages, so that they need no more room
// set aside, and count towards the peak.
func (r *Region) Settle() {
	if r.claim != nil {
		r.account.settle(r)
		r.account.ledger.room.leave(r.claim)
		r.claim, r.waiter, r.placer = nil, plainWaiter{}, nil
	}
}

// Commit is Settle for pages that no host call will pin. It puts them in memory itself.
func (r *Region) Commit() error {
	m, err := r.Mirror()
	if err != nil {
		return err
	}
	defer m.Close()
	advice := unix.MADV_POPULATE_READ
	if r.Writable {
		advice = unix.MADV_POPULATE_WRITE
	}
	if madvise(uintptr(m.addr-r.Start%pageSize), r.span, advice) != nil {
		return Fault("has pages that the host cannot get")
	}
	r.Settle()
	return nil
}

// Runs returns the pages, which the caller must not change.
func (r *Region) Runs() []Run { return r.runs }

// Release refunds the region and lets the allocator have its pages. The host
// must be unable to reach them.
func (r *Region) Release() {
	if r.claim != nil {
		r.account.ledger.room.leave(r.claim)
		r.claim = nil
	}
	r.account.refund(r)
	unpin(r.runs)
}

func (r *Region) firstPage() uint64 { return r.Start - r.Start%pageSize }

func (r *Region) lockedBytes() uint64 {
	if r.Purpose == ForGPU || r.Paged {
		return 0
	}
	return r.span
}
