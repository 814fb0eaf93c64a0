package verbs

import (
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

// queue is a ring that the host allocated. The host frees it only when both its
// object and its mappings are gone, so each of those holds a reference.
type queue struct {
	file   *File
	offset uint64
	charge *pin.Charge
	// +checklocks:file.mu
	refs int
}

// ReserveQueues implements driver.Call.
func (r *request) ReserveQueues(bytes uint64) (err error) {
	tx := r.begin()
	if tx.rings, err = r.file.container.Pins().Charge(pin.Allocation{Bytes: bytes, Purpose: pin.ForQueue}); err == nil {
		r.afterwards(tx.rings.Release)
	}
	return err
}

// Queue implements driver.Call.
func (r *request) Queue(slot driver.Slot, offset, bytes uint64) {
	if bytes == 0 {
		return
	}
	q := &queue{file: r.file, offset: offset, charge: r.rings.Split(bytes), refs: 1}
	r.hold(holding{slot: slot, release: q.release})
	r.file.mu.Lock()
	defer r.file.mu.Unlock()
	r.file.queues[offset] = q
}

func (f *File) acquireQueue(offset uint64) *queue {
	f.mu.Lock()
	defer f.mu.Unlock()
	q := f.queues[offset]
	if q != nil {
		q.refs++ // +checklocksignore: q.file is f.
	}
	return q
}

func (q *queue) release() {
	q.file.mu.Lock()
	q.refs--
	last := q.refs == 0
	if last && q.file.queues[q.offset] == q {
		delete(q.file.queues, q.offset)
	}
	q.file.mu.Unlock()
	if last {
		q.charge.Release()
	}
}
