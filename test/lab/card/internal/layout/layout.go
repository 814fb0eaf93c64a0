// Package layout reads and writes firmware structures by the names in the
// kernel's headers. The offsets are the compiler's, from debugging information.
package layout

import (
	"debug/dwarf"
	"debug/elf"
	"fmt"
	"strings"
)

// bitwisePrefix starts the names of mlx5's structures, in which each byte of the
// declaration stands for one bit of a big-endian value. Others are plain C.
const bitwisePrefix = "mlx5_ifc_"

// Headers holds the structures and constants of an object file.
type Headers struct {
	structs   map[string]*structure
	constants map[string]uint64
}

type structure struct {
	name    string
	bitwise bool
	size    int
	members map[string]member
}

// member has its offset and size in bits. An array without a bound has no size.
type member struct {
	offset, size int
	nested       *structure
}

// Load reads an object file that was compiled with all of its types described.
func Load(path string) (*Headers, error) {
	file, err := elf.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := file.DWARF()
	if err != nil {
		return nil, err
	}
	h := &Headers{structs: make(map[string]*structure), constants: make(map[string]uint64)}
	for reader := data.Reader(); ; {
		entry, err := reader.Next()
		if entry == nil {
			return h, err
		}
		if entry.Tag != dwarf.TagStructType && entry.Tag != dwarf.TagEnumerationType {
			continue
		}
		typ, err := data.Type(entry.Offset)
		switch typ := typ.(type) {
		case *dwarf.StructType:
			h.structs[typ.StructName] = describe(typ, strings.HasPrefix(typ.StructName, bitwisePrefix))
		case *dwarf.EnumType:
			for _, constant := range typ.Val {
				h.constants[constant.Name] = uint64(constant.Val)
			}
		default:
			return nil, err
		}
	}
}

func describe(typ *dwarf.StructType, bitwise bool) *structure {
	unit := 8
	if bitwise {
		unit = 1
	}
	s := &structure{name: typ.StructName, bitwise: bitwise, size: int(typ.ByteSize) * unit, members: make(map[string]member)}
	for _, field := range typ.Field {
		m := member{offset: int(field.ByteOffset) * unit, size: int(max(field.Type.Size(), 0)) * unit}
		if nested, ok := field.Type.(*dwarf.StructType); ok {
			m.nested = describe(nested, bitwise)
		}
		s.members[field.Name] = m
	}
	return s
}

// Constant returns an enumerator. Like all look-ups here, it panics at an unknown name.
func (h *Headers) Constant(name string) uint64 {
	value, ok := h.constants[name]
	if !ok {
		panic("the headers have no constant " + name)
	}
	return value
}

// Has reports whether there is such a structure.
func (h *Headers) Has(name string) bool { return h.structs[name] != nil }

// View lays a structure over b.
func (h *Headers) View(name string, b []byte) View {
	if !h.Has(name) {
		panic("the headers have no structure " + name)
	}
	return View{h.structs[name], b}
}

// View is a structure at the start of some bytes. A path names a member, with
// dots between the names of nested ones.
type View struct {
	s *structure
	// Raw may go on past the structure.
	Raw []byte
}

func (v View) find(path string) member {
	at := member{nested: v.s}
	for name := range strings.SplitSeq(path, ".") {
		next, ok := at.nested.members[name]
		if !ok {
			panic(fmt.Sprintf("struct %s has no member %s", v.s.name, path))
		}
		next.offset += at.offset
		at = next
	}
	return at
}

// Get reads a member of at most 64 bits.
func (v View) Get(path string) (value uint64) {
	m := v.find(path)
	if !v.s.bitwise {
		for i, b := range v.Raw[m.offset/8:][:m.size/8] {
			value |= uint64(b) << (8 * i)
		}
		return value
	}
	for i := m.offset; i < m.offset+m.size; i++ {
		value = value<<1 | uint64(v.Raw[i/8]>>(7-i%8)&1)
	}
	return value
}

// ID is Get for the number of an object.
func (v View) ID(path string) uint32 { return uint32(v.Get(path)) }

// Is is Get for a flag.
func (v View) Is(path string) bool { return v.Get(path) != 0 }

// Set writes a member of at most 64 bits.
func (v View) Set(path string, value uint64) {
	m := v.find(path)
	if !v.s.bitwise {
		for i := range m.size / 8 {
			v.Raw[m.offset/8+i] = byte(value >> (8 * i))
		}
		return
	}
	for i := m.offset + m.size - 1; i >= m.offset; i, value = i-1, value>>1 {
		bit := 7 - i%8
		v.Raw[i/8] = v.Raw[i/8]&^(1<<bit) | byte(value&1)<<bit
	}
}

// Values holds numbers by path.
type Values map[string]uint64

// Fill sets several members.
func (v View) Fill(values Values) {
	for path, value := range values {
		v.Set(path, value)
	}
}

// Take copies members from another view of the same structure.
func (v View) Take(from View, paths ...string) {
	for _, path := range paths {
		if v.find(path).size > 64 {
			copy(v.Bytes(path), from.Bytes(path))
		} else {
			v.Set(path, from.Get(path))
		}
	}
}

// Bytes returns a member's bytes. An array without a bound has all that follow.
func (v View) Bytes(path string) []byte {
	m := v.find(path)
	if m.size == 0 {
		return v.Raw[m.offset/8:]
	}
	return v.Raw[m.offset/8:][:m.size/8]
}

// Sub returns a nested structure.
func (v View) Sub(path string) View {
	m := v.find(path)
	return View{m.nested, v.Raw[m.offset/8:]}
}

// Clone returns a copy of the structure alone.
func (v View) Clone() View { return View{v.s, append([]byte(nil), v.Raw[:v.s.size/8]...)} }
