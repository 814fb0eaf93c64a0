package pin

import (
	"fmt"
	"sync"
)

const (
	// The host keeps a table entry for each page of each registration, outside
	// any cgroup. This bounds those tables at about an eighth of the budget.
	maxOverlap = 64
	// maxRuns bounds the Sentry's own bookkeeping, and so does memoryPerRun in a
	// small sandbox.
	maxRuns      = 1 << 21
	memoryPerRun = 1 << 10
)

// Config sets up a Ledger.
type Config struct {
	// Limit is the sandbox's budget.
	Limit Limit
	// MemoryLimit is the sandbox's memory limit, or zero.
	MemoryLimit uint64
	HostMemory  uint64
	// Room returns how much more memory the sandbox can take without being
	// killed. It may stop counting once it has found need. Nil means no end.
	Room func(need uint64) uint64
	// MaxMapCount is the host's vm.max_map_count, or zero for Linux's default.
	MaxMapCount int
	// HostPinsForWriting says that the host cannot pin a shared mapping that is
	// read-only, as before Linux 6.2. The access flags still bind the device.
	HostPinsForWriting bool
}

// Ledger accounts for every page that one sandbox has pinned.
type Ledger struct {
	limit      Limit
	hostMemory uint64
	room       room
	mirrors    mirrors

	mu          sync.Mutex
	memoryLimit uint64           // guarded by mu
	tally       tally            // guarded by mu
	runs        int              // guarded by mu
	processes   map[any]*process // guarded by mu
}

// tally is what the sandbox and each container count.
type tally struct {
	footprint
	peak       uint64
	registered [numPurposes]uint64
}

// process counts as Linux does for RLIMIT_MEMLOCK: every registration in full.
type process struct {
	space   any
	pid     int32
	command string
	locked  uint64 // guarded by Ledger.mu
	regions int    // guarded by Ledger.mu
}

// Account is one container's part of a ledger.
type Account struct {
	ledger  *Ledger
	ceiling Limit

	memoryLimit uint64  // guarded by ledger.mu
	tally       tally   // guarded by ledger.mu
	newest      *Region // guarded by ledger.mu
}

// NewLedger returns an empty ledger.
func NewLedger(c Config) *Ledger {
	l := &Ledger{limit: c.Limit, hostMemory: c.HostMemory, memoryLimit: c.MemoryLimit, processes: make(map[any]*process)}
	l.room.measure = c.Room
	l.mirrors.init(c.MaxMapCount)
	l.mirrors.alwaysWritable = c.HostPinsForWriting
	return l
}

// NewAccount returns the account of a container. Its memory limit may be zero,
// and so may ceiling, which can only lower its budget.
func (l *Ledger) NewAccount(memoryLimit uint64, ceiling Limit) *Account {
	return &Account{ledger: l, memoryLimit: memoryLimit, ceiling: ceiling}
}

// SetMemoryLimit changes the sandbox's memory limit. Pins past the new budget stay.
func (l *Ledger) SetMemoryLimit(bytes uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.memoryLimit = bytes
}

// SetMemoryLimit changes the container's memory limit. Pins past the new budget stay.
func (a *Account) SetMemoryLimit(bytes uint64) {
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	a.memoryLimit = bytes
}

// Affordable lowers a limit on some kind of record to one for each memoryEach
// bytes of the sandbox's memory limit, which the Sentry's heap counts against.
func (l *Ledger) Affordable(limit, memoryEach uint64) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.affordableLocked(limit, memoryEach)
}

func (l *Ledger) affordableLocked(limit, memoryEach uint64) uint64 {
	if l.memoryLimit == 0 {
		return limit
	}
	return min(limit, l.memoryLimit/memoryEach)
}

func (l *Ledger) budgetLocked() uint64 {
	if l.memoryLimit == 0 {
		return l.limit.of(l.hostMemory, defaultHostPercent)
	}
	return l.limit.of(l.memoryLimit, defaultPercent)
}

func (a *Account) budgetLocked() uint64 {
	l := a.ledger
	budget, memory := l.budgetLocked(), l.hostMemory
	if l.memoryLimit != 0 {
		memory = l.memoryLimit
	}
	if a.memoryLimit != 0 && a.memoryLimit < memory {
		share := Limit{Percent: l.limit.Percent}
		if l.limit.Bytes != 0 && l.memoryLimit != 0 {
			share.Percent = 100 * float64(budget) / float64(l.memoryLimit)
		}
		memory = a.memoryLimit
		budget = min(budget, share.of(memory, defaultPercent))
	}
	if a.ceiling != (Limit{}) {
		budget = min(budget, a.ceiling.of(memory, 0))
	}
	return budget
}

// admitLocked checks that the sandbox and the container may grow by so much.
func (a *Account) admitLocked(sandboxGrowth, containerGrowth uint64) error {
	l := a.ledger
	if budget := l.budgetLocked(); sandboxGrowth > 0 && l.tally.bytes+sandboxGrowth > budget {
		return overBudget(ReasonSandbox, "the sandbox's pin budget", sandboxGrowth, l.tally.bytes, budget)
	}
	if budget := a.budgetLocked(); containerGrowth > 0 && a.tally.bytes+containerGrowth > budget {
		return overBudget(ReasonContainer, "the container's pin budget", containerGrowth, a.tally.bytes, budget)
	}
	return nil
}

func (a *Account) admit(growth uint64) error {
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	return a.admitLocked(growth, growth)
}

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
		return 0, overBudget(ReasonMemlock, "the process's RLIMIT_MEMLOCK", locked, p.locked, memlock)
	}
	l.processes[space] = p
	p.locked += r.lockedBytes()
	p.regions++
	r.process = p
	return a.budgetLocked(), nil
}

// charge enters a region whose pages are known.
func (a *Account) charge(r *Region) error {
	l := a.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	sandboxBefore, containerBefore := l.tally.bytes, a.tally.bytes
	a.countLocked(r, 1)
	sandboxAfter, containerAfter := l.tally.bytes, a.tally.bytes
	registered, runs, budget := l.tally.allRegistered(), l.runs, l.budgetLocked()
	allowedRuns := int(l.affordableLocked(maxRuns, memoryPerRun))
	if (sandboxAfter == sandboxBefore || sandboxAfter <= budget) &&
		(containerAfter == containerBefore || containerAfter <= a.budgetLocked()) &&
		registered/maxOverlap <= budget && runs <= allowedRuns {
		l.tally.peak, a.tally.peak = max(l.tally.peak, sandboxAfter), max(a.tally.peak, containerAfter)
		a.linkLocked(r)
		return nil
	}
	a.countLocked(r, -1)
	if err := a.admitLocked(sandboxAfter-sandboxBefore, containerAfter-containerBefore); err != nil {
		return err
	}
	if runs > allowedRuns {
		return &LimitError{ReasonScatter, fmt.Sprintf("pinned memory would lie in %d pieces, and %d are allowed", runs, allowedRuns)}
	}
	return overBudget(ReasonOverlap, "the allowance for registering pages again", r.span, registered-r.span, budget*maxOverlap)
}

func (a *Account) countLocked(r *Region, delta int32) {
	for _, t := range [...]*tally{&a.ledger.tally, &a.tally} {
		t.update(r.runs, delta)
		t.registered[r.Purpose] += uint64(int64(delta) * int64(r.span))
	}
	a.ledger.runs += int(delta) * len(r.runs)
}

func (a *Account) linkLocked(r *Region) {
	r.charged, r.older = true, a.newest
	if r.older != nil {
		r.older.newer = r
	}
	a.newest = r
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
