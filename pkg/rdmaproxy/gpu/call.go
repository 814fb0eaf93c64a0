package gpu

import (
	"slices"

	"gvisor.dev/gvisor/pkg/abi/nvgpu"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

// NoMemory is NV_ERR_NO_MEMORY, which CUDA reports as "out of memory". It takes an errno for a
// failure of the operating system.
const NoMemory = 0x51

const (
	// maxRecords bounds the Sentry's own bookkeeping, and so does memoryPerRecord in a small sandbox.
	maxRecords      = 1 << 20
	memoryPerRecord = 1 << 10
)

// Request is an ioctl as the host is about to get it.
type Request struct {
	HostFD int32
	// Params points to a struct of package nvgpu.
	Params any
	// Inner is what an allocation or a control points to. The host writes to it.
	Inner []byte
}

// Call is one ioctl of the sandbox's.
type Call struct {
	tracker *Tracker
	payer   *account.Container
	// held waits for an owner.
	held []Held
	// freed waits for End.
	freed []Held
}

// Begin starts a call for which a container pays.
func (t *Tracker) Begin(payer *account.Container) Call { return Call{tracker: t, payer: payer} }

// Hold gives memory to whatever the call creates.
func (c *Call) Hold(h Held) { c.held = append(c.held, h) }

// Holds reports whether Hold was called.
func (c *Call) Holds() bool { return len(c.held) > 0 }

// End releases what the call has freed, or failed to hand over. The caller holds no locks.
func (c *Call) End() {
	release(c.held)
	release(c.freed)
}

// effect is what a request does to the records, if the host agrees.
type effect struct {
	// file is the host's fd of the file whose records it reads or changes, or nil.
	file *int32
	// reads and changes are the handles of clients.
	reads, changes []uint32
	// allocates is the most host memory that it takes.
	allocates uint64
	// frees exempts it from the cap on records.
	frees bool
	// commit runs under Tracker.mu.
	commit func(scope)
}

// scope is what an effect has locked.
type scope struct {
	*Tracker
	call    *Call
	own     *file
	clients map[uint32]*client
}

// take returns a bundle of the memory that the call holds.
func (s scope) take() *bundle {
	held := s.call.held
	s.call.held = nil
	return s.newBundle(held...)
}

type statusHolder interface {
	GetStatus() uint32
	SetStatus(uint32)
}

// Ioctl wraps the host call. It answers a refusal as the driver does, by the request's status.
//
// +checklocksignore
func (c *Call) Ioctl(r Request, invoke func() error) error {
	e := effectOf(r)
	if e == nil {
		return invoke()
	}
	status, hasStatus := r.Params.(statusHolder)
	if hasStatus && !e.frees {
		if err := c.admit(e); err != nil {
			_ = c.payer.Report("a call to the GPU's driver", err)
			status.SetStatus(NoMemory)
			return nil
		}
	}
	s, unlock := c.lock(e)
	defer unlock()
	if s.clients == nil {
		// It is another sandbox's, or is being closed.
		status.SetStatus(nvgpu.NV_ERR_INVALID_CLIENT)
		return nil
	}
	if err := invoke(); err != nil || hasStatus && status.GetStatus() != nvgpu.NV_OK {
		return err
	}
	for _, h := range c.held {
		h.Settle()
	}
	s.mu.Lock()
	e.commit(s)
	c.freed = append(c.freed, s.unlock()...)
	return nil
}

func (c *Call) admit(e *effect) error {
	if e.allocates == 0 {
		return c.tracker.checkRecords()
	}
	charge, err := c.tracker.charge(c.payer, pin.Allocation{Bytes: e.allocates, Purpose: pin.ForGPU})
	if err == nil {
		c.Hold(charge)
	}
	return err
}

func (t *Tracker) charge(payer *account.Container, want pin.Allocation) (*pin.Charge, error) {
	if err := t.checkRecords(); err != nil {
		return nil, err
	}
	return payer.Pins().Charge(want)
}

func (t *Tracker) checkRecords() error {
	most := t.sandbox.Ledger().Affordable(maxRecords, memoryPerRecord)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.records >= most {
		return refusal.New(refusal.Objects, "needs more than the sandbox's %d records of the GPU's objects and mappings", most)
	}
	return nil
}

// lock takes the turns that an effect needs. The scope has no clients if one is unknown.
//
// +checklocksignore
func (c *Call) lock(e *effect) (s scope, unlock func()) {
	t, handles := c.tracker, slices.Concat(e.reads, e.changes)
	slices.Sort(handles)
	s = scope{Tracker: t, call: c, clients: make(map[uint32]*client)}
	var unlocks []func()
	unlock = func() {
		for _, do := range unlocks {
			do()
		}
	}
	t.mu.Lock()
	if e.file != nil {
		s.own = t.file(*e.file)
	}
	for _, handle := range handles {
		s.clients[handle] = t.clients[handle]
	}
	t.mu.Unlock()
	if s.own != nil {
		s.own.turn.Lock()
		unlocks = append(unlocks, s.own.turn.Unlock)
	}
	for _, handle := range slices.Compact(handles) {
		client := s.clients[handle]
		switch {
		case client == nil:
		case slices.Contains(e.changes, handle):
			client.turn.Lock()
			unlocks = append(unlocks, client.turn.Unlock)
		default:
			client.turn.RLock()
			unlocks = append(unlocks, client.turn.RUnlock)
		}
		if client == nil || client.dead {
			s.clients = nil
			break
		}
	}
	return s, unlock
}
