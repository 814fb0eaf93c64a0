package pin

import "time"

// Usage is the state of a sandbox's or a container's budget, in bytes.
type Usage struct {
	// Pinned counts distinct pages and what a GPU's driver has allocated, and Peak is its highest value so far.
	Pinned, Peak uint64
	Limit        uint64
	// QueueMemory is what host drivers have allocated for rings. Limit bounds it and Pinned together.
	QueueMemory uint64
	// Regions, Queues and GPU add up the ranges that are pinned for each purpose,
	// so pages that several of them share count several times.
	Regions, Queues, GPU uint64
}

func (t *tally) usage(limit uint64) Usage {
	return Usage{
		Pinned: t.pinned(), Peak: max(t.peak, t.pinned()), Limit: limit, QueueMemory: t.allocated[ForQueue],
		Regions: t.registered[ForRegion], Queues: t.registered[ForQueue], GPU: t.registered[ForGPU] + t.allocated[ForGPU],
	}
}

// Usage returns the sandbox's figures.
func (l *Ledger) Usage() Usage {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tally.usage(l.budgetLocked())
}

// Usage returns the container's figures.
func (a *Account) Usage() Usage {
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	return a.tally.usage(a.budgetLocked())
}

// Locked returns what Linux would show as VmPin for an address space.
func (l *Ledger) Locked(addressSpace any) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.processes[addressSpace]; p != nil {
		return p.locked
	}
	return 0
}

// RegionInfo describes a live region.
type RegionInfo struct {
	Request
	// Span is the length in whole pages.
	Span    uint64
	Created time.Time
	// PID and Command name the process that pinned it, which may be gone.
	PID     int32
	Command string

	runs []Run
}

// Regions lists the container's regions, newest first.
func (a *Account) Regions() []RegionInfo {
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	var regions []RegionInfo
	for r := a.newest; r != nil; r = r.older {
		regions = append(regions, RegionInfo{
			Request: r.Request, Span: r.span, Created: r.created, PID: r.process.pid, Command: r.process.command, runs: r.runs,
		})
	}
	return regions
}

// MappedPages is a set of pages that processes map. The zero value is empty.
type MappedPages struct{ pages footprint }

// Add puts a range of a store in the set.
func (m *MappedPages) Add(store Store, offset, length uint64) {
	m.pages.update([]Run{{Store: store, Offset: offset, Length: length}}, nil, 1)
}

// Touches reports whether any page of a region is in the set.
func (m *MappedPages) Touches(region RegionInfo) bool {
	for _, run := range region.runs {
		exact := []Run{{Store: run.Store, Offset: run.Offset, Length: run.Length}}
		before := m.pages.bytes
		m.pages.update(exact, nil, 1)
		unmapped := m.pages.bytes - before
		m.pages.update(exact, nil, -1)
		if unmapped < run.Length {
			return true
		}
	}
	return false
}
