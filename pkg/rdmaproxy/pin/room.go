package pin

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

const (
	// roomMargin is left to the Sentry. Resident memory may dip into it, down to
	// lastMargin, for an overhead of at most smallOverhead.
	roomMargin    = 16 << 20
	lastMargin    = 4 << 20
	smallOverhead = 64 << 10
	// Page tables and the host's lists take about this fraction of a region.
	overheadDivisor = 128

	// Limits are read again after this much time, or this many bytes asked for.
	limitsMaxAge   = 100 * time.Millisecond
	limitsMaxBytes = 4 << 20

	// A wait looks again after firstPoll, and then less often.
	firstPoll, slowestPoll = 2 * time.Millisecond, 100 * time.Millisecond
	// releasePatience bounds a wait for freed pages, which may never stop coming.
	releasePatience = 500 * time.Millisecond
	// writebackPatience allows for the 30 seconds after which Linux starts to write a page.
	writebackPatience = 45 * time.Second
	// claimPatience bounds a wait for another claim that is stuck in the host.
	claimPatience = time.Minute
)

// claim is room for memory that is about to be committed.
type claim struct {
	runs []Run
	// copies is memory that no run names yet.
	copies, overhead uint64
	// renews says that it replaces an admitted claim, which had the same overhead.
	renews    bool
	admitted  bool   // guarded by room.mu
	announced uint64 // guarded by room.mu
}

// room admits each commit before it happens.
//
// Claims stand in order of arrival. One is admitted if it fits together with
// those ahead of it and those admitted, so none can be starved. Each stands in
// line before it measures, so of two claims at least one counts the other.
type room struct {
	gauge Gauge
	node  Node
	// cache is how much of the page cache is pinned.
	cache atomic.Uint64
	// unread is how much was asked for since the limits were read, at readAt.
	unread atomic.Uint64
	readAt atomic.Int64
	epoch  time.Time

	mu   sync.Mutex
	line []*claim // guarded by mu
	// most adds up what the line would cost if no page were resident or shared.
	most uint64 // guarded by mu
	// announced adds up what the claims have told other sandboxes.
	announced uint64 // guarded by mu
}

// follow keeps the limits fresh enough for a request of this size.
func (r *room) follow(bytes uint64) {
	if r.unread.Add(bytes) >= limitsMaxBytes || time.Since(r.epoch) > time.Duration(r.readAt.Load())+limitsMaxAge {
		r.refresh()
	}
}

func (r *room) refresh() {
	r.gauge.Refresh()
	r.unread.Store(0)
	r.readAt.Store(int64(time.Since(r.epoch)))
}

// join puts a claim in line. It takes the place of old, if that is still there.
// It returns the most that the line can cost.
func (r *room) join(c, old *claim) (worst uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.announceLocked(c, c.most())
	if i := slices.Index(r.line, old); i >= 0 {
		r.announceLocked(old, 0)
		r.most -= old.most()
		r.line[i], c.renews = c, old.admitted
	} else {
		r.line = append(r.line, c)
	}
	r.most += c.most()
	return r.most
}

// leave ends a claim, which may be nil or have left already.
func (r *room) leave(c *claim) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.Index(r.line, c); i >= 0 {
		r.line = slices.Delete(r.line, i, i+1)
		r.most -= c.most()
		r.announceLocked(c, 0)
	}
}

