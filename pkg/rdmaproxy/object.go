package rdmaproxy

import (
	"math"
	"slices"
	"sync"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// object is the proxy's record of a host object.
//
// The host reuses a handle as soon as it has destroyed its object, so what an
// object holds belongs to the record and never to the handle. A request locks the
// record before it lets the host change or destroy the object, and a handle with
// no record is not passed on for that. The host's object under a locked record's
// handle is therefore always the record's own, with no lock across the file.
type object struct {
	typ    abi.Object
	handle uint32
	// serial orders a file's objects by creation.
	serial uint64

	mu     sync.Mutex
	dead   bool    // guarded by mu
	hasQPN bool    // guarded by mu
	qpn    uint32  // guarded by mu
	qp     qpState // guarded by mu
	access uint32  // guarded by mu
	// events is what the host said when it destroyed the object. Guarded by mu.
	events   [8]byte
	holdings []holding      // guarded by mu
	groups   map[group]bool // guarded by mu
	note     any            // guarded by mu; the driver's
}

// qpState is what later checks need to know of a queue pair.
type qpState struct {
	typ, port uint8
	pkeyIndex uint16
}

// group is an ATTACH_MCAST request without its reserved member.
type group [22]byte

// holding is something that must last while the host uses it.
type holding struct {
	slot driver.Slot
	// region is set for a pin, shared for a share in one, and release for all else.
	region  *pin.Region
	shared  *sharedPin
	release func()
}

func (h holding) drop() {
	if h.release != nil {
		h.release()
	}
	if h.region != nil {
		h.region.Release()
	}
	if h.shared != nil {
		h.shared.leave()
	}
}

// pages returns the pin that the holding keeps, or nil.
func (h holding) pages() *pin.Region {
	if h.shared != nil {
		return h.shared.region
	}
	return h.region
}

func dropAll(holdings []holding) {
	for _, h := range holdings {
		h.drop()
	}
}

func (o *object) dropSlot(slot driver.Slot) {
	o.holdings = slices.DeleteFunc(o.holdings, func(h holding) bool {
		if h.slot == slot {
			h.drop()
		}
		return h.slot == slot
	})
}

// pinned returns the pages of a memory region, or nil if it has none in the sandbox.
func (o *object) pinned() *pin.Region {
	for _, h := range o.holdings {
		if h.slot == driver.RegionSlot && h.region != nil {
			return h.region
		}
	}
	return nil
}

func (f *File) lookup(handle uint64) *object {
	if handle > math.MaxUint32 {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.objects[uint32(handle)]
}

// lock returns the locked record of a handle, or nil.
func (f *File) lock(handle uint64) *object {
	for {
		o := f.lookup(handle)
		if o == nil {
			return nil
		}
		o.mu.Lock()
		if !o.dead {
			return o
		}
		o.mu.Unlock()
	}
}

// insert may displace a record whose object the host has just destroyed.
func (f *File) insert(o *object) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.serial++
	o.serial = f.serial
	f.objects[o.handle] = o
}

// forget ends a locked record whose object the host no longer has.
func (f *File) forget(o *object) {
	o.dead = true
	f.mu.Lock()
	if f.objects[o.handle] == o {
		delete(f.objects, o.handle)
	}
	f.mu.Unlock()
	dropAll(o.holdings)
	o.holdings = nil
	f.giveObject(o)
}
