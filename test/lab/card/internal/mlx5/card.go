// Package mlx5 plays a ConnectX-6 with one port, as RoCE or as InfiniBand. It
// carries RC, UC, UD and DC traffic, and no Ethernet frames.
package mlx5

import (
	"encoding/binary"
	"sync"
	"time"

	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/layout"
	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/pci"
)

var be = binary.BigEndian

// The parts of BAR 0.
const (
	barSize = 32 << 20

	regFirmware, regInterface       = 0, 4
	regCommandsHigh, regCommandsLow = 0x10, 0x14
	regCommandDoorbell              = 0x18
	regClockHigh, regClockLow       = 0x1000, 0x1004
	regHealth                       = 0x1010

	uarSize, firstUAR     = 4096, 16
	memicStart, memicSize = 16 << 20, 128 << 10
)

// Network is a set of cards that reach each other.
type Network struct {
	// LineRate, unless it is zero, is the bytes a second that each card can send.
	LineRate float64
	cards    []*Card
}

// Card is one ConnectX.
type Card struct {
	*pci.Function
	// OffersEverything has it claim more than it can do, as a card that is newer than the proxy would seem to.
	OffersEverything bool

	network  *Network
	lock     sync.Locker
	headers  *layout.Headers
	commands map[uint16]command
	roce     bool
	lid      uint16
	started  time.Time
	// waking says that a timer will look at the waiting queue pairs.
	waking bool
	// busyUntil is when the wire will have carried what was sent.
	busyUntil time.Time

	state
}

// state is what a reset clears.
type state struct {
	commandQueue uint64
	heartbeat    uint32
	lastID       uint32
	mtu          uint64
	memic        [memicSize]byte
	counters     counters

	gids map[uint32]gid
	// gidEntries holds them as the driver gave them.
	gidEntries map[uint32][]byte
	uars       map[uint32]bool
	contexts   map[uint32]bool
	eqs        map[uint32]*eventQueue
	cqs        map[uint32]*completionQueue
	qps        map[uint32]*queuePair
	srqs       map[uint32]*sharedQueue
	keys       map[uint32]*memoryKey
	umems      map[uint32]*umem
	waiting    map[*queuePair]bool
	// faults holds, by its token, the queue pair whose request waits for each.
	faults    map[uint32]*queuePair
	lastToken uint32
	// metAbsentPage says why the last key did not resolve.
	metAbsentPage bool
	// gsi is queue pair 1, which carries the connection manager's datagrams.
	gsi *queuePair
}

// Add makes a card. Its timers take lock, which must guard the whole network.
func (n *Network) Add(headers *layout.Headers, witness pci.Witness, lock sync.Locker, roce bool) *Card {
	id := pci.Identity{Vendor: 0x15b3, Device: 0x101b, Class: 0x020700, BAR0: barSize}
	if roce {
		id.Class = 0x020000
	}
	c := &Card{
		Function: pci.NewFunction(id, witness), network: n, lock: lock, headers: headers, commands: commandTable(headers),
		roce: roce, lid: uint16(len(n.cards) + 1), started: time.Now(),
	}
	c.Reset()
	n.cards = append(n.cards, c)
	return c
}

// Reset implements pci.Model.
func (c *Card) Reset() {
	c.state = state{
		// No two cards start with the same numbers, so traffic to the wrong one fails.
		lastID: uint32(c.lid) << 14, mtu: 1522,
		gids: map[uint32]gid{}, gidEntries: map[uint32][]byte{}, uars: map[uint32]bool{}, contexts: map[uint32]bool{},
		eqs: map[uint32]*eventQueue{}, cqs: map[uint32]*completionQueue{}, qps: map[uint32]*queuePair{},
		srqs: map[uint32]*sharedQueue{}, keys: map[uint32]*memoryKey{}, umems: map[uint32]*umem{}, waiting: map[*queuePair]bool{},
		faults: map[uint32]*queuePair{},
	}
}

// The addresses are from the range that is kept for documentation.
func (c *Card) mac() uint64  { return 0x0200_5e00_5300 + uint64(c.lid) }
func (c *Card) guid() uint64 { return 0x0200_5eff_fe00_5300 + uint64(c.lid) }

// clock runs at 1 GHz.
func (c *Card) clock() uint64 { return uint64(time.Since(c.started)) }

// view lays one of mlx5_ifc.h's structures over b.
func (c *Card) view(name string, b []byte) layout.View { return c.headers.View(structName(name), b) }

func structName(name string) string { return "mlx5_ifc_" + name + "_bits" }

// Read implements pci.Model.
func (c *Card) Read(_ int, offset uint64, data []byte) {
	if offset-memicStart < memicSize {
		copy(data, c.memic[offset-memicStart:])
		return
	}
	var value uint32
	switch offset &^ 3 {
	case regFirmware:
		const major, minor = 20, 39
		value = minor<<16 | major
	case regInterface:
		const revision, subminor = 5, 1000
		value = revision<<16 | subminor
	case regCommandsLow:
		value = logCommandSlots<<4 | logCommandSize
	case regClockHigh:
		value = uint32(c.clock() >> 32)
	case regClockLow:
		value = uint32(c.clock())
	case regHealth:
		c.heartbeat++
		value = c.heartbeat & idMask
	}
	copy(data, be.AppendUint32(nil, value)[offset&3:])
}

// Write implements pci.Model.
func (c *Card) Write(_ int, offset uint64, data []byte) {
	switch {
	case offset == regCommandsHigh:
		c.commandQueue = uint64(be.Uint32(data)) << 32
	case offset == regCommandsLow:
		c.commandQueue = c.commandQueue>>32<<32 | uint64(be.Uint32(data)&^0xfff)
	case offset == regCommandDoorbell:
		for slot := range uint64(1 << logCommandSlots) {
			if be.Uint32(data)>>slot&1 != 0 {
				c.runSlot(slot)
			}
		}
	case offset-memicStart < memicSize:
		copy(c.memic[offset-memicStart:], data)
	case offset >= firstUAR*uarSize:
		c.doorbell(uint32(offset/uarSize), offset%uarSize, data)
	}
}

func (c *Card) doorbell(uar uint32, offset uint64, data []byte) {
	const armCQ, blueFlame, blueFlameSize = 0x20, 0x800, 0x100
	switch {
	case !c.uars[uar]:
		c.Violation("a write to UAR %d, which is not allocated", uar)
	case len(data) != 8:
		// An event queue's doorbell. Events interrupt whether or not it is armed.
	case offset == armCQ:
		if cq := c.cqs[be.Uint32(data[4:])&idMask]; cq != nil {
			c.arm(cq, be.Uint32(data))
		}
	case offset >= blueFlame && offset%blueFlameSize == 0:
		// The rest of a BlueFlame copy is in the ring too.
		qp := c.qps[be.Uint32(data[4:])>>8]
		if qp != nil && qp.uar != uar {
			c.Violation("the doorbell of queue pair %#x rang on UAR %d, and not on its own", qp.id, uar)
		} else if qp != nil {
			c.run(qp)
		}
	}
}
