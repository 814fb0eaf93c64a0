// Package fakeverbs runs the proxy between a fake task and a fake host, with no
// sandbox and no device. The host follows the table, and both sides check the
// proxy's promises as it goes: a broken one fails the test.
package fakeverbs

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Step is a call from the proxy to the task or to the host.
type Step string

// The steps.
const (
	CopyIn    Step = "copy in"
	CopyOut   Step = "copy out"
	Pin       Step = "pin"
	BorrowFD  Step = "borrow fd"
	InstallFD Step = "install fd"
	Wait      Step = "wait"
	HostCall  Step = "host call"
	// HostDone comes after the host has done its work, and cannot fail.
	HostDone Step = "host done"
)

// Hook runs before each step, and may block. An error fails the step. The call
// is nil but for the host's steps.
type Hook func(step Step, call *Call) error

// World is a sandbox's proxy, with the memory and the host behind it.
type World struct {
	Sandbox *account.Sandbox
	Proxy   *verbs.Proxy
	// Container and Task are those that Open uses.
	Container *account.Container
	Task      *Task

	options driver.Options
	leaky   bool
	hook    atomic.Pointer[Hook]

	// mu guards all the state of the fakes. No hook or proxy code runs under it.
	mu         sync.Mutex
	store      *store
	tables     map[*driver.Driver]*abi.Table
	files      map[*File]struct{}
	tasks      []*Task
	hostFDs    map[int32]*hostFD
	nextHostFD int32
	warnings   []string
	violations []error
}

// Config sets up a World.
type Config struct {
	Pin     pin.Config
	Caps    map[account.Resource]uint64
	Drivers driver.Options
	Trace   func(line string)
	// Registered takes the duration of each successful registration.
	Registered func(time.Duration)
}

// New returns a world that is closed and checked for leaks when the test ends.
// The host has 64 GiB, unless config says otherwise.
func New(tb testing.TB, config Config) *World {
	tb.Helper()
	w := &World{
		options: config.Drivers, tables: make(map[*driver.Driver]*abi.Table), files: make(map[*File]struct{}),
		hostFDs: make(map[int32]*hostFD), nextHostFD: firstHostFD,
	}
	var err error
	if w.store, err = newStore(w); err != nil {
		tb.Fatal(err)
	}
	config.Pin.HostMemory = cmp.Or(config.Pin.HostMemory, 64<<30)
	warn := func(line string) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.warnings = append(w.warnings, line)
	}
	w.Sandbox = account.NewSandbox(account.Config{Pin: config.Pin, Caps: config.Caps, Warn: warn})
	w.Proxy = verbs.New(w.Sandbox, verbs.Config{Drivers: config.Drivers, Trace: config.Trace, Registered: config.Registered})
	w.Container = w.Sandbox.NewContainer(account.ContainerConfig{ID: "c0", Name: "main"})
	w.Task = w.NewTask()
	tb.Cleanup(func() {
		if err := errors.Join(w.Drain(), w.CheckMirrors()); err != nil {
			tb.Error(err)
		}
		w.store.close()
	})
	return w
}

// ExpectLeaks says that the host has kept objects, so that the books cannot balance.
// Every other promise is still checked.
func (w *World) ExpectLeaks() { w.leaky = true }

// SetHook replaces the hook. Nil removes it.
func (w *World) SetHook(hook Hook) { w.hook.Store(&hook) }

func (w *World) step(step Step, call *Call) error {
	if hook := w.hook.Load(); hook != nil && *hook != nil {
		return (*hook)(step, call)
	}
	return nil
}

// Warnings returns the lines that the proxy has logged.
func (w *World) Warnings() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.warnings)
}

// violateLocked records a broken promise.
func (w *World) violateLocked(format string, args ...any) {
	const enough = 20
	if len(w.violations) < enough {
		w.violations = append(w.violations, fmt.Errorf(format, args...))
	}
}

// Holdings is all that is held at one moment, as the proxy and the fakes count it.
type Holdings struct {
	Pinned, Regions, Queues                       uint64
	Contexts, EventFDs, QueueMemory, DeviceMemory uint64
	// Objects is the proxy's count, and HostObjects the host's.
	Objects, HostObjects uint64
	// Pins adds up the proxy's references to pages, and Locked the tasks' VmPin.
	Pins, Locked uint64
	// HostEventFDs are open on the host, and TaskEventFDs in a task.
	HostEventFDs, TaskEventFDs, BorrowedFDs uint64
}

// Holdings returns what is held now.
func (w *World) Holdings() Holdings {
	t := w.Sandbox.Totals()
	h := Holdings{
		Pinned: t.Pinned, Regions: t.Regions, Queues: t.Queues,
		Contexts: t.Used[account.Contexts], EventFDs: t.Used[account.EventFDs], QueueMemory: t.QueueMemory, DeviceMemory: t.Used[account.DeviceMemory],
	}
	for _, n := range t.Objects {
		h.Objects += n
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	h.Pins = w.store.pins
	for f := range w.files {
		h.HostObjects += uint64(len(f.Host.objects))
	}
	for _, fd := range w.hostFDs {
		h.BorrowedFDs += uint64(fd.borrows)
		if fd.kind == abi.FDEvents {
			h.HostEventFDs++
		}
	}
	for _, task := range w.tasks {
		h.Locked += w.Sandbox.Ledger().Locked(task.AddressSpace())
		h.TaskEventFDs += uint64(len(task.eventFDsLocked()))
	}
	return h
}

// Check returns the promises that were broken since the last call, and any
// disagreement between the proxy's books and the fakes'. No request may be running.
func (w *World) Check() error {
	h := w.Holdings()
	w.mu.Lock()
	defer w.mu.Unlock()
	if (h.Objects != h.HostObjects && !w.leaky) || h.EventFDs != h.HostEventFDs || h.EventFDs != h.TaskEventFDs ||
		h.Pins*pageSize != h.Regions+h.Queues || h.Locked != h.Regions+h.Queues || h.Pinned != w.store.pinnedFrames*pageSize {
		w.violateLocked("the books disagree: %+v", h)
	}
	err := errors.Join(w.violations...)
	w.violations = nil
	return err
}

// Drain closes every file and event fd. It returns what Check does, and what is
// still held then.
func (w *World) Drain() error {
	w.SetHook(nil)
	w.mu.Lock()
	files, tasks := slices.Collect(maps.Keys(w.files)), slices.Clone(w.tasks)
	w.mu.Unlock()
	for _, f := range files {
		f.Close()
	}
	for _, task := range tasks {
		task.closeEventFDs()
	}
	err := w.Check()
	if h := w.Holdings(); h != (Holdings{}) && !w.leaky {
		err = errors.Join(err, fmt.Errorf("left behind: %+v", h))
	}
	return err
}

// Refusals counts the proxy's refusals for one reason.
func (w *World) Refusals(reason refusal.Reason) uint64 { return w.Sandbox.Totals().Refusals[reason] }
