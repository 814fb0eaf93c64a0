package verbs

import (
	"math"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

const (
	// driverSlack follows a driver's buffers, and the attribute array for the sake of
	// an inline one. Drivers copy whole structs, whatever length was declared.
	driverSlack = 1024

	// The host has no such fd or handle. Sending one makes it give Linux's answer to
	// a bad one, in Linux's order among other errors.
	noFD     = math.MaxInt32
	noHandle = math.MaxUint32
)

// stage builds the host's request afresh from what was validated. No address or
// fd of the sandbox is in it: each stays void unless it is translated.
func (r *request) stage() {
	verb, count, slack := r.verb, 0, 0
	attrs, args := r.attrs()
	for i := range args {
		if args[i].present {
			count++
			if attrs[i].ID == abi.AttrDriverIn {
				slack = driverSlack
			}
		}
	}
	length := abi.IoctlHeaderSize + count*abi.WireAttrSize
	r.message = r.alloc(length + slack)[:length]
	// A literal would be built aside and copied, which stalls the CPU on each doorbell.
	var header abi.IoctlHeader
	header.Object, header.Method, header.DriverID = verb.Object, verb.Method, r.file.driverID
	header.Length, header.NumAttrs = uint16(length), uint16(count)
	header.Put(r.message)

	at := abi.IoctlHeaderSize
	for i := range args {
		if args[i].present {
			r.stageAttr(&attrs[i], &args[i], at)
			at += abi.WireAttrSize
		}
	}
	for _, at := range verb.Guarded {
		switch at.Field.Kind {
		case abi.Address, abi.NewHandle, abi.NewFD:
			r.set(at, 0)
		case abi.UsedFD:
			r.set(at, noFD)
		}
	}
}

func (r *request) stageAttr(attr *abi.Attr, a *arg, at int) {
	wire := abi.WireAttr{ID: attr.ID, Length: uint16(a.length), Flags: a.flags, Element: a.element}
	if attr.Vital {
		wire.Flags |= abi.FlagMandatory
	}
	switch {
	case attr.Form != abi.Output && a.length <= abi.InlineSize:
		a.host = r.message[at+abi.InlineOffset:][:len(a.input)]
	case attr.ID == abi.AttrDriverIn || attr.ID == abi.AttrDriverOut:
		a.host = r.alloc(a.length + driverSlack)[:a.length]
		wire.Data = addressOf(a.host)
	default:
		a.host = r.alloc(a.length)
		wire.Data = addressOf(a.host)
	}
	a.messageAt = at
	wire.Put(r.message[at:])
	if attr.ID == abi.AttrDriverIn && attr.Form != abi.Output && attr.Layout != nil {
		// A newer host may give the other bytes a meaning.
		attr.Layout.CopyMembers(a.host, a.input)
	} else if !attr.Withheld || r.task == nil {
		copy(a.host, a.input)
	}
}
