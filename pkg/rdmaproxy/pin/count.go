package pin

import (
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

const (
	// The host keeps a table entry for each page of each registration, outside
	// any cgroup. This bounds those tables at about an eighth of the budget.
	maxOverlap = 64
	// maxRuns bounds the Sentry's own bookkeeping, and so does memoryPerRun in a
	// small sandbox.
	maxRuns      = 1 << 21
	memoryPerRun = 1 << 10
	// maxFiles bounds the Sentry's fds that pins keep open.
	maxFiles = 1024
)

// open charges a region to its process, before anything is pinned. It returns
// the container's budget.
func (a *Account) open(r *Region, src Source, memlock uint64) (uint64, error) {
	l, space := a.ledger, src.AddressSpace()
	pid, command := src.Process()
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.processes[space]
	if p == nil {
		p = &process{space: space, pid: pid, command: command}
	}
	if locked := r.lockedBytes(); locked > 0 && p.locked+locked > memlock {
		return 0, refusal.New(refusal.Memlock, "needs %v, and %v of the process's RLIMIT_MEMLOCK of %v is in use", Size(locked), Size(p.locked), Size(memlock))
	}
	l.processes[space] = p
	p.locked += r.lockedBytes()
	p.regions++
	r.process = p
	return a.budgetLocked(), nil
}

// underLock runs a test of the budget. Before it accepts a refusal, it looks for a
// limit that has been raised.
func (l *Ledger) underLock(test func() error) error {
	locked := func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		return test()
	}
	if locked() == nil {
		return nil
	}
	l.room.refresh()
	return locked()
}

// checkGrowth tests that the budgets have so much left.
func (a *Account) checkGrowth(bytes uint64) error {
	return a.ledger.underLock(func() error {
		defer a.ledger.publishLocked()
		return a.mayGrowLocked(a.usedLocked(), [2]uint64{bytes, bytes})
	})
}

// check tests that a region could be charged, with unnamed bytes more.
func (a *Account) check(r *Region, unnamed uint64) error {
	return a.ledger.underLock(func() error {
		defer a.ledger.publishLocked()
		_, err := a.enterLocked(r, unnamed)
		if err == nil {
			a.countLocked(r, -1)
		}
		return err
	})
}

// charge enters a region whose pages are all known.
func (a *Account) charge(r *Region) error {
	return a.ledger.underLock(func() error {
		defer a.ledger.publishLocked()
		growth, err := a.enterLocked(r, 0)
		if err != nil {
			return err
		}
		r.unsettled = growth
		for i, t := range a.tallies() {
			t.unsettled += growth[i]
		}
		r.charged, r.older = true, a.newest
		if r.older != nil {
			r.older.newer = r
		}
		a.newest = r
		return nil
	})
}

// enterLocked counts a region, if all limits allow it with unnamed bytes more. It
// returns what both add to each tally.
func (a *Account) enterLocked(r *Region, unnamed uint64) (growth [2]uint64, err error) {
	l, before := a.ledger, a.usedLocked()
	a.countLocked(r, 1)
	growth = [2]uint64{l.tally.used() - before[0] + unnamed, a.tally.used() - before[1] + unnamed}
	if err = a.mayGrowLocked(before, growth); err == nil {
		err = l.checkBookkeepingLocked(r)
	}
	if err != nil {
		a.countLocked(r, -1)
	}
	return growth, err
}

// checkBookkeepingLocked tests the limits other than budgets, once r is counted.
func (l *Ledger) checkBookkeepingLocked(r *Region) error {
	registered, budget := l.tally.allRegistered(), l.budgetLocked()
	switch allowedRuns := int(l.affordableLocked(maxRuns, memoryPerRun)); {
	case l.runs > allowedRuns:
		return refusal.New(refusal.Scatter, "the range lies in %d pieces, and the sandbox may pin %d", len(r.runs), allowedRuns).Using("%d are in use", l.runs-len(r.runs))
	case len(l.files) > maxFiles:
		return refusal.New(refusal.Scatter, "pinned memory would lie in more than %d host files", maxFiles)
	case registered/maxOverlap > budget:
		return refusal.New(refusal.Overlap, "needs %v of the allowance of %v for registering pages again", Size(r.span), Size(budget*maxOverlap)).
			Using("%v is in use", Size(registered-r.span))
	}
	return nil
}

func (a *Account) usedLocked() [2]uint64 { return [2]uint64{a.ledger.tally.used(), a.tally.used()} }

// tallies returns the sandbox's and the container's.
func (a *Account) tallies() [2]*tally { return [2]*tally{&a.ledger.tally, &a.tally} }

func (a *Account) countLocked(r *Region, delta int32) {
	l := a.ledger
	for _, t := range a.tallies() {
		t.update(r.runs, r, delta)
		t.registered[r.Purpose] += uint64(int64(delta) * int64(r.span))
	}
	l.runs += int(delta) * len(r.runs)
	for _, run := range r.runs {
		if !run.Store.Kind().hostFile() {
			continue
		}
		if l.files[run.Store] += delta; l.files[run.Store] == 0 {
			delete(l.files, run.Store)
		}
	}
}

func (a *Account) settle(r *Region) {
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	r.settled = true
	a.ledger.countCacheLocked(r, 1)
	a.ledger.publishLocked()
	a.notePeakLocked(r)
}

func (l *Ledger) countCacheLocked(r *Region, delta int32) {
	for i, run := range r.runs {
		if run.Store.Kind().cache() {
			l.cache.update(r.runs[i:i+1], r, delta)
			l.room.cache.Store(l.cache.bytes)
		}
	}
}

// notePeakLocked is called once the host has pinned r, or r is gone.
func (a *Account) notePeakLocked(r *Region) {
	for i, t := range a.tallies() {
		t.unsettled -= r.unsettled[i]
		t.notePeak()
	}
	r.unsettled = [2]uint64{}
}

// refund undoes open, and charge if that succeeded.
func (a *Account) refund(r *Region) {
	l := a.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	r.process.locked -= r.lockedBytes()
	if r.process.regions--; r.process.regions == 0 {
		delete(l.processes, r.process.space)
	}
	if !r.charged {
		return
	}
	a.countLocked(r, -1)
	a.notePeakLocked(r)
	if r.settled {
		l.countCacheLocked(r, -1)
	}
	l.publishLocked()
	if r.older != nil {
		r.older.newer = r.newer
	}
	if r.newer != nil {
		r.newer.older = r.older
	} else {
		a.newest = r.older
	}
	r.charged, r.older, r.newer = false, nil, nil
}

func (t *tally) allRegistered() (bytes uint64) {
	for _, b := range t.registered {
		bytes += b
	}
	return bytes
}

func (t *tally) notePeak() { t.peak = max(t.peak, t.pinned()-min(t.pinned(), t.unsettled)) }
