package verbs

import (
	"errors"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
)

// A file goes through these phases in order, and never back.
//
// A request is inside the file's gate while it reads or changes records, or has the host act.
// It steps outside for all that the tenant can stall: its memory, its files, and locks. So
// closing the gate waits for host calls alone, and leaves the closer the only user of the records.
const (
	// live serves requests.
	live uint32 = iota
	// stopped lets no request in, nor back in.
	stopped
	// emptied has no objects.
	emptied
	// closed has no host fd.
	closed
)

// errStopped ends a request that finds its file no longer live.
var errStopped = errors.New("the file is stopped")

func (f *File) enter() bool {
	if !f.gate.Enter() {
		return false
	}
	if f.phase.Load() != live {
		f.gate.Leave()
		return false
	}
	return true
}

// Stop begins a revoke: it turns requests away, and ends all traffic. It waits for no
// request. It reports whether there was work to flush, which the program may want a moment to see.
func (f *File) Stop() (flushed bool) {
	if !f.gate.Enter() {
		return false
	}
	defer f.gate.Leave()
	f.mu.Lock()
	if f.tombstones == nil {
		f.tombstones = make(Tombstones)
	}
	f.mu.Unlock()
	if !f.phase.CompareAndSwap(live, stopped) {
		return false
	}
	for _, o := range f.liveObjects() {
		if o.life.Rank != driver.Endpoints {
			continue
		}
		// A request that holds the lock sees to the object itself, once the host has answered.
		if f.stop(o) {
			flushed = true
		} else if o.mu.TryLock() {
			f.tearDownLocked(o)
			o.mu.Unlock() // +checklocksforce: the tool does not know TryLock.
		}
	}
	return flushed
}

// Empty destroys the file's objects, and returns its pins. It waits for the host calls that
// are running. After Stop, the program's own destroys of those objects succeed.
func (f *File) Empty() { f.advance(emptied) }

// Close empties the file, and closes the host's. It may be called again.
func (f *File) Close() { f.advance(closed) }

func (f *File) advance(to uint32) {
	f.phase.CompareAndSwap(live, stopped)
	f.advancing.Lock()
	defer f.advancing.Unlock()
	for at := f.phase.Load(); at < to; at++ {
		switch at {
		case stopped:
			f.gate.Close()
			f.destroyAll()
			f.destroyAllOwn()
			close(f.emptied)
		case emptied:
			f.closeHost()
		}
		f.phase.Store(at + 1)
	}
}

func (f *File) closeHost() {
	f.proxy.ownCall(f.host.Close)
	f.dropHostRef()
	if f.hasContext.Load() {
		f.device.GiveHandle()
	}
	f.container.Give(account.Contexts, 1)
	if s := f.proxy.sandbox; s.Totals().Used[account.Contexts] == 0 {
		s.Ledger().Trim()
	}
}

func (f *File) addHostRef() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hostRefs++
}

func (f *File) dropHostRef() {
	var orphans []holding
	f.mu.Lock()
	if f.hostRefs--; f.hostRefs == 0 {
		orphans, f.orphans = f.orphans, nil
	}
	f.mu.Unlock()
	dropAll(orphans)
}

// DeviceIsGone reports whether the host has parted the file from its device.
func (f *File) DeviceIsGone() bool {
	if !f.enter() {
		return false
	}
	defer f.gate.Leave()
	return f.deviceIsGone()
}

// stepIn has the request enter the gate, or fails with errStopped. After a failure, the
// request may touch nothing but what it has taken itself.
func (r *request) stepIn() error {
	if r.task == nil || r.inside {
		return nil
	}
	if r.inside = r.file.enter(); !r.inside {
		return errStopped
	}
	return nil
}

func (r *request) stepOut() {
	if r.inside {
		r.inside = false
		r.file.gate.Leave()
	}
}

// outside runs a step that the tenant can stall. It must enter what it takes in the transaction.
func (r *request) outside(step func() error) error {
	r.stepOut()
	err := step()
	if stopped := r.stepIn(); stopped != nil {
		return stopped
	}
	return err
}
