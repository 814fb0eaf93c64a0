// Package account keeps what a sandbox and each of its containers hold and may do: their
// budgets, their counts, their admission to devices, and their refusals. One lock guards it
// all, and nothing is called under it.
package account

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/rdmaproxy/rdmaproxy/internal/ratelog"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

// ErrFrozen is the answer to an open while a checkpoint is being taken.
var ErrFrozen = errors.New("a checkpoint is being taken")

// Config sets up the accounts of one sandbox.
type Config struct {
	Pin pin.Config
	// Caps overrides the defaults.
	Caps map[Resource]uint64
	// Warn also gets each of the rate-limited warnings in the Sentry's log. It may be nil.
	Warn func(line string)
}

// Sandbox is the sum of its containers.
type Sandbox struct {
	caps   map[Resource]uint64
	ledger *pin.Ledger
	log    ratelog.Logger
	// devices is the most that any container has had.
	devices atomic.Uint64

	mu sync.Mutex
	// +checklocks:mu
	containers []*Container
	// +checklocks:mu
	counts counts
	// +checklocks:mu
	frozen int
	// abandoned counts the bytes that stay pinned for good.
	// +checklocks:mu
	abandoned uint64
}

// NewSandbox returns a sandbox with no containers.
func NewSandbox(config Config) *Sandbox {
	return &Sandbox{caps: config.Caps, ledger: pin.NewLedger(config.Pin), log: ratelog.Logger{Output: config.Warn}, counts: newCounts()}
}

// Ledger returns the sandbox's pinned memory.
func (s *Sandbox) Ledger() *pin.Ledger { return s.ledger }

// Log returns where warnings go.
func (s *Sandbox) Log() *ratelog.Logger { return &s.log }

// Abandon counts pages that the host would not let go of.
func (s *Sandbox) Abandon(bytes uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abandoned += bytes
}

// Abandoned returns the sum of Abandon.
func (s *Sandbox) Abandoned() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.abandoned
}

// Freeze prepares for a checkpoint, which cannot hold a device's state. Opens fail with
// ErrFrozen until thaw is called. It fails if a device is in use, unless the caller is about
// to revoke that.
func (s *Sandbox) Freeze(willRevoke bool) (thaw func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if used := s.counts.used; !willRevoke && used[Contexts]+used[EventFDs]+used[cmFiles] > 0 {
		return nil, fmt.Errorf("RDMA devices are in use (%d open device files, %d event fds, %d open rdma_cm files), "+
			"and their state cannot be saved; close them first", used[Contexts], used[EventFDs], used[cmFiles])
	}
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
	s.counts.used[cmFiles]++
	return func() { s.Give(cmFiles, 1) }, nil
}
