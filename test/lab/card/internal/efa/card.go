// Package efa plays an Elastic Fabric Adapter, with SRD and UD queue pairs.
package efa

import (
	"encoding/binary"

	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/layout"
	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/pci"
)

var le = binary.LittleEndian

// The registers in BAR 0. An address takes two.
const (
	regVersion, regControllerVersion, regCaps = 0, 4, 8
	regAdminBase, regAdminCaps                = 0x10, 0x18
	regAnswersBase, regAnswersCaps            = 0x20, 0x28
	regAdminDoorbell                          = 0x2c
	regControl, regStatus                     = 0x54, 0x58
	regRead, regReadAnswer                    = 0x5c, 0x60

	statusReady, statusResetting = 1, 8
)

const (
	// From doorbellsAt on, each UAR has a page with a word for each queue.
	doorbellsAt, uarSize = 0x10000, 4096
	maxQPs, maxCQs       = 256, 512
	// Each send queue has this much of BAR 2.
	sendQueueBAR, sendQueueRoom = 2, 1 << 18

	commandSize = 64
	mtu         = 8928
)

// Network is a set of cards that reach each other. An address handle is the
// index of a card.
type Network struct{ cards []*Card }

// Card is one EFA.
type Card struct {
	*pci.Function
	network *Network
	headers *layout.Headers
	index   int

	state
}

// state is what a reset clears.
type state struct {
	registers map[uint64]uint32
	doorbells map[uint64]func(uint32)
	taken     uint16
	answers   ring
	lastKey   uint32
	counters  layout.Values

	pds, uars map[uint32]bool
	eqs       map[uint32]*eventQueue
	cqs       map[uint32]*completionQueue
	qps       map[uint32]*queuePair
	regions   map[uint32]*region
}

// Add makes a card.
func (n *Network) Add(headers *layout.Headers, witness pci.Witness) *Card {
	id := pci.Identity{Vendor: 0x1d0f, Device: 0xefa1, Class: 0x020000, BAR0: 4 << 20, BAR2: maxQPs * sendQueueRoom}
	c := &Card{Function: pci.NewFunction(id, witness), network: n, headers: headers, index: len(n.cards)}
	c.Reset()
	n.cards = append(n.cards, c)
	return c
}

// Reset implements pci.Model.
func (c *Card) Reset() {
	const resetTenths, addressBits = 10, 64
	c.state = state{
		registers: map[uint64]uint32{regVersion: 1, regControllerVersion: 1, regCaps: resetTenths<<1 | addressBits<<8, regStatus: statusReady},
		doorbells: map[uint64]func(uint32){}, counters: layout.Values{}, pds: map[uint32]bool{}, uars: map[uint32]bool{},
		eqs: map[uint32]*eventQueue{}, cqs: map[uint32]*completionQueue{}, qps: map[uint32]*queuePair{}, regions: map[uint32]*region{},
	}
}

func (c *Card) guid() uint64 { return 0x0200_5eff_fe00_5381 + uint64(c.index) }

func (c *Card) gid() []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, 0xfe80<<48), c.guid())
}

// view lays one of the driver's structures over b.
func (c *Card) view(name string, b []byte) layout.View { return c.headers.View("efa_"+name, b) }

// Read implements pci.Model. The driver asks for a register by DMA instead.
func (*Card) Read(int, uint64, []byte) {}

// Write implements pci.Model.
func (c *Card) Write(bar int, offset uint64, data []byte) {
	switch {
	case bar == sendQueueBAR:
		if qp := c.qps[uint32(offset/sendQueueRoom)]; qp != nil && offset%sendQueueRoom < uint64(len(qp.sends)) {
			copy(qp.sends[offset%sendQueueRoom:], data)
		} else {
			c.Violation("a write at %#x of the card's memory, outside every send queue", offset)
		}
	case offset < doorbellsAt:
		c.writeRegister(offset, le.Uint32(data))
	case c.doorbells[offset] != nil:
		c.doorbells[offset](le.Uint32(data))
	default:
		c.Violation("a write at %#x, which is no queue's doorbell", offset)
	}
}

func (c *Card) address(register uint64) uint64 {
	return uint64(c.registers[register]) | uint64(c.registers[register+4])<<32
}

func (c *Card) writeRegister(register uint64, value uint32) {
	switch c.registers[register] = value; register {
	case regControl:
		if c.registers[regStatus] = statusReady; value&1 != 0 {
			c.Reset()
			c.registers[regStatus] |= statusResetting
		}
	case regRead:
		answer := le.AppendUint32(le.AppendUint32(nil, value), c.registers[uint64(value>>16)])
		pci.Publish(c.Span(c.address(regReadAnswer), 8, true), answer, 0)
	case regAnswersCaps:
		c.answers = ring{depth: uint64(value & 0xffff), stride: uint64(value >> 16 & 0xff)}
	case regAdminDoorbell:
		for depth := uint16(c.registers[regAdminCaps]); c.taken != uint16(value); c.taken++ {
			answer := c.execute(c.Load(c.address(regAdminBase)+uint64(c.taken%depth)*commandSize, commandSize))
			c.answers.push(c.Span(c.address(regAnswersBase)+c.answers.offset(), c.answers.stride, true), answer, flagsAt)
		}
		c.Interrupt(uint64(c.registers[regAnswersCaps] >> 24))
	}
}

// flagsAt is the byte of an answer or a completion that holds its phase.
const flagsAt = 3

// ring is a place in a queue whose phase bit flips with each lap.
type ring struct{ depth, stride, next uint64 }

func (r *ring) offset() uint64 { return r.next % r.depth * r.stride }

func (r *ring) push(slot, entry []byte, phaseAt int) {
	entry[phaseAt] |= byte(r.next/r.depth&1) ^ 1
	pci.Publish(slot, entry[:r.stride], 0)
	r.next++
}