// admit returns once c has its room, in the place of old. After an error neither
// is in line. A caller that others may be waiting for is not patient.
func (l *Ledger) admit(c, old *claim, w Waiter, patient bool) (err error) {
	r := &l.room
	// Asking which pages are resident is slow, and matters only when room is short.
	worst := r.join(c, old) + roomMargin
	if r.node.Room(worst, r.cache.Load()).Bytes < worst {
		if err := l.awaitRoom(c, w, patient); err != nil {
			r.leave(c)
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	c.admitted = true
	return nil
}

func (l *Ledger) awaitRoom(c *claim, w Waiter, patient bool) error {
	r, start := &l.room, time.Now()
	for poll := firstPoll; ; poll = min(2*poll, slowestPoll) {
		var short *shortage
		if look := func() { short = r.examine(c) }; !patient {
			look()
		} else if err := l.Slow(w, look); err != nil {
			return err
		}
		switch waited := time.Since(start); {
		case short == nil:
			return nil
		case short.fitsAlone && patient && waited < claimPatience:
			// Two sandboxes must not wait for each other, nor look again in step.
			r.announce(c, 0)
			if err := pause(w, poll/2+rand.N(poll)); err != nil {
				return err
			}
		case short.releasing && waited < releasePatience, short.fitsSoon() && patient && waited < writebackPatience:
			// It may never fit, so it must not hold up others.
			r.leave(c)
			if err := pause(w, poll); err != nil {
				return err
			}
			r.join(c, nil)
		default:
			return short.refuse()
		}
	}
}

// shortage says why a claim does not fit now.
type shortage struct {
	need, held uint64
	left       Room
	// fitsAlone says that it would fit by itself.
	fitsAlone, releasing bool
}

func (s *shortage) fitsSoon() bool {
	return s.left.Soon > 0 && s.left.Bytes+s.left.Soon >= s.need+s.held
}

func (s *shortage) refuse() error {
	refused := refusal.New(refusal.Room, "needs %v of memory that is not in use yet, more than the memory limit leaves", Size(s.need))
	if s.left.Shared {
		refused = refusal.New(refusal.Room, "needs %v of memory that is not in use yet, more than the node has left", Size(s.need)).
			Advising("try later or on another node")
	}
	return refused.Using("%v is left below %s, of which %v is held back", Size(s.left.Bytes), s.left.Limit, Size(s.held))
}

// examine returns nil if c fits. It counts the pages that are absent at this
// moment, so a page that claims share or have touched by now counts once.
func (r *room) examine(c *claim) *shortage {
	r.refresh()
	releasing := r.gauge.Releasing()
	own := cost(c)
	r.announce(c, own)
	// Reading a file to copy it fills the page cache, which may pass for pinned. To
	// refuse now would leave the copies behind.
	if c.renews && own == c.overhead {
		return nil
	}
	if c.overhead <= smallOverhead && own == c.overhead {
		left := r.gauge.Room(c.overhead+lastMargin, r.cache.Load())
		if left.Bytes >= c.overhead+lastMargin {
			return nil
		}
		return &shortage{need: c.overhead, left: left, held: lastMargin, releasing: releasing}
	}

	// A page that another request touches meanwhile is counted twice for admission, and
	// not at all for refusal.
	others := r.aheadOf(c)
	together := cost(append(others, c)...) + roomMargin
	if r.node.Room(together, r.cache.Load()).Bytes >= together {
		return nil
	}
	left := r.gauge.Room(together, r.cache.Load())
	need, lent := cost(c), uint64(0)
	for _, other := range others {
		if r.isAdmitted(other) {
			lent += other.overhead
		}
	}
	short := &shortage{need: need, left: left, held: roomMargin, releasing: releasing}
	if short.fitsAlone = left.Bytes+lent >= need+roomMargin; short.fitsAlone {
		short.held = together - min(together, need)
	}
	return short
}

func (r *room) isAdmitted(c *claim) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return c.admitted
}

func (r *room) aheadOf(c *claim) (others []*claim) {
	r.mu.Lock()
	defer r.mu.Unlock()
	ahead := true
	for _, other := range r.line {
		if other == c {
			ahead = false
		} else if ahead || other.admitted {
			others = append(others, other)
		}
	}
	return others
}

// cost returns what claims have yet to commit, counting each page once. Their
// runs may have been unpinned since, which at worst makes a page look absent.
func cost(claims ...*claim) (bytes uint64) {
	byStore := make(map[Store][]Run)
	for _, c := range claims {
		bytes += c.copies + c.overhead
		for _, run := range c.runs {
			byStore[run.Store] = append(byStore[run.Store], run.held())
		}
	}
	for _, runs := range byStore {
		slices.SortFunc(runs, func(a, b Run) int { return cmp.Compare(a.Offset, b.Offset) })
		var counted uint64
		for _, run := range runs {
			if end := run.Offset + run.Length; end > counted {
				seen := max(counted, run.Offset) - run.Offset
				run.Offset, run.Addr, run.Length, run.HugePage = run.Offset+seen, run.Addr+uintptr(seen), run.Length-seen, 0
				bytes, counted = bytes+run.Absent(), end
			}
		}
	}
	return bytes
}

// AdmitCopy sets room aside for memory that the caller is about to copy, until it
// calls done. It does not wait for registrations, so the caller may hold locks.
func (l *Ledger) AdmitCopy(bytes uint64) (done func(), err error) {
	l.room.follow(bytes)
	c := &claim{copies: bytes}
	if err := l.admit(c, nil, plainWaiter{}, false); err != nil {
		return nil, err
	}
	return func() { l.room.leave(c) }, nil
}
