package pin

import (
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// stepSize bounds how long Source.Pin holds the address space's lock, which a
// doorbell needs too, and how much a racing fork can make it copy unchecked.
const stepSize = 16 << 20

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
	// reserved is the room that is set aside until Settle.
	reserved uint64

	charged      bool    // guarded by Ledger.mu
	older, newer *Region // guarded by Ledger.mu
}

// Pin pins a range and charges it. It fails as Linux does, with an errno, or
// with a *LimitError. It touches only pages that must be copied, and sets room
// aside for the rest.
func (a *Account) Pin(src Source, req Request) (*Region, error) {
	end := req.Start + req.Length
	if end < req.Start || roundUp(end, pageSize) < end {
		return nil, unix.EINVAL
	}
	memlock := src.Memlock()
	if memlock == 0 && req.Purpose != ForGPU {
		return nil, unix.EPERM
	}
	r := &Region{Request: req, account: a, created: time.Now()}
	r.span = roundUp(end, pageSize) - r.firstPage()
	if r.span == 0 || r.span/pageSize > math.MaxUint32 {
		return nil, unix.EINVAL
	}
	budget, err := a.open(r, src, memlock)
	if err != nil {
		return nil, err
	}
	if err = r.gather(src, budget); err == nil {
		err = a.charge(r)
	}
	if err == nil {
		r.reserved, err = a.ledger.room.reserveFor(r.runs, r.span)
	}
	if err != nil {
		r.Release()
		return nil, err
	}
	return r, nil
}

// gather takes references on the region's pages. Only then is it known which of
// them are charged already.
func (r *Region) gather(src Source, budget uint64) error {
	room := &r.account.ledger.room
	first := r.firstPage()
	// Copies are made at once, and are always new pages, so they are checked first.
	if copies := src.CopySize(first, r.span); copies > 0 {
		if r.span > budget {
			copies = r.span
		}
		if err := r.account.admit(copies); err != nil {
			return err
		}
		if err := room.reserve(copies); err != nil {
			return err
		}
		room.release(copies)
	}
	for at, end := first, first+r.span; at < end; {
		if at-first > budget {
			// The rest cannot fit, and might take very long to walk.
			if err := r.account.admit(r.span); err != nil {
				return err
			}
		}
		length := min(stepSize-at%stepSize, end-at)
		if err := r.gatherStep(src, at, length); err != nil {
			return err
		}
		if len(r.runs) > maxRuns {
			return &LimitError{ReasonScatter, fmt.Sprintf("the range lies in more than %d pieces", maxRuns)}
		}
		at += length
	}
	if cap(r.runs) > 2*len(r.runs) {
		r.runs = slices.Clone(r.runs)
	}
	return nil
}

func (r *Region) gatherStep(src Source, start, length uint64) (err error) {
	if copies := src.CopySize(start, length); copies > 0 {
		room := &r.account.ledger.room
		if err := room.reserve(copies); err != nil {
			return err
		}
		defer room.release(copies)
	}
	known := len(r.runs)
	r.runs, err = src.Pin(r.runs, start, length, r.Writable)
	r.runs = coalesce(r.runs, known)
	return err
}

// Runs returns the region's pages, in order.
func (r *Region) Runs() []Run { return r.runs }

// Settle says that the host has touched the pages, or never will, so that they
// need no more room set aside.
func (r *Region) Settle() {
	r.account.ledger.room.release(r.reserved)
	r.reserved = 0
}

// Release refunds the region and lets the allocator have its pages. The host
// must be unable to reach them.
func (r *Region) Release() {
	r.Settle()
	r.account.refund(r)
	unpin(r.runs)
}

func (r *Region) firstPage() uint64 { return r.Start - r.Start%pageSize }

func (r *Region) lockedBytes() uint64 {
	if r.Purpose == ForGPU {
		return 0
	}
	return r.span
}
