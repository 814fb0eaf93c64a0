package rdmaproxy

import (
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
)

// queue is a ring that the host allocated. The host frees it only when both its
// object and its mappings are gone, so each of those holds a reference.
type queue struct {
	file          *File
	offset, bytes uint64
	refs          int // guarded by file.mu
}

func (f *File) addQueue(offset, bytes uint64) *queue {
	q := &queue{file: f, offset: offset, bytes: bytes, refs: 1}
	f.container.add(queueMemory, bytes)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.queues[offset] = q
	return q
}

func (f *File) acquireQueue(offset uint64) *queue {
	f.mu.Lock()
	defer f.mu.Unlock()
	q := f.queues[offset]
	if q != nil {
		q.refs++
	}
	return q
}

func (q *queue) release() {
	f := q.file
	f.mu.Lock()
	q.refs--
	last := q.refs == 0
	if last && f.queues[q.offset] == q {
		delete(f.queues, q.offset)
	}
	f.mu.Unlock()
	if last {
		f.container.give(queueMemory, q.bytes)
	}
}

// Mapping is the permission for one mmap call on a file.
type Mapping struct {
	driver.Mapping

	file  *File
	queue *queue
}

// Map allows a range of the device to be mapped, until the Mapping is closed.
func (f *File) Map(offset, length uint64) (*Mapping, error) {
	if !f.gate.Enter() {
		return nil, unix.EIO
	}
	defer f.gate.Leave()
	rules, err := f.driver.Map(offset, length)
	if err != nil {
		return nil, f.container.Report("mmap", err)
	}
	q := f.acquireQueue(offset)
	if q == nil && rules.Queue {
		// The program can learn of the device's loss before the proxy does.
		if f.deviceIsGone() {
			return nil, unix.EIO
		}
		return nil, unix.EINVAL
	}
	// Whichever host process gets the mapping, gVisor cannot survive its running out.
	if err := f.container.sandbox.ledger.TakeMapping(); err != nil {
		if q != nil {
			q.release()
		}
		return nil, f.container.Report("mmap", err)
	}
	return &Mapping{Mapping: rules, file: f, queue: q}, nil
}

// Refuse logs why the range cannot be mapped as asked, and returns errno.
func (m *Mapping) Refuse(errno unix.Errno, reason string) error {
	return m.file.container.Report("mmap", &driver.Refusal{Errno: errno, Reason: reason})
}

// Close says that nothing maps the range any more.
func (m *Mapping) Close() {
	m.file.container.sandbox.ledger.GiveMapping()
	if m.queue != nil {
		m.queue.release()
	}
}
