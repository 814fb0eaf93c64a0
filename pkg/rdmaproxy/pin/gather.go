package pin

import (
	"slices"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

// stepSize bounds how long Source.Pin holds the address space's lock, which a
// doorbell needs too. A copy may reach as far as a huge page, which has 512 MiB where
// a page has 64 KiB, and each step that it served would count all of it.
var stepSize = max(16<<20, hugePageSize)

// gather pins the region's pages, and has them admitted. Nothing is committed
// before all of the region is known to fit: a first walk names the pages that
// exist and adds up the copies, and only a second walk makes those.
func (r *Region) gather(src Source, budget uint64) error {
	// A third walk is needed only if the address space changes meanwhile, or a file
	// has to be read before it can be copied.
	var allowance, refusedCopies uint64
	var refused error
	for {
		runs, missing, err := r.walk(src, allowance, budget)
		unpin(r.runs)
		if r.runs = runs; err != nil {
			return err
		}
		if refused != nil && missing.Commits >= refusedCopies {
			return refused
		}
		err = r.admit(missing)
		switch {
		case missing.Covers == 0, err != nil && refusal.From(err) == nil:
			return err
		case err != nil:
			// Another thread may have made the very same copies by now.
			allowance, refused, refusedCopies = 0, err, missing.Commits
		default:
			allowance, refused = missing.Commits, nil
		}
	}
}

// admit tests the budget, and waits for room, for the runs so far and the copies to come.
func (r *Region) admit(missing Copy) error {
	if err := r.account.check(r, missing.Holds); err != nil {
		return err
	}
	old := r.claim
	r.claim = &claim{runs: r.runs, copies: missing.Commits, overhead: r.span / overheadDivisor}
	return r.account.ledger.admit(r.claim, old, r.waiter, !r.Impatient)
}

// walk pins what it can while committing at most allowance. It returns the sum of
// the copies that it left out.
func (r *Region) walk(src Source, allowance, budget uint64) (runs []Run, missing Copy, err error) {
	var skipped uint64
	allow := func(c Copy) bool {
		if c.Commits <= allowance {
			allowance -= c.Commits
			return true
		}
		skipped = c.Covers
		missing = Copy{missing.Covers + c.Covers, missing.Commits + c.Commits, missing.Holds + c.Holds}
		return false
	}
	first := r.firstPage()
	for at, end := first, first+r.span; at < end; {
		if at-first > budget {
			// The rest cannot fit, and might take very long to walk.
			if err := r.account.checkGrowth(r.span); err != nil {
				return runs, missing, err
			}
		}
		known, length := len(runs), min(stepSize-at%stepSize, end-at)
		skipped = 0
		if runs, err = src.Pin(runs, at, length, r.Writable, allow); err != nil {
			return runs, missing, err
		}
		if skipped != 0 {
			length = skipped
			for _, run := range runs[known:] {
				length += run.Length
			}
		}
		if runs = coalesce(runs, known); len(runs) > maxRuns {
			return runs, missing, refusal.New(refusal.Scatter, "the range lies in more than %d pieces", maxRuns)
		}
		at += length
	}
	if cap(runs) > 2*len(runs) {
		runs = slices.Clone(runs)
	}
	return runs, missing, nil
}
