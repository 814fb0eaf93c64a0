package abi

import "golang.org/x/sys/unix"

// Form says how an attribute travels. The wire does not tell.
type Form uint8

// The forms of attribute.
const (
	// Input is inline up to InlineSize bytes, and behind a pointer above that.
	Input Form = iota
	// Output is always behind a pointer.
	Output
	// Reference is a handle or an fd, held in the data word with no length.
	Reference
	// Enum is an Input with a choice of variants.
	Enum
)

// Attr describes one attribute of a method, or one buffer of a command.
type Attr struct {
	// Name is the attribute's id in the kernel's headers.
	Name string
	ID   uint16
	Form Form
	// Min and Max bound the length.
	Min, Max int
	// Extensible allows more than Max bytes, if those of an input are zero.
	Extensible bool
	Required   bool
	// Vital says that the attribute changes what others mean, so a host that does
	// not know it must fail, whatever the caller allowed.
	Vital bool
	// Withheld says that the host gets zeros, unless a rule writes what it has checked.
	Withheld bool
	// Variants is the number of an Enum's variants.
	Variants int
	// Layout is the struct that the attribute holds, if any.
	Layout *Struct
	// Fields describes the bytes. Those that it leaves out are plain.
	Fields []Field
	// Refusal, if set, says why the attribute never reaches the host.
	Refusal string
}

// In describes an input that is one value.
func In(id uint16, name string, value Field) Attr {
	return Attr{Name: name, ID: id, Form: Input, Min: value.Size, Max: value.Size, Required: true, Fields: []Field{value}}
}

// Flags describes an input of four or eight bytes that may hold the flags in mask.
func Flags(id uint16, name string, mask uint64, param Param) Attr {
	a := In(id, name, U64("").Within(mask, unix.EINVAL).As(param))
	a.Min = 4
	return a
}

// InBytes describes an input of plain bytes.
func InBytes(id uint16, name string, minLength, maxLength int) Attr {
	return Attr{Name: name, ID: id, Form: Input, Min: minLength, Max: maxLength, Required: true}
}

// InStruct describes an input that later kernels may extend.
func InStruct(id uint16, name string, layout *Struct) Attr {
	a := InBytes(id, name, layout.Size, layout.Size)
	a.Extensible, a.Layout, a.Fields = true, layout, layout.Fields
	return a
}

// Out describes an output that is one value.
func Out(id uint16, name string, value Field) Attr { return In(id, name, value).output() }

// OutBytes describes an output of plain bytes.
func OutBytes(id uint16, name string, minLength, maxLength int) Attr {
	return InBytes(id, name, minLength, maxLength).output()
}

// OutStruct describes an output that later kernels may extend.
func OutStruct(id uint16, name string, layout *Struct) Attr {
	return InStruct(id, name, layout).output()
}

// Ref describes a handle or an fd. The value must be a U64.
func Ref(id uint16, name string, value Field) Attr {
	return Attr{Name: name, ID: id, Form: Reference, Required: true, Fields: []Field{value}}
}

// HandleRef describes a handle.
func HandleRef(id uint16, name string, kind Kind, object Object) Attr {
	return Ref(id, name, U64("").Handle(kind, object))
}

// Refused describes an attribute that the kernel has and the proxy will not
// pass on. It is dropped if the caller marked it optional.
func Refused(id uint16, name, reason string) Attr {
	return Attr{Name: name, ID: id, Refusal: reason}
}

// Optional lets the caller leave the attribute out.
func (a Attr) Optional() Attr { a.Required = false; return a }

func (a Attr) output() Attr { a.Form = Output; return a }

// fixed forbids a struct to grow.
func (a Attr) fixed() Attr { a.Extensible = false; return a }

// DriverData returns the two attributes that carry a driver's private structs,
// for a method that has them.
func DriverData() []Attr {
	in := InBytes(AttrDriverIn, "UVERBS_ATTR_UHW_IN", 0, 0).Optional()
	in.Extensible = true
	return []Attr{OutBytes(AttrDriverOut, "UVERBS_ATTR_UHW_OUT", 0, MaxLength).Optional(), in}
}
