// Package verbgen builds uverbs requests from the table, valid and spoiled, in
// each encoding. Tests send them to the proxy and to real kernels alike.
package verbgen

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Encoding is a way to send a verb.
type Encoding uint8

// The encodings.
const (
	Method Encoding = iota
	InvokeWrite
	Write
	ExtendedWrite
)

func (e Encoding) String() string {
	return [...]string{"method", "invoke_write", "write", "extended_write"}[e]
}

// IsWrite tells write(2) from ioctl(2).
func (e Encoding) IsWrite() bool { return e == Write || e == ExtendedWrite }

// Form is a verb in one of its encodings.
type Form struct {
	Verb     *abi.Verb
	Encoding Encoding
}

func (f Form) String() string { return f.Verb.String() + "/" + f.Encoding.String() }

// Forms lists each verb of a table in each encoding that it has.
func Forms(table *abi.Table) []Form {
	var forms []Form
	for _, v := range table.Verbs() {
		switch {
		case v.Command == nil && v.Op == abi.OpUnknown:
			// INVOKE_WRITE is an encoding, and no verb of its own.
		case v.Command == nil:
			forms = append(forms, Form{v, Method})
		case v.Command.Extended():
			forms = append(forms, Form{v, InvokeWrite}, Form{v, ExtendedWrite})
		default:
			forms = append(forms, Form{v, InvokeWrite}, Form{v, Write})
		}
	}
	return forms
}

// Request is a request before it is encoded.
type Request struct {
	Form
	Args []*Arg
	// Tamper, if set, edits the encoded request.
	Tamper func(*Image)
}

// Arg is an attribute, or a buffer of a write command.
type Arg struct {
	Attr  *abi.Attr
	Flags uint16
	// Data is the input, or what an output buffer holds beforehand.
	Data []byte
}

// Arg returns the first attribute with an id, or nil.
func (r *Request) Arg(id uint16) *Arg {
	if i := slices.IndexFunc(r.Args, func(a *Arg) bool { return a.Attr.ID == id }); i >= 0 {
		return r.Args[i]
	}
	return nil
}

// Add returns an attribute, which it first adds, zeroed, if the request lacks it.
func (r *Request) Add(attr *abi.Attr) *Arg {
	a := r.Arg(attr.ID)
	if a == nil {
		a = &Arg{Attr: attr, Flags: abi.FlagMandatory, Data: make([]byte, usualSize(attr))}
		r.Args = append(r.Args, a)
	}
	return a
}

// Remove takes an attribute out.
func (r *Request) Remove(id uint16) {
	r.Args = slices.DeleteFunc(r.Args, func(a *Arg) bool { return a.Attr.ID == id })
}

// Resize cuts an attribute short, or pads it with zeros.
func (a *Arg) Resize(length int) {
	data := make([]byte, length)
	copy(data, a.Data)
	a.Data = data
}

func usualSize(attr *abi.Attr) int {
	const roomy = 256
	switch {
	case attr.Form == abi.Reference:
		return abi.InlineSize
	case attr.Layout != nil:
		// A member may lie in an array that follows the struct.
		size := attr.Layout.Size
		for _, field := range attr.Fields {
			size = max(size, (field.Offset+field.Size+3)&^3)
		}
		return size
	}
	return max(attr.Min, min(attr.Max, roomy))
}

// Set sets the input that FieldName calls name. It panics if there is none.
func (r *Request) Set(name string, value uint64) *Request {
	return r.SetAt(locate(r.Verb, name, false), value)
}

// SetParam sets a param, if the verb has it.
func (r *Request) SetParam(p abi.Param, value uint64) *Request {
	if at := r.Verb.Locate(p); at.Field != nil {
		r.SetAt(at, value)
	}
	return r
}

// SetAt sets a field.
func (r *Request) SetAt(at abi.Location, value uint64) *Request {
	at.Field.Put(r.Add(&r.Verb.Attrs[at.Attr]).Data, value)
	return r
}

// FieldName names a struct's member, or an attribute that is one value.
func FieldName(attr *abi.Attr, field *abi.Field) string {
	if field.Name != "" {
		return strings.TrimPrefix(field.Name, "base.")
	}
	return AttrName(attr)
}

// AttrName is an attribute's name without its prefix, in lower case.
func AttrName(attr *abi.Attr) string {
	if _, name, ok := strings.Cut(attr.Name, "ATTR_"); ok {
		return strings.ToLower(name)
	}
	return strings.ToLower(attr.Name)
}

// isNamed lets an attribute go by the end of its name, as in "pd_handle".
func isNamed(attr *abi.Attr, field *abi.Field, name string) bool {
	full := FieldName(attr, field)
	return full == name || (field.Name == "" && strings.HasSuffix(full, "_"+name))
}

func locate(verb *abi.Verb, name string, output bool) abi.Location {
	for i := range verb.Attrs {
		attr := &verb.Attrs[i]
		for j := range attr.Fields {
			if (attr.Form == abi.Output) == output && isNamed(attr, &attr.Fields[j], name) {
				return abi.Location{Attr: i, Field: &attr.Fields[j]}
			}
		}
	}
	panic(fmt.Sprintf("%v has no field %s", verb, name))
}
