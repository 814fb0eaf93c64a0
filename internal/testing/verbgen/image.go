package verbgen

import (
	"slices"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Image is an encoded request with its buffers, as it lies in the caller's memory.
type Image struct {
	Form
	// Bytes go to the address Base.
	Bytes []byte
	Base  uint64
	// Addr is the argument of the system call, and Count the length of a write.
	Addr, Count uint64

	places []place
}

// place says where in Bytes an attribute has its entry and its data.
type place struct {
	id                 uint16
	wire, data, length int
}

// Encode lays the request out for the address base.
func (r *Request) Encode(base uint64, driverID uint32) *Image {
	m := &Image{Form: r.Form, Base: base, Addr: base}
	if r.Encoding.IsWrite() {
		m.encodeWrite(r)
	} else {
		m.encodeIoctl(r, driverID)
	}
	if r.Tamper != nil {
		r.Tamper(m)
	}
	return m
}

func (m *Image) encodeIoctl(r *Request, driverID uint32) {
	m.Bytes = make([]byte, abi.IoctlHeaderSize+len(r.Args)*abi.WireAttrSize)
	header := abi.IoctlHeader{
		Length: uint16(len(m.Bytes)), Object: r.Verb.Object, Method: r.Verb.Method, NumAttrs: uint16(len(r.Args)), DriverID: driverID,
	}
	header.Put(m.Bytes)
	for i, a := range r.Args {
		p := place{id: a.Attr.ID, wire: abi.IoctlHeaderSize + i*abi.WireAttrSize, length: len(a.Data)}
		wire := abi.WireAttr{ID: a.Attr.ID, Length: uint16(len(a.Data)), Flags: a.Flags}
		if a.Attr.Form == abi.Reference {
			wire.Length = 0
		}
		if a.Attr.Form != abi.Output && len(a.Data) <= abi.InlineSize {
			p.data = p.wire + abi.InlineOffset
		} else {
			p.data = len(m.Bytes)
			wire.Data = m.Base + uint64(p.data)
			m.Bytes = append(m.Bytes, make([]byte, (len(a.Data)+7)&^7)...)
		}
		wire.Put(m.Bytes[p.wire:])
		copy(m.Bytes[p.data:], a.Data)
		m.places = append(m.places, p)
	}
}

func (m *Image) encodeWrite(r *Request) {
	command, word, headers := r.Verb.Command, 4, abi.WriteHeaderSize
	if r.Encoding == ExtendedWrite {
		word, headers = 8, headers+abi.ExtendedHeaderSize
	}
	m.Bytes = make([]byte, headers)
	// add appends a buffer, and returns its length in words.
	add := func(id uint16) uint16 {
		a := r.Arg(id)
		if a == nil || (id >= abi.DriverNamespace && r.Encoding == Write && !command.HasDriverData) {
			return 0
		}
		words := (len(a.Data) + word - 1) / word
		m.places = append(m.places, place{id: id, data: len(m.Bytes), length: len(a.Data)})
		m.Bytes = slices.Concat(m.Bytes, a.Data, make([]byte, words*word-len(a.Data)))
		return uint16(words)
	}
	coreIn, driverIn := add(abi.AttrCoreIn), add(abi.AttrDriverIn)
	m.Count = uint64(len(m.Bytes))
	coreOut, driverOut := add(abi.AttrCoreOut), add(abi.AttrDriverOut)

	abi.ByteOrder.PutUint32(m.Bytes, command.Number)
	if r.Encoding == ExtendedWrite {
		m.putWords(4, coreIn, coreOut)
		m.putWords(16, driverIn, driverOut)
	} else {
		m.putWords(4, uint16(m.Count/4), coreOut+driverOut)
	}
	if (r.Encoding == Write && command.MinResponse > 0) || (r.Encoding == ExtendedWrite && coreOut+driverOut > 0) {
		m.setResponse(m.Base + m.Count)
	}
}

func (m *Image) putWords(at int, in, out uint16) {
	abi.ByteOrder.PutUint16(m.Bytes[at:], in)
	abi.ByteOrder.PutUint16(m.Bytes[at+2:], out)
}

// setResponse sets a write's response address, which follows the header in both kinds.
func (m *Image) setResponse(addr uint64) {
	response := abi.U64("response")
	response.Put(m.Bytes[abi.WriteHeaderSize:], addr)
}

func (m *Image) place(id uint16) place {
	if i := slices.IndexFunc(m.places, func(p place) bool { return p.id == id }); i >= 0 {
		return m.places[i]
	}
	return place{}
}

// Data returns the bytes of an attribute, which are none if it is absent.
func (m *Image) Data(id uint16) []byte {
	p := m.place(id)
	return m.Bytes[p.data : p.data+p.length]
}

// Wire returns an attribute's entry in an ioctl.
func (m *Image) Wire(id uint16) abi.WireAttr { return abi.ParseWireAttr(m.Bytes[m.place(id).wire:]) }

// EditWire changes an attribute's entry in an ioctl.
func (m *Image) EditWire(id uint16, edit func(*abi.WireAttr)) {
	wire := m.Wire(id)
	edit(&wire)
	wire.Put(m.Bytes[m.place(id).wire:])
}

// At reads a field.
func (m *Image) At(at abi.Location) uint64 { return at.Field.Get(m.Data(m.Verb.Attrs[at.Attr].ID)) }

// Output reads the output that FieldName calls name. It panics if there is none.
func (m *Image) Output(name string) uint64 { return m.At(locate(m.Verb, name, true)) }

// Created reads the handle or the fd that the request created, if it is that kind of verb.
func (m *Image) Created() (id uint64, ok bool) {
	for _, at := range m.Verb.Guarded {
		if at.Field.Kind == abi.NewHandle || at.Field.Kind == abi.NewFD {
			return m.At(at), true
		}
	}
	return 0, false
}
