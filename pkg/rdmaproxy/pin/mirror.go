package pin

import (
	"fmt"
	"slices"
	"sync"
)

const (
	defaultMaxMapCount = 65530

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
	pool *mirrors
	view *view
	addr uint64
}

// view is a mapping of runs. It maps store offsets and not pages, so the host
// kernel keeps it true: it cannot go stale while it is idle.
type view struct {
	runs     []Run
	writable bool
	addr     uintptr
	length   uint64
	// reservation is empty if the view is the store's own mapping.
	reservation reservation
	reusable    bool
}

// mirrors rations the Sentry's host mappings, and keeps recent views, since
// filling a view's page tables costs more than the rest of a registration.
type mirrors struct {
	maxMappings    int
	alwaysWritable bool

	mu       sync.Mutex
	mappings int     // guarded by mu
	idle     []*view // guarded by mu; oldest first
}

func (m *mirrors) init(maxMapCount int) {
	if maxMapCount == 0 {
		maxMapCount = defaultMaxMapCount
	}
	m.maxMappings = maxMapCount / 2
}

// Mirror lays out a region for a host that pins exactly the region's length.
func (r *Region) Mirror() (Mirror, error) {
	pool := &r.account.ledger.mirrors
	standing := len(r.runs) == 1 && r.Writable
	if standing && r.span < minCachedSize {
		return r.mirrorAt(r.runs[0].Addr, nil), nil
	}
	v := pool.takeIdle(r)
	filled := v != nil
	switch {
	case filled:
	case standing:
		v = &view{runs: r.runs, writable: true, addr: r.runs[0].Addr, length: r.span}
	default:
		var err error
		if v, err = pool.stitch(r); err != nil {
			return Mirror{}, err
		}
	}
	v.reusable = r.span >= minCachedSize && !slices.ContainsFunc(r.runs, func(run Run) bool { return !run.Store.Anonymous() })
	v.prefault(filled)
	return r.mirrorAt(v.addr, v), nil
}

// GuardedMirror lays out a region for a host that works out the length itself.
// No other open mirror has its address, and the page after it faults.
func (r *Region) GuardedMirror() (Mirror, error) {
	v, err := r.account.ledger.mirrors.stitch(r)
	if err != nil {
		return Mirror{}, err
	}
	return r.mirrorAt(v.addr, v), nil
}

func (r *Region) mirrorAt(addr uintptr, v *view) Mirror {
	return Mirror{pool: &r.account.ledger.mirrors, view: v, addr: uint64(addr) + r.Start%pageSize}
}

// Addr returns the Sentry's address for the region's start.
func (m Mirror) Addr() uint64 { return m.addr }

// Close ends the mirror. The zero Mirror may be closed too.
func (m Mirror) Close() {
	switch {
	case m.view == nil:
	case m.view.reusable:
		m.pool.putIdle(m.view)
	default:
		m.pool.discard(m.view)
	}
}

func (m *mirrors) stitch(r *Region) (*view, error) {
	v := &view{runs: r.runs, writable: r.Writable, length: r.span}
	if err := m.take(stitchedMappings(r.runs)); err != nil {
		return nil, err
	}
	var err error
	if v.reservation, v.addr, err = mapRuns(r.runs, r.span, r.Writable || m.alwaysWritable); err != nil {
		m.give(stitchedMappings(r.runs))
		return nil, err
	}
	return v, nil
}

// stitchedMappings includes what is left of the reservation on either side.
func stitchedMappings(runs []Run) int { return len(runs) + 2 }

func (v *view) mappings() int {
	if v.reservation.length == 0 {
		return 0
	}
	return stitchedMappings(v.runs)
}

func (m *mirrors) discard(views ...*view) {
	for _, v := range views {
		if n := v.mappings(); n > 0 {
			v.reservation.unmap()
			m.give(n)
		}
	}
}

func (m *mirrors) take(n int) error {
	inUse, ok := m.tryTake(n)
	if !ok {
		m.dropIdle()
		inUse, ok = m.tryTake(n)
	}
	if !ok {
		return &LimitError{ReasonScatter, fmt.Sprintf(
			"needs %d host mappings, and %d of %d (half of vm.max_map_count) are in use", n, inUse, m.maxMappings)}
	}
	return nil
}

func (m *mirrors) tryTake(n int) (inUse int, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.mappings+n > m.maxMappings {
		return m.mappings, false
	}
	m.mappings += n
	return m.mappings, true
}

func (m *mirrors) give(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.mappings -= n
}

func (m *mirrors) takeIdle(r *Region) *view {
	if r.span < minCachedSize {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, v := range slices.Backward(m.idle) {
		if v.writable == r.Writable && slices.Equal(v.runs, r.runs) {
			m.idle = slices.Delete(m.idle, i, i+1)
			return v
		}
	}
	return nil
}

func (m *mirrors) putIdle(v *view) {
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
	idle := m.idle
	m.idle = nil
	m.mu.Unlock()
	m.discard(idle...)
}

// Trim unmaps the mirrors that are kept for reuse.
func (l *Ledger) Trim() { l.mirrors.dropIdle() }

// TakeMapping counts one host mapping that is not a mirror against the same limit.
func (l *Ledger) TakeMapping() error { return l.mirrors.take(1) }

// GiveMapping undoes TakeMapping.
func (l *Ledger) GiveMapping() { l.mirrors.give(1) }
