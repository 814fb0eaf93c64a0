package rdmaproxy

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmaproxy/rdmaproxy/internal/ratelog"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Config sets up the proxy for one sandbox.
type Config struct {
	Pin     pin.Config
	Drivers driver.Options
	// Caps may be left zero, in whole or in part, for the defaults.
	Caps Caps

	// HasGPU says that an address which cannot be pinned may be a GPU's.
	HasGPU bool

	// Warn takes the rate-limited warnings. Nil sends them to the Sentry's log.
	Warn func(line string)
	// Trace, if set, takes a line for each request.
	Trace func(line string)
	// Registered, if set, takes the duration of each successful registration.
	Registered func(time.Duration)
}

// Sandbox is the proxy's state for one sandbox.
type Sandbox struct {
	config Config
	ledger *pin.Ledger
	log    ratelog.Logger
	verbs  [abi.NumOps][NumResults]atomic.Uint64

	mu         sync.Mutex
	tables     map[tableKey]*abi.Table // guarded by mu
	containers []*Container            // guarded by mu
	eventFiles map[uint64]*eventFile   // guarded by mu; by host fd
	counts     counts                  // guarded by mu
	frozen     int                     // guarded by mu
	occupants  uint64                  // guarded by mu
	// abandoned counts the bytes that stay pinned for good. Guarded by mu.
	abandoned uint64
	// admissions holds the newest last. Guarded by mu.
	admissions []scopedAdmission
}

// NewSandbox returns a proxy with no containers.
func NewSandbox(config Config) *Sandbox {
	config.Caps = config.Caps.withDefaults()
	s := &Sandbox{
		config:     config,
		ledger:     pin.NewLedger(config.Pin),
		tables:     make(map[tableKey]*abi.Table),
		eventFiles: make(map[uint64]*eventFile),
		counts:     newCounts(),
	}
	s.log.Output = config.Warn
	return s
}

// SetMemoryLimit follows a change of the sandbox's memory limit. Zero means none.
func (s *Sandbox) SetMemoryLimit(bytes uint64) { s.ledger.SetMemoryLimit(bytes) }

// Affordable lowers a limit on some kind of record to one for each memoryEach
// bytes of the sandbox's memory limit.
func (s *Sandbox) Affordable(limit, memoryEach uint64) uint64 {
	return s.ledger.Affordable(limit, memoryEach)
}

// Freeze prepares for a checkpoint, which cannot hold a device's state. It fails
// if a device is in use. Otherwise Container.Open and Occupy fail with ErrFrozen
// until thaw is called.
func (s *Sandbox) Freeze() (thaw func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if files, events := s.counts.used[contexts], s.counts.used[eventFDs]; files+events+s.occupants > 0 {
		return nil, fmt.Errorf("RDMA devices are in use (%d open device files, %d event fds, %d open rdma_cm files), "+
			"and their state cannot be saved; close them first", files, events, s.occupants)
	}
	return s.freezeLocked()
}

// FreezeForRevoke is Freeze for a caller that will revoke what is in use.
func (s *Sandbox) FreezeForRevoke() (thaw func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.freezeLocked()
}

func (s *Sandbox) freezeLocked() (thaw func(), err error) {
	if s.abandoned > 0 {
		return nil, fmt.Errorf("the host would not let go of %v of the sandbox's memory, which a device may still write to", pin.Size(s.abandoned))
	}
	s.frozen++
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.frozen--
	}), nil
}

// Occupy has a host file of rdma_cm count as a use of devices, until leave is called.
func (s *Sandbox) Occupy() (leave func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.frozen > 0 {
		return nil, ErrFrozen
	}
	s.occupants++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.occupants--
	}, nil
}

type tableKey struct {
	driver  *driver.Driver
	options driver.Options
}

func (s *Sandbox) tableLocked(d *driver.Driver, options driver.Options) *abi.Table {
	key := tableKey{d, options}
	if s.tables[key] == nil {
		s.tables[key] = abi.NewTable(d.Extension(options))
	}
	return s.tables[key]
}
