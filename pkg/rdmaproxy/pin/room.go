package pin

import (
	"fmt"
	"sync/atomic"
	"time"
)

const (
	// roomMargin is left to the Sentry, and covers one step of unchecked copying.
	roomMargin = stepSize
	// Page tables and the host's lists take about this fraction of a region.
	overheadDivisor = 128

	// A refusal that only other registrations' reservations cause waits for them.
	rivalPatience = 5 * time.Second
	rivalPoll     = 5 * time.Millisecond
)

// room keeps registrations from touching more memory than the sandbox has left.
type room struct {
	measure func(need uint64) uint64
	// pending is set aside for pages that are about to be touched.
	pending atomic.Uint64
}

// reserveFor sets room aside for the host's pinning runs, and returns how much.
func (r *room) reserveFor(runs []Run, span uint64) (uint64, error) {
	if r.measure == nil {
		return 0, nil
	}
	overhead := span / overheadDivisor
	// Asking which pages are resident is slow, and matters only when room is short.
	worst := overhead
	for _, run := range runs {
		worst += run.held().Length
	}
	if _, _, ok := r.try(worst); ok {
		return worst, nil
	}
	need := overhead
	for _, run := range runs {
		need += untouched(run)
	}
	if err := r.reserve(need); err != nil {
		return 0, err
	}
	return need, nil
}

func (r *room) reserve(need uint64) error {
	if r.measure == nil {
		return nil
	}
	for waited := time.Duration(0); ; waited += rivalPoll {
		left, rivals, ok := r.try(need)
		if ok {
			return nil
		}
		if left < need+roomMargin || waited >= rivalPatience {
			return &LimitError{ReasonRoom, fmt.Sprintf(
				"needs %v of memory that is not in use yet; %v is left below the sandbox's memory limit, of which %v is held back",
				Size(need), Size(left), Size(rivals+roomMargin))}
		}
		time.Sleep(rivalPoll)
	}
}

func (r *room) try(need uint64) (left, rivals uint64, ok bool) {
	// Reserving before measuring means that of two rivals, one sees the other.
	pending := r.pending.Add(need)
	left = r.measure(pending + roomMargin)
	if ok = left >= pending+roomMargin; !ok {
		r.release(need)
	}
	return left, pending - need, ok
}

func (r *room) release(bytes uint64) {
	if r.measure != nil {
		r.pending.Add(-bytes)
	}
}

// untouched returns how much room pinning a run takes.
func untouched(run Run) uint64 {
	held := run.held()
	if !run.Store.Anonymous() {
		// Cached or not, a file's pages count as room until they are pinned.
		return held.Length
	}
	return absentBytes(held.Addr, held.Length)
}
