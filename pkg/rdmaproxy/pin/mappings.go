package pin

import (
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

// take counts host mappings that may last. It does not wait.
func (m *mirrors) take(n int) error {
	fits := func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		// Brief mirrors may fill their larger share, and must not starve a queue.
		if m.mappings-m.brief+n > m.maxMappings || m.mappings+n > m.maxBrief+(m.maxBrief-m.maxMappings)/4 {
			return false
		}
		m.mappings += n
		return true
	}
	if fits() {
		return nil
	}
	if m.dropIdle(); fits() {
		return nil
	}
	return m.refuse(n, m.maxMappings)
}

// await counts the mappings of a brief mirror. If only other brief mirrors are in
// the way, as when each of several cards registers one scattered segment, it
// waits its turn.
func (m *mirrors) await(n int, w Waiter) error {
	if taken, _ := m.tryBrief(n, false); taken {
		return nil
	}
	if n > m.maxBrief {
		return m.refuse(n, m.maxBrief)
	}
	if err := m.turn.take(w); err != nil {
		return err
	}
	defer m.turn.give()
	defer m.setAwaited(0)
	m.setAwaited(n)
	for poll := firstPoll; ; poll = min(2*poll, slowestPoll) {
		m.dropIdle()
		switch taken, hopeful := m.tryBrief(n, true); {
		case taken:
			return nil
		case !hopeful:
			return m.refuse(n, m.maxBrief)
		}
		if err := pause(w, poll); err != nil {
			return err
		}
	}
}

func (m *mirrors) setAwaited(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.awaited = n
}

// tryBrief leaves the first in line its share, unless the caller is that one.
func (m *mirrors) tryBrief(n int, first bool) (taken, hopeful bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	spoken := m.mappings
	if !first {
		spoken += m.awaited
	}
	if spoken+n > m.maxBrief {
		return false, m.brief > 0 || len(m.idle)+len(m.slots) > 0
	}
	m.mappings, m.brief = m.mappings+n, m.brief+n
	return true, true
}

func (m *mirrors) endBrief(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.brief -= n
}

func (m *mirrors) give(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.mappings -= n
}

func (m *mirrors) refuse(n, limit int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return refusal.New(refusal.Scatter, "needs %d of the %d host mappings that vm.max_map_count allows", n, limit).Using("%d are in use", m.mappings)
}

// TakeMapping counts one host mapping that is not a mirror against the same limit.
func (l *Ledger) TakeMapping() error { return l.mirrors.take(1) }

// GiveMapping undoes TakeMapping.
func (l *Ledger) GiveMapping() { l.mirrors.give(1) }
