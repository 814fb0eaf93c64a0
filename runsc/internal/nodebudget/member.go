package nodebudget

import (
	"fmt"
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
	dir             int
	name            string
	limit           uint64
	own, generation *record

	mu sync.Mutex
	// loaded is the generation that capacity and others are of.
	loaded   uint64   // guarded by mu
	capacity uint64   // guarded by mu
	others   []*other // guarded by mu
}

type other struct {
	Entry
	// record is nil if it cannot be read.
	record    *record
	seenAlive time.Time
}

// pinned counts a record that cannot be read as its cap.
func (o *other) pinned() (granted, wanted uint64) {
	if o.record == nil {
		return o.Cap, o.Cap
	}
	// A grant is published before the wish for it is withdrawn.
	wanted = o.record.wanted.Load()
	granted = o.record.pinned.Load()
	return min(granted, o.Cap), min(max(granted, wanted), o.Cap)
}

// Join takes the files of Registry.Add. The caller keeps dir and the lock open, and
// closes writable before any untrusted code runs: it could fill the file system.
func Join(dir, writable int, name string, limit uint64) (*Member, error) {
	m := &Member{dir: dir, name: name, limit: limit}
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

// followLocked reads the index again, if it has changed.
func (m *Member) followLocked() error {
	generation := m.generation.pinned.Load()
	if generation == m.loaded {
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
	m.others, m.loaded = nil, generation
	for _, e := range i.Sandboxes {
		if e.Record == m.name {
			m.capacity = e.Cap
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
		if isAlive(m.dir, o.Record) {
			o.seenAlive = time.Now()
			return false
		}
		o.record.unmap()
		return true
	})
}

func holdsPins(o *other) bool {
	_, wanted := o.pinned()
	return wanted > 0
}

func (m *Member) sumLocked() (granted, wanted uint64) {
	for _, o := range m.others {
		g, w := o.pinned()
		granted, wanted = granted+g, wanted+w
	}
	return granted, wanted
}

// Grow implements pin.Node.Grow. Calls to it and to Publish take turns.
func (m *Member) Grow(total uint64) error {
	if m == nil {
		return nil
	}
	for try := 1; ; try++ {
		m.own.wanted.Store(total)
		contested, err := m.decide(total)
		if err == nil {
			return nil
		}
		m.own.wanted.Store(0)
		if !contested || try == tries {
			return refusal.New(refusal.Node, "%v", err)
		}
		time.Sleep(rand.N(backoff))
	}
}

// decide reports whether only the wishes of others are in the way.
func (m *Member) decide(total uint64) (contested bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.followLocked(); err != nil {
		return false, err
	}
	if total > m.capacity {
		return false, fmt.Errorf("the sandbox would pin %v, and the node knows of a budget of %v; "+
			"if its memory limit was raised from outside, `runsc rdma stats` tells the node", pin.Size(total), pin.Size(m.capacity))
	}
	if _, wanted := m.sumLocked(); wanted+total <= m.limit {
		return false, nil
	}
	m.buryLocked(holdsPins)
	granted, wanted := m.sumLocked()
	if wanted+total <= m.limit {
		return false, nil
	}
	own := m.own.pinned.Load()
	return granted+total <= m.limit, fmt.Errorf("needs %v, and %v of the node's pin budget of %v is in use",
		pin.Size(total-own), pin.Size(granted+own), pin.Size(m.limit))
}

// Publish implements pin.Node.Publish.
func (m *Member) Publish(total, cache uint64) {
	if m != nil {
		m.own.pinned.Store(total)
		m.own.wanted.Store(0)
		m.own.cache.Store(cache)
	}
}

// Reserve implements pin.Node.Reserve.
func (m *Member) Reserve(bytes uint64) {
	if m != nil {
		m.own.reserved.Store(bytes)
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
	if neighbours = m.neighboursLocked(); neighbours == nil {
		return nil
	}
	m.buryLocked(func(o *other) bool { return o.takesRoom() && time.Since(o.seenAlive) > trust })
	return m.neighboursLocked()
}

func (o *other) takesRoom() bool {
	return o.record != nil && o.record.reserved.Load()|o.record.cache.Load() != 0
}

func (m *Member) neighboursLocked() (neighbours []memcg.Neighbour) {
	for _, o := range m.others {
		if o.takesRoom() {
			reserved := min(o.record.reserved.Load(), o.Cap)
			neighbours = append(neighbours, memcg.Neighbour{Cgroups: o.Cgroups, Reserved: reserved, PinnedCache: min(o.record.cache.Load(), o.Cap-reserved)})
		}
	}
	return neighbours
}

// Pinned returns what all sandboxes have pinned together.
func (m *Member) Pinned() uint64 {
	if m == nil {
		return 0
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	_ = m.followLocked()
	m.buryLocked(holdsPins)
	granted, _ := m.sumLocked()
	return granted + m.own.pinned.Load()
}
