package rdmaproxy

import (
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// eventFile is the proxy's record of a host fd of events.
type eventFile struct {
	container *Container
	hostFD    uint64
	// subscriptions is what the file adds to the count of objects.
	subscriptions uint64 // guarded by Sandbox.mu
}

func (r *request) installFD(at abi.Location) error {
	c, hostFD := r.file.container, r.answered(at)
	if r.isContextCommand() {
		var err error
		if hostFD, err = r.file.newAsyncEventsOnHost(); err != nil {
			c.give(eventFDs, 1)
			return err
		}
	}
	fd, remove, err := r.task.InstallEvents(int32(hostFD), c.addEventFile(hostFD).closed)
	if err != nil {
		return err
	}
	r.set(at, uint64(fd))
	r.removeFD = remove
	return nil
}

// addEventFile may displace the record of a file that has just been closed.
func (c *Container) addEventFile(hostFD uint64) *eventFile {
	e := &eventFile{container: c, hostFD: hostFD}
	c.sandbox.mu.Lock()
	defer c.sandbox.mu.Unlock()
	c.sandbox.eventFiles[hostFD] = e
	return e
}

func (e *eventFile) closed() {
	s := e.container.sandbox
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.eventFiles[e.hostFD] == e {
		delete(s.eventFiles, e.hostFD)
	}
	e.container.addLocked(eventFDs, ^uint64(0))
	e.container.addLocked(objects, -e.subscriptions)
}

// Subscribe implements driver.Subscriber. The request has borrowed the file, so
// that stays open meanwhile.
func (r *request) Subscribe(attr uint16, records uint64) error {
	s := r.file.container.sandbox
	limit := s.maxObjects()
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.eventFiles[abi.U64("").Get(r.Host(attr))]
	if e == nil {
		// The host refuses the fd.
		return nil
	}
	if err := e.container.takeLocked(objects, records, limit); err != nil {
		return err
	}
	e.subscriptions += records
	r.onFailure(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		e.subscriptions -= records
		e.container.addLocked(objects, -records)
	})
	return nil
}
