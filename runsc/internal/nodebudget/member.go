package nodebudget

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/memcg"
)

const (
	// Two that ask at once for the last of the budget both step back, and try again
	// after a random part of backoff.
	tries   = 8
	backoff = 500 * time.Microsecond

	// trust is how long a neighbour that was alive is taken to be, unless the budget
	// is short.
	trust = 100 * time.Millisecond
)

// Member is a Sentry's place in the directory. It is safe for concurrent use. A nil
// one has the host to itself.
type Member struct {
	name            string
	limit           uint64
	own, generation *record

	mu sync.Mutex
	// dir and lock are -1 after Close. Guarded by mu.
	dir, lock int
	// whole says that the index has all sandboxes. Guarded by mu.
	whole bool
	// loaded is the generation that capacity and others are of.
	loaded   uint64   // guarded by mu
	capacity uint64   // guarded by mu
	others   []*other // guarded by mu
}

// Join takes the files of Registry.Add. If it succeeds it owns dir and lock. The caller closes
// writable at once, since that could fill the file system.
func Join(dir, lock, writable int, name string, limit uint64) (*Member, error) {
	m := &Member{dir: dir, lock: lock, name: name, limit: limit}
	var err error
	if m.own, err = mapRecord(writable, unix.PROT_READ|unix.PROT_WRITE); err == nil {
		m.generation, err = openRecord(dir, generationName)
	}
	if err == nil {
		err = m.followLocked()
	}
	if err != nil {
		m.own.unmap()
		m.generation.unmap()
		return nil, err
	}
	return m, nil
}

// Close gives up the member's place, once another has taken over. Its records stay mapped.
func (m *Member) Close() {
	if m != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		_, _ = unix.Close(m.dir), unix.Close(m.lock)
		m.dir, m.lock = -1, -1
	}
}

// followLocked reads the index again, if it has changed.
func (m *Member) followLocked() error {
	var generation uint64
	if touch(func() { generation = m.generation.pinned.Load() }) && generation == m.loaded && m.whole {
		return nil
	}
	i, err := readIndex(m.dir)
	if err != nil {
		return err
	}
	mapped := make(map[string]*record)
	for _, o := range m.others {
		mapped[o.Record] = o.record
	}
	m.others, m.loaded, m.whole = nil, generation, false
	for _, e := range i.Sandboxes {
		if e.Record == m.name {
			m.capacity, m.whole = e.Cap, !i.Partial
			continue
		}
		o := &other{Entry: e, record: mapped[e.Record]}
		delete(mapped, e.Record)
		if o.record == nil {
			o.record, _ = openRecord(m.dir, e.Record)
		}
		m.others = append(m.others, o)
	}
	for _, gone := range mapped {
		gone.unmap()
	}
	return nil
}

// buryLocked forgets those that have ended, among the ones that matter.
func (m *Member) buryLocked(matters func(*other) bool) {
	m.others = slices.DeleteFunc(m.others, func(o *other) bool {
		if !matters(o) {
			return false
		}
		// runsc removes a record only after its entry, so one that is missing may still count.
		if alive, missing := lifeOf(m.dir, o.Record); alive || missing {
			o.seenAlive = time.Now()
			return false
		}
		o.record.unmap()
		return true
	})
}

func holdsPins(o *other) bool { return o.wanted > 0 }

func (m *Member) sumLocked() (granted, wanted uint64) {
	for _, o := range m.others {
		granted, wanted = granted+o.granted, wanted+o.wanted
	}
	return granted, wanted
}

// Grow implements pin.Node.Grow. Calls to it and to Publish take turns.
func (m *Member) Grow(total uint64) error {
	if m == nil {
		return nil
	}
	for try := 1; ; try++ {
		var granted uint64
		if !touch(func() { m.own.wanted.Store(total); granted = m.own.pinned.Load() }) {
			return refuseDamaged(ErrDamaged)
		}
		contested, err := m.decide(granted, total)
		if err == nil {
			return nil
		}
		touch(func() { m.own.wanted.Store(0) })
		if !contested || try == tries {
			return err
		}
		time.Sleep(rand.N(backoff))
	}
}

func refuseDamaged(cause error) error {
	return refusal.New(refusal.Node, "%v; `runsc rdma repair` mends it", cause).Advising("ask the operator to run that")
}

// decide reports whether only the wishes of others are in the way.
func (m *Member) decide(own, total uint64) (contested bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.followLocked(); err != nil || !m.whole {
		return false, refuseDamaged(cmp.Or(err, ErrDamaged))
	}
	needs := pin.Size(total - min(own, total))
	if total > m.capacity && m.capacity < m.limit {
		return false, refusal.New(refusal.Node, "needs %v, and the node grants the sandbox %v in all", needs, pin.Size(m.capacity))
	}
	readAll(m.others)
	if _, wanted := m.sumLocked(); wanted+total <= m.limit {
		return false, nil
	}
	m.buryLocked(holdsPins)
	readAll(m.others)
	granted, wanted := m.sumLocked()
	switch {
	case wanted+total <= m.limit:
		return false, nil
	case slices.ContainsFunc(m.others, func(o *other) bool { return o.unreadable }):
		return false, refuseDamaged(ErrDamaged)
	}
	refused := refusal.New(refusal.Node, "needs %v of the node's pin budget of %v", needs, pin.Size(m.limit)).Using("%v is in use", pin.Size(granted+own))
	if total > m.limit {
		refused = refused.Advising("pin less, or ask the operator to raise --rdmaproxy-node-pin-limit")
	}
	return granted+total <= m.limit, refused
}

// Publish implements pin.Node.Publish.
func (m *Member) Publish(total, cache uint64) {
	if m != nil {
		touch(func() {
			m.own.pinned.Store(total)
			m.own.wanted.Store(0)
			m.own.cache.Store(cache)
		})
	}
}

// Reserve implements pin.Node.Reserve.
func (m *Member) Reserve(bytes uint64) {
	if m != nil {
		touch(func() { m.own.reserved.Store(bytes) })
	}
}

// Neighbours returns the other sandboxes that take room which no cgroup shows.
func (m *Member) Neighbours() (neighbours []memcg.Neighbour) {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	// Grow reports a failure.
	_ = m.followLocked()
	readAll(m.others)
	if !slices.ContainsFunc(m.others, takesRoom) {
		return nil
	}
	m.buryLocked(func(o *other) bool { return takesRoom(o) && time.Since(o.seenAlive) > trust })
	for _, o := range m.others {
		if takesRoom(o) {
			neighbours = append(neighbours, memcg.Neighbour{Cgroups: o.Cgroups, Reserved: o.reserved, PinnedCache: o.cache})
		}
	}
	return neighbours
}

func takesRoom(o *other) bool { return o.reserved|o.cache != 0 }

// Pinned returns what all sandboxes have pinned together.
func (m *Member) Pinned() uint64 {
	if m == nil {
		return 0
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	_ = m.followLocked()
	readAll(m.others)
	m.buryLocked(holdsPins)
	granted, _ := m.sumLocked()
	touch(func() { granted += m.own.pinned.Load() })
	return granted
}
