package abi

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Kind says what a field holds, and so what the proxy must do with it.
type Kind uint8

// The kinds of field.
const (
	// Plain means the same to the sandbox and to the host.
	Plain Kind = iota
	// Secret is Plain, but never logged.
	Secret
	// Address points into the sandbox. The host gets zero, unless a rule
	// translates it.
	Address
	// Hidden is an output that the sandbox reads as zero: the bits of Mask, or
	// the whole field if there are none.
	Hidden
	// UsedHandle names an object that the verb only refers to.
	UsedHandle
	// NewHandle receives the object that the verb creates.
	NewHandle
	// ChangedHandle names an object whose pins or attachments the verb may change.
	ChangedHandle
	// DestroyedHandle names the object that the verb destroys.
	DestroyedHandle
	// UsedFD is a sandbox fd, to be replaced by the host fd behind it.
	UsedFD
	// NewFD receives a host fd, to be wrapped in a sandbox fd.
	NewFD
)

// FDKind says what an fd must refer to.
type FDKind uint8

// The kinds of fd.
const (
	// FDEvents is a file of events that a uverbs file created.
	FDEvents FDKind = iota
	// FDDMABuf is a dma-buf. It is held for the life of the new object.
	FDDMABuf
	// FDInode is any file, whose inode is a key for sharing. It is held for the
	// life of the new object.
	FDInode
	// FDEventFD is an eventfd that the host will signal.
	FDEventFD
)

// Field is a range of bytes with one meaning.
type Field struct {
	// Name is the C member, and is empty for an attribute that is one value.
	Name         string
	Offset, Size int
	Kind         Kind
	Param        Param
	// Object is the type of a handle.
	Object Object
	// AnyObject says that the host takes a handle of another type too.
	AnyObject bool
	// FD is the type of a UsedFD.
	FD FDKind
	// Mask holds the flags that may be set, if MaskErrno is not zero.
	Mask      uint64
	MaskErrno unix.Errno
	// Unlogged keeps a field of any kind out of traces, as Secret does.
	Unlogged bool
	// OffersPaging marks a Hidden output that is shown with on-demand paging.
	OffersPaging bool

	align int
}

// U8 starts the description of a one-byte field.
func U8(name string) Field { return Field{Name: name, Size: 1, align: 1} }

// U16 starts the description of a two-byte field.
func U16(name string) Field { return Field{Name: name, Size: 2, align: 2} }

// U32 starts the description of a four-byte field.
func U32(name string) Field { return Field{Name: name, Size: 4, align: 4} }

// U64 starts the description of an eight-byte field.
func U64(name string) Field { return Field{Name: name, Size: 8, align: 8} }

// Bytes describes an array or a nested struct of plain values.
func Bytes(name string, size int) Field { return Field{Name: name, Size: size, Kind: Secret, align: 1} }

// Skip stands for members that are of no concern to the proxy. In a driver's
// input, the host gets zeros there.
func Skip(size int) Field { return Bytes("", size) }

// Reserved stands for at most eight bytes of an input that Linux refuses, with
// errno, unless they are zero.
func Reserved(size int, errno unix.Errno) Field {
	return Field{Size: size, MaskErrno: errno, Unlogged: true, align: 1}
}

// Is sets the field's kind.
func (f Field) Is(kind Kind) Field { f.Kind = kind; return f }

// As names the field for rules.
func (f Field) As(param Param) Field { f.Param = param; return f }

// Within allows only the flags in mask; others fail with errno.
func (f Field) Within(mask uint64, errno unix.Errno) Field {
	f.Mask, f.MaskErrno = mask, errno
	return f
}

func (f Field) paging() Field { f.OffersPaging = true; return f }

// Hiding makes the given bits of an output read as zero.
func (f Field) Hiding(bits uint64) Field { f.Kind, f.Mask = Hidden, bits; return f }

// Handle makes the field a handle of the given kind and type.
func (f Field) Handle(kind Kind, object Object) Field {
	f.Kind, f.Object = kind, object
	if kind != UsedHandle {
		f.Param = ParamSubject
	}
	return f
}

// UsesFD makes the field a sandbox fd.
func (f Field) UsesFD(kind FDKind) Field { f.Kind, f.FD = UsedFD, kind; return f }

// In returns the part of b that holds the field. A short b gives less, or nothing.
func (f *Field) In(b []byte) []byte {
	return b[min(f.Offset, len(b)):min(f.Offset+f.Size, len(b))]
}

// Get reads the field from b. Bytes that b lacks read as zero.
func (f *Field) Get(b []byte) uint64 {
	in := f.In(b)
	if len(in) == 4 {
		return uint64(ByteOrder.Uint32(in))
	}
	var word [8]byte
	copy(word[:], in)
	return ByteOrder.Uint64(word[:])
}

// Put writes the field, as far as b holds it.
func (f *Field) Put(b []byte, value uint64) {
	in := f.In(b)
	if len(in) == 4 {
		ByteOrder.PutUint32(in, uint32(value))
		return
	}
	var word [8]byte
	ByteOrder.PutUint64(word[:], value)
	copy(in, word[:])
}

// Struct is the layout of a C struct.
type Struct struct {
	// Name is the struct's tag in the kernel's headers.
	Name   string
	Size   int
	Fields []Field
}

// NewStruct lays fields out as a C compiler does.
func NewStruct(name string, fields ...Field) *Struct {
	s := &Struct{Name: name}
	align := 1
	for _, f := range fields {
		f.Offset = roundUp(s.Size, f.align)
		s.Size = f.Offset + f.Size
		align = max(align, f.align)
		if f.Name != "" || f.MaskErrno != 0 {
			s.Fields = append(s.Fields, f)
		}
	}
	s.Size = roundUp(s.Size, align)
	return s
}

// Field returns the named member. It panics if there is none, and is meant for
// package initialisation.
func (s *Struct) Field(name string) *Field {
	for i := range s.Fields {
		if f := &s.Fields[i]; f.Name == name {
			return f
		}
	}
	panic(fmt.Sprintf("struct %s has no member %s", s.Name, name))
}

// CopyMembers copies the members, and none of the bytes between them.
func (s *Struct) CopyMembers(dst, src []byte) {
	for i := range s.Fields {
		f := &s.Fields[i]
		copy(f.In(dst), f.In(src))
	}
}

// Through returns the length of the struct up to the end of the named member.
func (s *Struct) Through(name string) int {
	f := s.Field(name)
	return f.Offset + f.Size
}

// nested returns fields as the members of a struct member.
func nested(member string, fields ...Field) []Field {
	renamed := make([]Field, len(fields))
	for i, f := range fields {
		f.Name = member + "." + f.Name
		renamed[i] = f
	}
	return renamed
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }
