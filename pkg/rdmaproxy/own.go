package rdmaproxy

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// ownRequest starts a request that the proxy makes for itself, with the buffers
// that the verb cannot do without. It has no task, and needs no validation.
func (f *File) ownRequest(verb *abi.Verb) *request {
	r := newRequest(f, nil)
	if command := verb.Command; command != nil {
		r.setCommand(verb)
		r.args[abi.IndexCoreIn].supply(r.alloc(command.MinRequest))
		r.placeOutputs(0, command.MinResponse, 0)
		return r
	}
	r.verb = verb
	for i, attr := range verb.Attrs {
		switch {
		case attr.Required && attr.Form == abi.Output:
			r.args[i].place(0, attr.Min)
		case attr.Required && attr.Form == abi.Reference:
			r.args[i].supply(r.alloc(abi.InlineSize))
			r.args[i].length = 0
		}
	}
	return r
}

func (f *File) ownCommand(number uint64) *request {
	verb, _ := f.table.Command(number)
	return f.ownRequest(verb)
}

// destroyOnHost destroys the object of a locked record.
func (f *File) destroyOnHost(o *object) error {
	for g := range o.groups {
		f.detachOnHost(g)
	}
	verb := f.table.Destructor(o.typ)
	if verb == nil {
		return unix.EOPNOTSUPP
	}
	r := f.ownRequest(verb)
	defer r.free()
	r.stage()
	r.set(verb.Locate(abi.ParamSubject), uint64(o.handle))
	// The driver's rules may know of a use that the host would overlook.
	r.ensureEffects().subject = o
	err := f.rules.Prepare(r)
	if err == nil {
		err = r.callHost()
	}
	if err != nil {
		dropAll(r.holdings)
		return err
	}
	o.holdings = append(o.holdings, r.holdings...)
	return nil
}

// detachOnHost leaves a multicast group. If that fails, so does destroying the
// queue pair.
func (f *File) detachOnHost(g group) {
	r := f.ownCommand(abi.CommandDetachMulticast)
	defer r.free()
	copy(r.args[abi.IndexCoreIn].input, g[:])
	r.stage()
	_ = r.callHost()
}

// deviceIsGone asks with a query that never reaches the firmware, whose own
// failures are EIO too.
func (f *File) deviceIsGone() bool {
	r := f.ownCommand(abi.CommandQueryDevice)
	defer r.free()
	r.stage()
	return errors.Is(r.callHost(), unix.EIO)
}

// isContextCommand recognises the one command that cannot go as INVOKE_WRITE.
// Newer kernels take its number for a list of capability fds, which would be the
// Sentry's. It goes as the two methods that replaced it.
func (r *request) isContextCommand() bool {
	return r.verb.Op == abi.OpGetContext && r.verb.Command != nil
}

// getContextByMethod does the first half of the GET_CONTEXT command.
func (r *request) getContextByMethod() error {
	verb := r.file.table.Method(abi.ObjectDevice, abi.MethodGetContext)
	m := r.file.ownRequest(verb)
	defer m.free()
	m.task = r.task
	vectors, driverOut := &m.args[verb.Locate(abi.ParamVectors).Attr], &m.args[verb.Index(abi.AttrDriverOut)]
	vectors.place(0, verb.Locate(abi.ParamVectors).Field.Size)
	*driverOut, m.args[verb.Index(abi.AttrDriverIn)] = r.args[abi.IndexDriverOut], r.args[abi.IndexDriverIn]
	m.stage()
	copy(m.Host(abi.AttrDriverIn), r.Host(abi.AttrDriverIn))
	if err := m.callHost(); err != nil {
		return err
	}
	r.set(r.verb.Locate(abi.ParamVectors), m.answered(verb.Locate(abi.ParamVectors)))
	copy(r.Host(abi.AttrDriverOut), driverOut.host)
	for _, a := range []*arg{&r.args[abi.IndexCoreOut], &r.args[abi.IndexDriverOut]} {
		if a.present {
			flagAsFilled(r.message[a.messageAt:])
		}
	}
	return nil
}

// newAsyncEventsOnHost does the second half, and returns the host's fd.
func (f *File) newAsyncEventsOnHost() (uint64, error) {
	r := f.ownRequest(f.table.Method(abi.ObjectAsyncEvent, abi.MethodAllocAsyncEvents))
	defer r.free()
	r.stage()
	err := r.callHost()
	return r.answered(r.verb.Guarded[0]), err
}
