// Package gpu follows the host memory that NVIDIA's driver holds for a sandbox, so that the
// ledger never shows less.
//
// The driver keeps memory for as long as anything refers to it: a handle or its duplicate, a
// mapping, an export, a range of UVM's, or another object. A Tracker sees each call to the
// driver, and keeps the same references. Where it cannot tell whether the driver has let go, it
// holds on until the owner ends. The facts are from NVIDIA's open kernel modules.
//
// Lock order, below nvproxy's own and the memory manager's:
//
//	Tracker.closing
//	  file.turn
//	    client.turn, by handle
//	      Tracker.mu
package gpu

import (
	"sync"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
)

// Held is memory that is charged to the sandbox.
type Held interface {
	// Settle says that the driver has it.
	Settle()
	Release()
}

// Tracker keeps the books of one sandbox.
type Tracker struct {
	sandbox *account.Sandbox
	// closing is held while the host closes a file. Several files may keep one client, and
	// its memory is free only when the last close has returned.
	closing sync.Mutex

	// mu guards the members of all records too.
	mu      sync.Mutex
	clients map[uint32]*client
	// files is keyed by the host's fd.
	files map[int32]*file
	// records counts the objects, the references and the ranges.
	records uint64
	// freed is what has lost its last reference. It is released outside all locks, since
	// that may close another file.
	freed []Held
}

// NewTracker returns one that knows of no memory.
func NewTracker(sandbox *account.Sandbox) *Tracker {
	return &Tracker{sandbox: sandbox, clients: make(map[uint32]*client), files: make(map[int32]*file)}
}

// unlock takes the place of mu.Unlock, and returns what the caller has to release.
//
// +checklocksrelease:t.mu
func (t *Tracker) unlock() (freed []Held) {
	freed, t.freed = t.freed, nil
	t.mu.Unlock()
	return freed
}

func release(freed []Held) {
	for _, h := range freed {
		h.Release()
	}
}

// memory is one pin or one allocation.
type memory struct {
	held Held
	refs int
}

// bundle is the memory that an object keeps. Duplicates of the object share it. It refers to
// nothing but memory, so there are no cycles.
type bundle struct {
	memory map[*memory]struct{}
	refs   int
}

func (t *Tracker) newBundle(held ...Held) *bundle {
	b := t.share(new(bundle))
	for _, h := range held {
		t.add(b, &memory{held: h})
	}
	return b
}

func (t *Tracker) add(b *bundle, m *memory) {
	if _, has := b.memory[m]; has {
		return
	}
	if b.memory == nil {
		b.memory = make(map[*memory]struct{})
	}
	b.memory[m] = struct{}{}
	m.refs++
	t.records++
}

// merge has a bundle keep what another keeps now. That may be nil.
func (t *Tracker) merge(into, from *bundle) {
	if from == nil {
		return
	}
	for m := range from.memory {
		t.add(into, m)
	}
}

// share returns another reference to a bundle, or a new bundle for nil.
func (t *Tracker) share(b *bundle) *bundle {
	if b == nil {
		b = new(bundle)
	}
	b.refs++
	t.records++
	return b
}

// drop ends a reference, which may be nil.
func (t *Tracker) drop(b *bundle) {
	if b == nil {
		return
	}
	t.records--
	if b.refs--; b.refs > 0 {
		return
	}
	for m := range b.memory {
		t.records--
		if m.refs--; m.refs == 0 {
			t.freed = append(t.freed, m.held)
		}
	}
}
