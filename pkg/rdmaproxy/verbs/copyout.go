package verbs

import (
	"bytes"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// copyOut gives the sandbox the outputs that the host has filled. Some are filled
// by a failure, such as POST_SEND's.
func (r *request) copyOut(succeeded bool) error {
	wireChanged := false
	for _, at := range r.verb.Guarded {
		wireChanged = r.finishField(at, succeeded) || wireChanged
	}
	attrs, args := r.attrs()
	for i := range args {
		attr, a := &attrs[i], &args[i]
		if !a.present || attr.Form != abi.Output || !abi.IsFilled(r.message[a.messageAt:]) {
			continue
		}
		// The host flags a driver's output whether or not the driver wrote to it.
		unwritten := attr.ID == abi.AttrDriverOut && bytes.Equal(a.host, a.input)
		if wanted := a.host[:a.length-a.padding]; len(wanted) > 0 && !unwritten {
			if err := r.task.CopyOut(a.addr, wanted); err != nil {
				return err
			}
		}
		if r.wire != nil && !a.invented {
			flagAsFilled(r.wire[a.wireAt:])
			wireChanged = true
		}
	}
	if succeeded && r.transaction != nil {
		for _, c := range r.copies {
			if err := r.task.CopyOut(c.addr, c.data); err != nil {
				return err
			}
		}
	}
	if wireChanged {
		return r.task.CopyOut(r.wireAddr, r.wire)
	}
	return nil
}

func flagAsFilled(entry []byte) {
	wire := abi.ParseWireAttr(entry)
	wire.Flags |= abi.FlagValidOutput
	wire.Put(entry)
}

// finishField readies one field for the sandbox. It reports whether that changed
// the sandbox's attribute array.
func (r *request) finishField(at abi.Location, succeeded bool) bool {
	field, a := at.Field, &r.args[at.Attr]
	switch field.Kind {
	case abi.Hidden:
		if field.OffersPaging && r.file.offersPaging() {
			r.showPaging(at)
		} else if field.Mask == 0 {
			clear(field.In(a.host))
		} else {
			r.set(at, r.answered(at)&^field.Mask)
		}
	case abi.NewHandle, abi.NewFD:
		if !succeeded {
			// The host may have written an fd number of the Sentry's.
			r.set(at, 0)
		} else if r.verb.Attrs[at.Attr].Form == abi.Reference {
			// A reference's input is its data word in the sandbox's array.
			copy(a.input, a.host)
			return true
		}
	}
	return false
}
