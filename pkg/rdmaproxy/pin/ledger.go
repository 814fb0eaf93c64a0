package pin

import (
	"cmp"
	"sync"
	"time"
)

// Config sets up a Ledger.
type Config struct {
	// Limit is the sandbox's budget.
	Limit Limit
	// MemoryLimit is the sandbox's memory limit, or zero.
	MemoryLimit uint64
	HostMemory  uint64
	// NodeLimit is the budget of all sandboxes together, or zero for the default.
	NodeLimit uint64
	// Gauge and Node may be nil.
	Gauge Gauge
	Node  Node
	// MaxMapCount is the host's vm.max_map_count, or zero for Linux's default.
	MaxMapCount int
	// HostPinsForWriting says that the host cannot pin a shared mapping that is
	// read-only, as before Linux 6.2. The access flags still bind the device.
	HostPinsForWriting bool
	// Places has pages put on the memory nodes that their policies name.
	Places bool
}

// Ledger accounts for every page that one sandbox has pinned.
type Ledger struct {
	places      bool
	limit       Limit
	hostMemory  uint64
	nodeLimit   uint64
	room        room
	mirrors     mirrors
	slowCalls   permits
	prefaulters permits

	mu          sync.Mutex
	memoryLimit uint64           // guarded by mu
	tally       tally            // guarded by mu
	runs        int              // guarded by mu
	processes   map[any]*process // guarded by mu
	// files counts the runs in each host file. Guarded by mu.
	files map[Store]int32
	// cache holds the settled regions' share of the page cache. Guarded by mu.
	cache footprint
}

// tally is what the sandbox and each container count.
type tally struct {
	footprint
	// unsettled is the part of the bytes that the host may yet refuse to pin.
	unsettled  uint64
	peak       uint64
	registered [numPurposes]uint64
	// allocated adds up the Charges.
	allocated [numPurposes]uint64
}

// pinned is what users see under that name. Rings that the host allocates have a figure of their own.
func (t *tally) pinned() uint64 { return t.bytes + t.allocated[ForGPU] }

// used is what counts against the budgets.
func (t *tally) used() uint64 { return t.pinned() + t.allocated[ForQueue] }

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
	l := &Ledger{
		places: c.Places, limit: c.Limit, hostMemory: c.HostMemory, memoryLimit: c.MemoryLimit,
		nodeLimit: cmp.Or(c.NodeLimit, Limit{}.NodeBudget(c.HostMemory)),
		processes: make(map[any]*process), files: make(map[Store]int32),
		slowCalls: newPermits(maxSlowCalls), prefaulters: newPermits(maxPrefaulters),
	}
	if l.room.gauge, l.room.epoch = c.Gauge, time.Now(); c.Gauge == nil {
		l.room.gauge = boundless{}
	}
	if l.room.node = c.Node; c.Node == nil {
		l.room.node = alone{l.room.gauge}
	}
	l.SetMaxMapCount(c.MaxMapCount)
	l.mirrors.turn = newPermits(1)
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
