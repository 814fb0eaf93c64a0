package verbgen

import (
	"fmt"
	"math"
	"slices"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Spoiler makes one mistake in a valid request. Linux forgives some.
type Spoiler struct {
	// Target is "header", an attribute or a field, and Mistake is what happens to it.
	Target, Mistake string
	Apply           func(*Client, *Request)
}

func (s Spoiler) String() string { return s.Target + ": " + s.Mistake }

// Spoilers lists the mistakes that can be made in a form, always in one order.
func Spoilers(form Form) []Spoiler {
	list := ioctlSpoilers()
	if form.Encoding.IsWrite() {
		list = writeSpoilers(form)
	}
	for i := range form.Verb.Attrs {
		attr := &form.Verb.Attrs[i]
		if form.Encoding.IsWrite() && attr.ID == abi.AttrWriteCmd {
			continue
		}
		list = append(list, attrSpoilers(form, attr)...)
		for j := range attr.Fields {
			if attr.Form != abi.Output {
				list = append(list, fieldSpoilers(attr, &attr.Fields[j])...)
			}
		}
	}
	return list
}

func tamper(target, mistake string, edit func(*Client, *Image)) Spoiler {
	return Spoiler{target, mistake, func(c *Client, r *Request) {
		earlier := r.Tamper
		r.Tamper = func(m *Image) {
			if earlier != nil {
				earlier(m)
			}
			edit(c, m)
		}
	}}
}

var unmappedRequest = tamper("header", "unmapped", func(c *Client, m *Image) { m.Addr = c.Unmapped })

func ioctlSpoilers() []Spoiler {
	header := func(mistake string, edit func(*abi.IoctlHeader)) Spoiler {
		return tamper("header", mistake, func(_ *Client, m *Image) {
			h := abi.ParseIoctlHeader(m.Bytes)
			edit(&h)
			h.Put(m.Bytes)
		})
	}
	count := func(n uint16) func(*abi.IoctlHeader) {
		return func(h *abi.IoctlHeader) { h.NumAttrs, h.Length = n, abi.IoctlHeaderSize+n*abi.WireAttrSize }
	}
	unknown := func(mistake string, id, flags uint16) Spoiler {
		return Spoiler{"unknown attribute", mistake, func(c *Client, r *Request) {
			r.Args = append(r.Args, &Arg{Attr: &abi.Attr{ID: id}, Flags: flags, Data: abi.ByteOrder.AppendUint64(nil, c.Buffer)})
		}}
	}
	return []Spoiler{
		unmappedRequest,
		header("wrong length", func(h *abi.IoctlHeader) { h.Length++ }),
		header("no attributes", count(0)),
		header("more than a page", count(4094)),
		header("reserved1", func(h *abi.IoctlHeader) { h.Reserved1 = 1 }),
		header("reserved2", func(h *abi.IoctlHeader) { h.Reserved2 = 1 }),
		header("wrong driver", func(h *abi.IoctlHeader) { h.DriverID++ }),
		header("unknown method", func(h *abi.IoctlHeader) { h.Method += 0x100 }),
		header("unknown object", func(h *abi.IoctlHeader) { h.Object += 0x100 }),
		unknown("mandatory", 30, abi.FlagMandatory),
		unknown("optional", 30, 0),
		unknown("mandatory, of a driver", abi.DriverNamespace+29, abi.FlagMandatory),
	}
}

func writeSpoilers(form Form) []Spoiler {
	// word edits the 16 bits at an offset of the headers.
	word := func(mistake string, at int, edit func(uint16) uint16) Spoiler {
		return tamper("header", mistake, func(_ *Client, m *Image) {
			abi.ByteOrder.PutUint16(m.Bytes[at:], edit(abi.ByteOrder.Uint16(m.Bytes[at:])))
		})
	}
	zero := func(uint16) uint16 { return 0 }
	more := func(n uint16) uint16 { return n + 1 }
	list := []Spoiler{
		unmappedRequest,
		tamper("header", "cut off", func(_ *Client, m *Image) { m.Count = abi.WriteHeaderSize - 1 }),
		tamper("header", "alone", func(_ *Client, m *Image) { m.Count = abi.WriteHeaderSize }),
		tamper("header", "count too high", func(_ *Client, m *Image) { m.Count += 8 }),
		word("unknown command", 0, func(n uint16) uint16 { return n | 0x80 }),
		word("unknown command flag", 2, more),
		word("in_words zero", 4, zero), word("in_words too high", 4, more), word("out_words zero", 6, zero),
	}
	if form.Encoding == ExtendedWrite {
		list = append(list, word("provider_in_words too high", 16, more), word("reserved", 20, more))
	}
	if form.Encoding == ExtendedWrite || form.Verb.Command.MinResponse > 0 {
		for _, bad := range badPointers {
			list = append(list, tamper("response", bad.mistake, func(c *Client, m *Image) { m.setResponse(bad.value(c, 0)) }))
		}
	}
	return list
}

// badValue replaces a valid value.
type badValue struct {
	mistake string
	value   func(c *Client, valid uint64) uint64
}

func constant(mistake string, value uint64) badValue {
	return badValue{mistake, func(*Client, uint64) uint64 { return value }}
}

var (
	allOnes     = constant("all ones", math.MaxUint64)
	badPointers = []badValue{
		constant("null", 0),
		{"unmapped", func(c *Client, _ uint64) uint64 { return c.Unmapped }},
		{"read-only", func(c *Client, _ uint64) uint64 { return c.ReadOnly }},
	}
	highBits = badValue{"high bits", func(_ *Client, valid uint64) uint64 { return valid ^ 1<<32 }}
	plusOne  = badValue{"plus one", func(_ *Client, valid uint64) uint64 { return valid + 1 }}
)

func attrSpoilers(form Form, attr *abi.Attr) []Spoiler {
	var list []Spoiler
	name := AttrName(attr)
	// add spoils the attribute, which it first adds if the request lacks it.
	add := func(mistake string, edit func(*Client, *Request, *Arg)) {
		list = append(list, Spoiler{name, mistake, func(c *Client, r *Request) { edit(c, r, c.ensure(r, attr)) }})
	}
	wire := func(mistake string, edit func(*Client, *abi.WireAttr)) {
		add(mistake, func(c *Client, r *Request, _ *Arg) {
			tamper("", "", func(c *Client, m *Image) { m.EditWire(attr.ID, func(w *abi.WireAttr) { edit(c, w) }) }).Apply(c, r)
		})
	}
	if isUsual(form.Verb, attr) {
		add("missing", func(_ *Client, r *Request, _ *Arg) { r.Remove(attr.ID) })
	} else {
		add("added", func(*Client, *Request, *Arg) {})
	}
	if !form.Encoding.IsWrite() {
		add("optional", func(_ *Client, _ *Request, a *Arg) { a.Flags = 0 })
	}
	if attr.Refusal != "" {
		return list
	}
	if attr.Form != abi.Reference {
		add("empty", func(_ *Client, _ *Request, a *Arg) { a.Resize(0) })
		add("short", func(_ *Client, _ *Request, a *Arg) { a.Resize(max(len(a.Data)-1, 0) &^ 3) })
		add("halved", func(_ *Client, _ *Request, a *Arg) { a.Resize(len(a.Data) / 2) })
		add("tail of zeros", func(_ *Client, _ *Request, a *Arg) { a.Resize(len(a.Data) + 16) })
	}
	if attr.Form == abi.Input {
		add("tail of ones", func(_ *Client, _ *Request, a *Arg) { a.Data = append(a.Data, slices.Repeat([]byte{1}, 16)...) })
	}
	if form.Encoding.IsWrite() {
		return list
	}
	add("repeated", func(_ *Client, r *Request, a *Arg) { r.Args = append(r.Args, a) })
	add("unknown flag", func(_ *Client, _ *Request, a *Arg) { a.Flags |= 1 << 15 })
	wire("reserved", func(_ *Client, w *abi.WireAttr) { w.Element = 1 << 8 })
	if attr.Form == abi.Reference {
		wire("has a length", func(_ *Client, w *abi.WireAttr) { w.Length = 8 })
	} else if attr.Form == abi.Output || usualSize(attr) > abi.InlineSize {
		for _, bad := range badPointers {
			wire(bad.mistake, func(c *Client, w *abi.WireAttr) { w.Data = bad.value(c, 0) })
		}
	}
	return list
}

func (c *Client) ensure(r *Request, attr *abi.Attr) *Arg {
	if a := r.Arg(attr.ID); a != nil {
		return a
	}
	return c.AddValid(r, attr)
}

func fieldSpoilers(attr *abi.Attr, field *abi.Field) (list []Spoiler) {
	name := FieldName(attr, field)
	if field.Size > abi.InlineSize {
		return []Spoiler{{name, allOnes.mistake, func(c *Client, r *Request) {
			copy(field.In(c.ensure(r, attr).Data), slices.Repeat([]byte{math.MaxUint8}, field.Size))
		}}}
	}
	for _, bad := range badValues(attr, field) {
		list = append(list, Spoiler{name, bad.mistake, func(c *Client, r *Request) {
			data := c.ensure(r, attr).Data
			field.Put(data, bad.value(c, field.Get(data)))
		}})
	}
	return list
}

func badValues(attr *abi.Attr, field *abi.Field) []badValue {
	values := []badValue{allOnes}
	if field.Size == 8 && field.Name == "" {
		values = append(values, highBits)
	}
	switch field.Kind {
	case abi.UsedHandle, abi.ChangedHandle, abi.DestroyedHandle:
		other := abi.ObjectPD
		if field.Object == other {
			other = abi.ObjectCQ
		}
		return append(values, constant("no such handle", Missing),
			badValue{"wrong type", func(c *Client, _ uint64) uint64 { return c.Shared(other) }})
	case abi.UsedFD:
		return append(values, constant("closed fd", Missing), constant("negative fd", math.MaxUint64-1),
			badValue{"fd of a file", func(c *Client, _ uint64) uint64 { return uint64(c.FDs[abi.FDInode]) }},
			badValue{"fd of async events", func(c *Client, _ uint64) uint64 { return c.Shared(abi.ObjectAsyncEvent) }},
			badValue{"fd of completions", func(c *Client, _ uint64) uint64 { return c.Shared(abi.ObjectCompChannel) }})
	case abi.Address:
		if field.Name == "response" {
			return nil
		}
		return slices.Concat(values, badPointers, []badValue{plusOne})
	case abi.NewHandle, abi.NewFD:
		return values
	}
	if attr.Name == "UVERBS_ATTR_WRITE_CMD" {
		return append(values, badValue{"unknown command", func(_ *Client, valid uint64) uint64 { return valid | 0x80 }})
	}
	values = append(values, plusOne, constant("top bit", 1<<(8*field.Size-1)))
	switch field.Param {
	case 0:
	case abi.ParamAccess, abi.ParamFlags:
		for bit := range 13 {
			values = append(values, constant(fmt.Sprint("bit ", bit), 1<<bit))
		}
	case abi.ParamType:
		for n := range uint64(12) {
			values = append(values, constant(fmt.Sprint("type ", n), n))
		}
	default:
		values = append(values, constant("zero", 0))
	}
	return values
}
