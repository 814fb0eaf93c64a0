// Package pci plays a PCI function for QEMU's vfio-user-pci device, and watches
// what the function does with the guest's memory.
package pci

import (
	"encoding/binary"
	"os"
)

var le = binary.LittleEndian

// Vectors is the number of a function's MSI-X interrupts.
const Vectors = 16

// ReportRegister is a byte of configuration space. A write to it has the
// function report the pages that it holds.
const ReportRegister = 0xf8

const msixBAR = 5

// Model is what makes a function a particular card.
type Model interface {
	Read(bar int, offset uint64, data []byte)
	Write(bar int, offset uint64, data []byte)
	Reset()
}

// Identity is what configuration space says of a function.
type Identity struct {
	Vendor, Device uint16
	Class          uint32
	// BAR0 and BAR2 are the sizes of two 64-bit BARs. The second may be zero.
	BAR0, BAR2 uint64
}

// Function is one PCI function. Its user serialises all calls with the lock that
// it gives to Serve.
type Function struct {
	Memory

	config  [4096]byte
	bars    [6]uint64
	vectors [Vectors]*os.File
}

// NewFunction returns a function that tells witness what it sees.
func NewFunction(id Identity, witness Witness) *Function {
	const (
		hasCapabilities   = 0x10
		prefetchable64    = 0xc
		expressAt, msixAt = 0x40, 0x80
		gen4x16, upToGen4 = 0x104, 0x1e
	)
	f := &Function{Memory: newMemory(witness), bars: [6]uint64{0: id.BAR0, 2: id.BAR2, msixBAR: 0x2000}}
	c := f.config[:]
	le.PutUint16(c, id.Vendor)
	le.PutUint16(c[2:], id.Device)
	le.PutUint32(c[8:], id.Class<<8)
	c[6], c[0x10], c[0x34] = hasCapabilities, prefetchable64, expressAt
	if id.BAR2 != 0 {
		c[0x18] = prefetchable64
	}
	copy(c[expressAt:], []byte{0x10, msixAt, 2, 0})
	le.PutUint32(c[expressAt+0xc:], gen4x16)
	le.PutUint16(c[expressAt+0x12:], gen4x16)
	c[expressAt+0x2c] = upToGen4
	copy(c[msixAt:], []byte{0x11, 0, Vectors - 1, 0})
	le.PutUint32(c[msixAt+4:], msixBAR)
	le.PutUint32(c[msixAt+8:], 0x1000|msixBAR)
	return f
}

// writeConfig keeps the command and device control registers. QEMU keeps the
// BARs and MSI-X itself.
func (f *Function) writeConfig(offset uint64, data []byte) {
	switch offset {
	case 4, 0x48:
		copy(f.config[offset:][:2], data)
	case ReportRegister:
		f.witness.Holds(f.heldOffsets())
	}
}

// Interrupt raises an MSI-X interrupt, if the guest has set it up.
func (f *Function) Interrupt(vector uint64) {
	if vector < Vectors && f.vectors[vector] != nil {
		_, _ = f.vectors[vector].Write(le.AppendUint64(nil, 1))
	}
}

// setVectors replaces the eventfds of some vectors, or of all if count is zero.
func (f *Function) setVectors(start, count int, eventfds []*os.File) {
	if count == 0 {
		start, count = 0, Vectors
	}
	for i := range count {
		if old := f.vectors[start+i]; old != nil {
			old.Close()
		}
		f.vectors[start+i] = nil
	}
	copy(f.vectors[start:], eventfds)
}
