package verbs

import (
	"math"
	"slices"
	"sync"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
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
	life   driver.Life

	// mu guards the rest, for a request inside the file's gate. Once the gate is closed, they
	// belong to whoever closed it.
	mu     sync.Mutex
	dead   bool
	qp     driver.QP
	access uint32
	size   uint64
	// events is what the host said when it destroyed the object.
	events   [8]byte
	holdings []holding
	groups   map[group]bool
	// note is the driver's.
	note any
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

// takePins removes the holdings that keep pages, and returns them.
func (o *object) takePins() (pins []holding) {
	o.holdings = slices.DeleteFunc(o.holdings, func(h holding) bool {
		if h.pages() != nil {
			pins = append(pins, h)
		}
		return h.pages() != nil
	})
	return pins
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
	if len(o.groups) > 0 {
		f.container.Give(account.Objects, uint64(len(o.groups)))
	}
	f.device.GiveObject(o.typ.String())
}
