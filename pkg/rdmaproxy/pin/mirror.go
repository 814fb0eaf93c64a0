package pin

import (
	"cmp"
	"slices"
	"sync"
)

const (
	defaultMaxMapCount = 65530
	// sentryMappings is how many mappings the Sentry is always left, at most.
	sentryMappings = 16384

	// A mirror of at least this size is worth keeping for its page tables.
	minCachedSize = 1 << 20
	// These bound the idle mirrors: by number, and by mappings and bytes in all.
	maxCachedMirrors  = 32
	maxCachedMappings = 4096
	maxCachedSize     = 16 << 30
)

// Mirror is a region's pages, side by side in the Sentry's address space. The
// host keeps what it has pinned through a mirror after that is closed.
type Mirror struct {
	pool  *mirrors
	alias *alias
	addr  uint64
	// brief is its part of mirrors.brief.
	brief int
}

// alias is a mapping of runs. It maps store offsets and not pages, so the host
// kernel keeps it true: it cannot go stale while it is idle.
type alias struct {
	runs     []Run
	writable bool
	addr     uintptr
	length   uint64
	// reservation is empty if the alias is the store's own mapping.
	reservation reservation
	reusable    bool
	// slot says that another ring of the same length may take over the reservation.
	slot bool
}

// mirrors rations the Sentry's host mappings, and keeps recent aliases, since
// filling an alias's page tables costs more than the rest of a registration.
type mirrors struct {
	// maxMappings is the limit for mappings that may last, and maxBrief that for a
	// mirror that ends with its registration's host call.
	maxMappings, maxBrief int
	alwaysWritable        bool
	// turn is held by the first in line for mappings.
	turn permits

	mu       sync.Mutex
	mappings int      // guarded by mu
	idle     []*alias // guarded by mu; oldest first
	// slots holds the guarded aliases that were closed last. Guarded by mu.
	slots []*alias
	// brief is the part of mappings that is about to come back. Guarded by mu.
	brief int
	// awaited is how many the first in line needs. Guarded by mu.
	awaited int
}

// SetMaxMapCount changes Config.MaxMapCount. It must come before any pin.
func (l *Ledger) SetMaxMapCount(count int) {
	count = cmp.Or(count, defaultMaxMapCount)
	l.mirrors.maxMappings, l.mirrors.maxBrief = count/2, max(count/2, count-sentryMappings)
}

// Mirror lays out a region for a host that pins exactly the region's length.
// It may wait for other such mirrors to be closed.
func (r *Region) Mirror() (Mirror, error) {
	l := r.account.ledger
	pool := &l.mirrors
	standing := len(r.runs) == 1 && r.Writable && r.runs[0].Addr != 0
	if standing && r.span < minCachedSize || len(r.runs) == 1 && r.runs[0].Store.Kind() == DriverFile {
		return r.placed(r.mirrorAt(r.runs[0].Addr, nil), nil)
	}
	v, brief := pool.takeIdle(r), 0
	filled := v != nil
	switch {
	case filled:
		brief = v.mappings()
	case standing:
		v = &alias{runs: r.runs, writable: true, addr: r.runs[0].Addr, length: r.span}
	default:
		brief = stitchedMappings(r.runs)
		err := pool.await(brief, r.waiter)
		if err != nil {
			return Mirror{}, err
		}
		if v, err = r.stitch(); err != nil {
			pool.endBrief(brief)
			return Mirror{}, err
		}
	}
	v.reusable = r.span >= minCachedSize && !slices.ContainsFunc(r.runs, func(run Run) bool { return run.Store.Kind() != Memory })
	m := r.mirrorAt(v.addr, v)
	m.brief = brief
	if r.span < minCachedSize {
		return r.placed(m, nil)
	}
	return r.placed(m, func() { v.prefault(filled, l.prefaulters) })
}

// placed puts a mirror's pages on their nodes, and calls prefault unless that is nil.
func (r *Region) placed(m Mirror, prefault func()) (Mirror, error) {
	var failure error
	work := prefault
	if parts := r.placements(); parts != nil {
		work = func() { failure = r.place(uintptr(m.addr-r.Start%pageSize), parts, prefault) }
	}
	if work == nil {
		return m, nil
	}
	err := r.account.ledger.Slow(r.waiter, work)
	if err = cmp.Or(err, failure); err != nil {
		m.Close()
		return Mirror{}, err
	}
	return m, nil
}

func (r *Region) mirrorAt(addr uintptr, v *alias) Mirror {
	return Mirror{pool: &r.account.ledger.mirrors, alias: v, addr: uint64(addr) + r.Start%pageSize}
}

// Addr returns the Sentry's address for the region's start.
func (m Mirror) Addr() uint64 { return m.addr }

// Close ends the mirror. The zero Mirror may be closed too.
func (m Mirror) Close() {
	switch {
	case m.alias == nil:
	case m.alias.slot:
		m.pool.putSlot(m.alias)
	case m.alias.reusable:
		m.pool.putIdle(m.alias)
	default:
		m.pool.discard(m.alias)
	}
	if m.brief != 0 {
		m.pool.endBrief(m.brief)
	}
}

// stitch uses the mappings that the caller has taken, or gives them back.
func (r *Region) stitch() (*alias, error) {
	l, v := r.account.ledger, &alias{runs: r.runs, writable: r.Writable, length: r.span}
	var failure error
	err := l.Slow(r.waiter, func() {
		v.reservation, v.addr, failure = mapRuns(r.runs, r.span, r.Writable, l.mirrors.alwaysWritable)
	})
	if err = cmp.Or(err, failure); err != nil {
		l.mirrors.give(stitchedMappings(r.runs))
		return nil, err
	}
	return v, nil
}

// stitchedMappings includes what is left of the reservation on either side.
func stitchedMappings(runs []Run) int { return len(runs) + 2 }

func (v *alias) mappings() int {
	if v.reservation.length == 0 {
		return 0
	}
	return stitchedMappings(v.runs)
}

func (m *mirrors) discard(aliases ...*alias) {
	for _, v := range aliases {
		if n := v.mappings(); n > 0 {
			v.reservation.unmap()
			m.give(n)
		}
	}
}

func (m *mirrors) takeIdle(r *Region) *alias {
	if r.span < minCachedSize {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, v := range slices.Backward(m.idle) {
		if v.writable == r.Writable && slices.Equal(v.runs, r.runs) {
			m.idle = slices.Delete(m.idle, i, i+1)
			m.brief += v.mappings()
			return v
		}
	}
	return nil
}

func (m *mirrors) putIdle(v *alias) {
	if v.mappings() > maxCachedMappings || v.length > maxCachedSize {
		m.discard(v)
		return
	}
	m.mu.Lock()
	m.idle = append(m.idle, v)
	keepFrom, mappings, size := len(m.idle), 0, uint64(0)
	for i, v := range slices.Backward(m.idle) {
		mappings, size = mappings+v.mappings(), size+v.length
		if mappings > maxCachedMappings || size > maxCachedSize || len(m.idle)-i > maxCachedMirrors {
			break
		}
		keepFrom = i
	}
	evicted := slices.Clone(m.idle[:keepFrom])
	m.idle = slices.Delete(m.idle, 0, keepFrom)
	m.mu.Unlock()
	m.discard(evicted...)
}

func (m *mirrors) dropIdle() {
	m.mu.Lock()
	idle := append(m.idle, m.slots...)
	m.idle, m.slots = nil, nil
	m.mu.Unlock()
	m.discard(idle...)
}

// Trim unmaps the mirrors that are kept for reuse.
func (l *Ledger) Trim() { l.mirrors.dropIdle() }
