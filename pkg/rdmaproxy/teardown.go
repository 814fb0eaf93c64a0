package rdmaproxy

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Close destroys the file's objects, returns its pins and closes the host's file.
// It may be called again.
func (f *File) Close() { f.closeOnce.Do(f.close) }

func (f *File) close() {
	f.shutdown()
	_ = f.container.sandbox.ledger.Slow(pin.WaiterOf(nil), f.host.Close) // Nothing interrupts that waiter.
	if f.hasContext.Load() {
		f.giveHandle()
	}
	c := f.container
	s := c.sandbox
	s.mu.Lock()
	delete(c.files, f)
	c.addLocked(contexts, ^uint64(0))
	last := s.counts.used[contexts] == 0
	s.mu.Unlock()
	if last {
		s.ledger.Trim()
	}
}

// Close destroys the container's objects and returns its pins, also where one of
// its files lives on, in another container or in a socket's queue.
func (c *Container) Close() {
	s := c.sandbox
	s.mu.Lock()
	c.closed = true
	files := slices.Collect(maps.Keys(c.files))
	s.mu.Unlock()
	for _, f := range files {
		f.shutdown()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.containers = slices.DeleteFunc(s.containers, func(other *Container) bool { return other == c })
}

// shutdown destroys the objects one by one. Closing the host's file would do so
// only if that were its last reference, which nothing here can tell, and a page
// that is unpinned too early would take the device's writes to its next owner.
func (f *File) shutdown() {
	f.shutdownOnce.Do(func() {
		f.closeGate()
		left := f.liveObjects()
		slices.SortFunc(left, func(a, b *object) int {
			return cmp.Or(cmp.Compare(teardownRank(a.typ), teardownRank(b.typ)), cmp.Compare(b.serial, a.serial))
		})
		// An object that is busy may be free once others have gone.
		for count := 0; len(left) > 0 && len(left) != count; {
			count = len(left)
			left = slices.DeleteFunc(left, f.tearDown)
		}
		for _, o := range left {
			f.abandon(o)
		}
	})
}

func (f *File) closeGate() { f.gateOnce.Do(f.gate.Close) }

func (f *File) liveObjects() []*object {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Values(f.objects))
}

// teardownRank stops traffic first. Within a rank the newest object goes first,
// since objects refer to older ones.
func teardownRank(typ abi.Object) int {
	switch typ {
	case abi.ObjectFlow, abi.ObjectMW:
		// These may be bound to a queue pair. Soft-RoCE on older kernels waits 50
		// seconds for a window to let go of one, and then frees it regardless.
		return 0
	case abi.ObjectQP:
		return 1
	case abi.ObjectIndTable, abi.ObjectWQ, abi.ObjectSRQ, abi.ObjectCQ:
		// A resized queue's ring may be a region that is newer than the queue.
		return 2
	}
	return 3
}

func (f *File) tearDown(o *object) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	err := f.destroy(o)
	if errors.Is(err, unix.EIO) && f.deviceIsGone() {
		// The device has taken its objects with it.
		f.forget(o)
	}
	return o.dead
}

// deviceIsGone asks with a query that never reaches the firmware, whose own
// failures are EIO too.
func (f *File) deviceIsGone() bool {
	r := f.internalCommand(abi.CommandQueryDevice)
	defer r.free()
	r.stage()
	return errors.Is(r.callHost(), unix.EIO)
}

// abandon leaves an object to the closing of the host's file. Its pages stay
// pinned and charged for good.
func (f *File) abandon(o *object) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.holdings = slices.DeleteFunc(o.holdings, func(h holding) bool {
		if h.pages() != nil {
			s := f.container.sandbox
			s.mu.Lock()
			s.abandoned += h.pages().Length
			s.mu.Unlock()
			s.log.Warnf("container %s: %s would not destroy a %v; its %d bytes stay pinned until the sandbox ends",
				f.container.config.ID, f.device.Name, o.typ, h.pages().Length)
		}
		return h.pages() != nil
	})
	f.forget(o)
}
