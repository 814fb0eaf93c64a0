package driver

import (
	"math/bits"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Call is one request, as a driver's rules see it. It is valid until Prepare or
// Finish returns.
type Call interface {
	Verb() *abi.Verb
	// Param returns a value of the request, or zero if the request lacks it.
	Param(abi.Param) uint64
	// Has reports whether the request holds a param.
	Has(abi.Param) bool
	// Capable reports whether the calling task has a capability, such as
	// unix.CAP_NET_RAW.
	Capable(capability int) bool
	// Reach holds a path against the container's rules.
	Reach() reach.Checker
	// RequireRawAccess fails unless the caller may send or steer raw packets.
	RequireRawAccess() error
	// HoldPath has the host make an address handle, which the changed object keeps in PathSlot. It
	// returns so many bytes of the driver's response. It is for Prepare.
	HoldPath(path abi.Path, responseSize int) ([]byte, error)

	// Input returns an attribute as the sandbox sent it, or nil if it is absent.
	// It must not be changed.
	Input(attr uint16) []byte
	// Host returns an attribute as the host has it, or nil. In Prepare that is the
	// input, with each abi.Address zeroed. In Finish it is also the output, which
	// the sandbox gets next.
	Host(attr uint16) []byte

	// Pin pins a buffer for the object that the call creates or changes, and
	// returns the address to give to the host. It is for Prepare.
	Pin(Buffer) (uint64, error)
	// CopyIn copies at most abi.MaxLength bytes that the host will read during the
	// call, and returns the address to give to it. It is for Prepare.
	CopyIn(addr uint64, length int) (uint64, error)
	// CopyOut returns the address of a zeroed buffer that the host will write
	// during the call, and the buffer. On success it is copied to addr, unless
	// that is zero. It is for Prepare.
	CopyOut(addr uint64, length int) (uint64, []byte)

	// Hold has release called when the object that the call creates or changes
	// lets go of a slot, or at once if the call fails.
	Hold(slot Slot, release func())

	// ReserveQueues sets aside the most memory that the host could allocate for
	// the call's queues. It is for Prepare.
	ReserveQueues(bytes uint64) error
	// Queue charges one queue that the host did allocate, for as long as the object
	// or a mapping at offset lives. It is for Finish.
	Queue(slot Slot, offset, bytes uint64)

	// Count has the object that the call creates count as so many more. It is for Prepare.
	Count(objects uint64) error
	// Subscribe counts records against the cap on objects, until the file of events that
	// the attribute names is closed. It is for Prepare.
	Subscribe(attr uint16, records uint64) error

	// Release says that the host has let go of what the changed object had in a
	// slot before this call. It is for Finish.
	Release(Slot)

	// NoteQP counts the object as the container's queue pair of that number, and NotePeer as
	// leading along a path. They are for Finish.
	NoteQP(qpn uint32)
	NotePeer(abi.Path)
	// SetLife says how the object that the call creates is to end, where its type does
	// not. It is for Finish.
	SetLife(Life)

	// QP is the record of the queue pair that the call creates or changes.
	QP() *QP
	// State is the driver's own note on the object that the call creates, changes
	// or destroys. It is nil if there is no such object.
	State() *any
	// Scratch carries a value from Prepare to Finish.
	Scratch() *any
}

// QP is what later checks need to know of a queue pair. Type and State have the values of the verbs.
type QP struct {
	Number            uint32
	Type, State, Port uint8
	PKeyIndex         uint16
	// HasSent says that it has been ready to send.
	HasSent bool
}

// Slot tells apart the pins and queues of one object. A driver numbers its own
// from zero.
type Slot uint8

// The slots of the core.
const (
	// RegionSlot holds a memory region's pages.
	RegionSlot Slot = 255 - iota
	// PeerSlot and NumberSlot hold what NotePeer and NoteQP count.
	PeerSlot
	NumberSlot
	// PathSlot holds what HoldPath makes.
	PathSlot
)

// Buffer is sandbox memory that the host driver pins.
type Buffer struct {
	Addr, Length uint64
	Writable     bool
	Slot         Slot
	// Tentative says that a fault is expected, and is not worth a warning.
	Tentative bool
	// Spare is how much of the end only some kernels pin. It is left out if the
	// sandbox has no memory there.
	Spare uint64
	// Shared is for a host that pins a buffer once, and knows it again by its
	// address. Those of one address space then share a pin, and an address in the
	// Sentry that no other buffer gets while any of them lives.
	Shared bool
}

// PinField pins the buffer whose address is a member of the driver's input, and
// gives the host the Sentry's address in its place.
func PinField(c Call, member *abi.Field, b Buffer) error {
	b.Addr = member.Get(c.Input(abi.AttrDriverIn))
	addr, err := c.Pin(b)
	member.Put(c.Host(abi.AttrDriverIn), addr)
	return err
}

// PowerOfTwo rounds n up to a power of two.
func PowerOfTwo(n uint64) uint64 { return 1 << bits.Len64(max(n, 1)-1) }

// UsesSRQ reports whether a new queue pair receives through an SRQ.
func UsesSRQ(c Call) bool { return c.Param(abi.ParamIsSRQ) != 0 || c.Has(abi.ParamSRQ) }

// UsesIndTable reports whether a new queue pair receives through an indirection table.
func UsesIndTable(c Call) bool {
	return c.Param(abi.ParamCompMask)&abi.QPCompMaskIndTable != 0 || c.Has(abi.ParamIndTable)
}
