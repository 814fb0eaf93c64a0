package verbs

import (
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

// Mapping is the permission for one mmap call on a file.
type Mapping struct {
	driver.Mapping

	file  *File
	queue *queue
}

// Map allows a range of the device to be mapped, until the Mapping is closed.
func (f *File) Map(offset, length uint64) (*Mapping, error) {
	if !f.enter() {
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
	if err := f.proxy.sandbox.Ledger().TakeMapping(); err != nil {
		if q != nil {
			q.release()
		}
		return nil, f.container.Report("mmap", err)
	}
	f.addHostRef()
	return &Mapping{Mapping: rules, file: f, queue: q}, nil
}

// Refuse logs why the range cannot be mapped as asked, and returns errno.
func (m *Mapping) Refuse(errno unix.Errno, reason string) error {
	return m.file.container.Report("mmap", refusal.Unsupported("%s", reason).Giving(errno))
}

// Close says that nothing maps the range any more.
func (m *Mapping) Close() {
	m.file.proxy.sandbox.Ledger().GiveMapping()
	if m.queue != nil {
		m.queue.release()
	}
	m.file.dropHostRef()
}
