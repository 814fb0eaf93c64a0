// Package firmware describes the commands of a ConnectX's firmware that a sandbox may send, and
// what it may read of their answers. The layouts are those of mlx5_ifc.h, as Linux, rdma-core, UCX,
// NVSHMEM and NCCL each have a part of it.
package firmware

import (
	"cmp"
	"math"
)

// Field is a member of a command or an answer. Bits count from the top of the first byte.
type Field struct {
	Name          string
	Offset, Width int
	// Only, unless it is zero, holds the bits of the value that may be set.
	Only uint64
}

func at(name string, offset, width int) Field { return Field{Name: name, Offset: offset, Width: width} }

func (f Field) only(bits uint64) Field { f.Only = bits; return f }

// A structure is where one begins in a command.
type structure int

func (s structure) at(name string, offset, width int) Field { return at(name, int(s)+offset, width) }

// Get returns a field of at most 64 bits. What b lacks reads as zero.
func (f Field) Get(b []byte) uint64 {
	first, last := f.Offset/8, (f.Offset+f.Width-1)/8
	if last >= len(b) {
		return 0
	}
	var value uint64
	for _, x := range b[first : last+1] {
		value = value<<8 | uint64(x)
	}
	return value >> (8*(last+1) - f.Offset - f.Width) & (1<<f.Width - 1)
}

// Put sets a field, unless b lacks it. Bits past the 64th from the right take the top one's value.
func (f Field) Put(b []byte, value uint64) {
	if f.Offset+f.Width > 8*len(b) {
		return
	}
	for i := range f.Width {
		bit := f.Offset + f.Width - 1 - i
		b[bit/8] = b[bit/8]&^(0x80>>(bit%8)) | byte(value>>min(i, 63)&1)<<(7-bit%8)
	}
}

// Bytes returns a field of whole bytes, or zeros if b lacks it.
func (f Field) Bytes(b []byte) []byte {
	if f.Offset+f.Width > 8*len(b) {
		return make([]byte, f.Width/8)
	}
	return b[f.Offset/8:][:f.Width/8]
}

func maskOf(size int, fields []Field) []byte {
	mask := make([]byte, size)
	for _, f := range fields {
		f.Put(mask, cmp.Or(f.Only, math.MaxUint64))
	}
	return mask
}
