package verbs

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// flushQP puts a queue pair in the error state, to which every state leads.
var flushQP = &driver.Request{
	Command: abi.CommandModifyQP,
	Params:  map[abi.Param]uint64{abi.ParamAttrMask: abi.QPAttrState, abi.ParamState: abi.QPStateError},
}

// lives says how each type of object ends, unless its driver knows better.
var lives = map[abi.Object]driver.Life{
	abi.ObjectFlow:     {Rank: driver.Bindings},
	abi.ObjectMW:       {Rank: driver.Bindings},
	abi.ObjectQP:       {Rank: driver.Endpoints, Stop: flushQP},
	abi.ObjectIndTable: {Rank: driver.Queues},
	abi.ObjectWQ:       {Rank: driver.Queues},
	abi.ObjectSRQ:      {Rank: driver.Queues},
	abi.ObjectCQ:       {Rank: driver.Queues},
}

// stop ends an endpoint's traffic, and reports success. It needs no lock: at worst the handle
// has passed to another of the file's objects.
func (f *File) stop(o *object) bool {
	if o.life.Stop == nil {
		return false
	}
	r := f.requestAbout(o, o.life.Stop)
	defer r.free()
	return r.send(false) == nil
}

// destroyAll goes through the objects one by one. Closing the host's file would do so
// only if that were its last reference, and a page that is unpinned too early would take
// the device's writes to its next owner.
func (f *File) destroyAll() {
	left := f.liveObjects()
	slices.SortFunc(left, func(a, b *object) int {
		return cmp.Or(cmp.Compare(a.life.Rank, b.life.Rank), cmp.Compare(b.serial, a.serial))
	})
	// An object that is busy may be free once others have gone.
	for count := 0; len(left) > 0 && len(left) != count; {
		count = len(left)
		left = slices.DeleteFunc(left, f.tearDownLocked)
	}
	for _, o := range left {
		f.abandon(o)
	}
}

func (f *File) liveObjects() []*object {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Values(f.objects))
}

// tearDownLocked needs the record's lock, or a closed gate. It reports whether the object is gone.
func (f *File) tearDownLocked(o *object) bool {
	if o.dead {
		return true
	}
	if err := f.destroy(o); errors.Is(err, unix.EIO) && f.deviceIsGone() {
		// Linux turns a driver's methods off before it destroys their objects. Only the
		// closing of its file waits for that.
		orphans := o.takePins()
		f.mu.Lock()
		f.orphans = append(f.orphans, orphans...)
		f.mu.Unlock()
		f.forget(o)
	}
	if o.dead {
		f.bury(o)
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
	for _, h := range o.takePins() {
		f.proxy.sandbox.Abandon(h.pages().Length)
		f.proxy.sandbox.Log().Warnf("container %s: %s would not destroy a %v; its %d bytes stay pinned until the sandbox ends",
			f.container.ID(), f.device.Name(), o.typ, h.pages().Length)
	}
	f.forget(o)
	f.bury(o)
}
