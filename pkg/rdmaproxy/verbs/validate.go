package verbs

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// validate copies the request's buffers in, and holds them against the table.
func (r *request) validate() error {
	_, args := r.attrs()
	for i := range args {
		if !args[i].present {
			continue
		}
		if err := r.load(i); err != nil {
			return err
		}
	}
	if v := r.verb; v.MinDriverIn+v.MinDriverOut > 0 {
		if r.args[v.Index(abi.AttrDriverIn)].length < v.MinDriverIn || r.args[v.Index(abi.AttrDriverOut)].length < v.MinDriverOut {
			return unix.EINVAL
		}
	}
	for _, at := range r.verb.Guarded {
		if err := r.validateField(at); err != nil {
			return err
		}
	}
	return nil
}

func (r *request) load(i int) error {
	attr, a := &r.verb.Attrs[i], &r.args[i]
	if attr.Form == abi.Output {
		// The host may write only part of an output, and the rest must survive. Only
		// a command's response is always written whole.
		if r.verb.Command == nil || i != abi.IndexCoreOut || r.verb.Op == abi.OpPollCQ {
			a.input = r.alloc(a.length)
			// Linux faults only if it writes there, so a fault is left to copyOut.
			a.loaded = r.task.CopyIn(a.addr, a.input) == nil
		}
		return nil
	}
	if !a.loaded {
		a.input = r.alloc(a.length)
		if err := r.task.CopyIn(a.addr, a.input[:a.length-a.padding]); err != nil {
			return err
		}
		a.loaded = true
	}
	// A newer host might find an address in bytes that the table does not know.
	if a.length > attr.Max && slices.ContainsFunc(a.input[attr.Max:], func(b byte) bool { return b != 0 }) {
		if attr.ID == abi.AttrDriverIn {
			return refusal.Unsupported("the provider sent %d bytes of driver data, and only %d are known", a.length, attr.Max)
		}
		return unix.EOPNOTSUPP
	}
	return nil
}

func (r *request) validateField(at abi.Location) error {
	if !r.holds(at) || r.verb.Attrs[at.Attr].Form == abi.Output {
		return nil
	}
	field := at.Field
	if field.MaskErrno != 0 && r.sent(at)&^field.Mask != 0 {
		return field.MaskErrno
	}
	// Half of a translated value would be neither the sandbox's nor ours.
	if field.Kind != abi.Plain && len(field.In(r.args[at.Attr].input)) < field.Size {
		return unix.EINVAL
	}
	return nil
}
