// Package abi describes the Linux uverbs interface as data: the framing of its
// four encodings, and a table that says what every byte of every command and
// method is. The proxy's validation, translation and tracing all follow from
// the table.
package abi

import "encoding/binary"

// ByteOrder is the order of every integer in a request.
var ByteOrder = binary.LittleEndian

// VerbsIoctl is RDMA_VERBS_IOCTL, the one ioctl of a uverbs file.
const VerbsIoctl = 0xc0181b01

// Sizes of the framing.
const (
	IoctlHeaderSize    = 24
	WireAttrSize       = 16
	WriteHeaderSize    = 8
	ExtendedHeaderSize = 16

	// InlineSize is the longest input that travels inside its attribute.
	InlineSize = 8
	// InlineOffset is where in an attribute such an input starts.
	InlineOffset = 8
	// MaxLength is the longest buffer that an attribute can describe.
	MaxLength = 1<<16 - 1
)

// Flags of an attribute on the wire.
const (
	FlagMandatory   = 1 << 0
	FlagValidOutput = 1 << 1
)

// The parts of a write command's number.
const (
	CommandMask     = 0xff
	CommandExtended = 1 << 31
)

// The attributes that carry a write command, and a driver's private data.
const (
	AttrCoreIn    = 0
	AttrCoreOut   = 1
	AttrWriteCmd  = 2
	AttrDriverIn  = 0x1000
	AttrDriverOut = 0x1001
)

// IoctlHeader is struct ib_uverbs_ioctl_hdr.
type IoctlHeader struct {
	Length    uint16
	Object    Object
	Method    uint16
	NumAttrs  uint16
	Reserved1 uint64
	DriverID  uint32
	Reserved2 uint32
}

// ParseIoctlHeader reads a header from the start of b.
func ParseIoctlHeader(b []byte) IoctlHeader {
	return IoctlHeader{
		Length:    ByteOrder.Uint16(b),
		Object:    Object(ByteOrder.Uint16(b[2:])),
		Method:    ByteOrder.Uint16(b[4:]),
		NumAttrs:  ByteOrder.Uint16(b[6:]),
		Reserved1: ByteOrder.Uint64(b[8:]),
		DriverID:  ByteOrder.Uint32(b[16:]),
		Reserved2: ByteOrder.Uint32(b[20:]),
	}
}

// Put writes the header to the start of b.
func (h *IoctlHeader) Put(b []byte) {
	b = b[:IoctlHeaderSize]
	ByteOrder.PutUint16(b, h.Length)
	ByteOrder.PutUint16(b[2:], uint16(h.Object))
	ByteOrder.PutUint16(b[4:], h.Method)
	ByteOrder.PutUint16(b[6:], h.NumAttrs)
	ByteOrder.PutUint64(b[8:], h.Reserved1)
	ByteOrder.PutUint32(b[16:], h.DriverID)
	ByteOrder.PutUint32(b[20:], h.Reserved2)
}

// WireAttr is struct ib_uverbs_attr.
type WireAttr struct {
	ID     uint16
	Length uint16
	Flags  uint16
	// Element chooses the variant of an Enum, and is reserved otherwise.
	Element uint16
	Data    uint64
}

// ParseWireAttr reads an attribute from the start of b.
func ParseWireAttr(b []byte) WireAttr {
	return WireAttr{
		ID:      ByteOrder.Uint16(b),
		Length:  ByteOrder.Uint16(b[2:]),
		Flags:   ByteOrder.Uint16(b[4:]),
		Element: ByteOrder.Uint16(b[6:]),
		Data:    ByteOrder.Uint64(b[InlineOffset:]),
	}
}

// Put writes the attribute to the start of b.
func (a *WireAttr) Put(b []byte) {
	b = b[:WireAttrSize]
	ByteOrder.PutUint16(b, a.ID)
	ByteOrder.PutUint16(b[2:], a.Length)
	ByteOrder.PutUint16(b[4:], a.Flags)
	ByteOrder.PutUint16(b[6:], a.Element)
	ByteOrder.PutUint64(b[InlineOffset:], a.Data)
}

// IsFilled reports whether the attribute at the start of b has FlagValidOutput.
func IsFilled(b []byte) bool { return ByteOrder.Uint16(b[4:])&FlagValidOutput != 0 }

// WriteHeader is struct ib_uverbs_cmd_hdr. Its words have four bytes, or eight
// in an extended command.
type WriteHeader struct {
	Command  uint32
	InWords  uint16
	OutWords uint16
}

// ParseWriteHeader reads a header from the start of b.
func ParseWriteHeader(b []byte) WriteHeader {
	return WriteHeader{
		Command:  ByteOrder.Uint32(b),
		InWords:  ByteOrder.Uint16(b[4:]),
		OutWords: ByteOrder.Uint16(b[6:]),
	}
}

// ExtendedHeader is struct ib_uverbs_ex_cmd_hdr.
type ExtendedHeader struct {
	Response       uint64
	DriverInWords  uint16
	DriverOutWords uint16
	Reserved       uint32
}

// ParseExtendedHeader reads a header from the start of b.
func ParseExtendedHeader(b []byte) ExtendedHeader {
	return ExtendedHeader{
		Response:       ByteOrder.Uint64(b),
		DriverInWords:  ByteOrder.Uint16(b[8:]),
		DriverOutWords: ByteOrder.Uint16(b[10:]),
		Reserved:       ByteOrder.Uint32(b[12:]),
	}
}
