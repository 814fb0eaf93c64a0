package verbs

import (
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

var getContext = rule{
	prepare: func(r *request) error {
		if err := r.file.device.TakeHandle(); err != nil {
			return err
		}
		r.onFailure(r.file.device.GiveHandle)
		return nil
	},
	call: func(r *request) error {
		if r.isContextCommand() {
			return r.getContextByMethod()
		}
		return r.callHost()
	},
	commit: func(r *request) error {
		r.file.hasContext.Store(true)
		if r.isContextCommand() {
			return r.allocAsyncEvents()
		}
		return nil
	},
}

// isContextCommand recognises the one command that cannot go as INVOKE_WRITE.
// Newer kernels take its number for a list of capability fds, which would be the
// Sentry's. It goes as the two methods that replaced it.
func (r *request) isContextCommand() bool {
	return r.verb.Command != nil
}

// getContextByMethod does the first half of the GET_CONTEXT command.
func (r *request) getContextByMethod() error {
	verb := r.file.table.Method(abi.ObjectDevice, abi.MethodGetContext)
	m := r.file.internalRequest(verb)
	defer m.free()
	vectors, driverOut := &m.args[verb.Locate(abi.ParamVectors).Attr], &m.args[verb.Index(abi.AttrDriverOut)]
	vectors.place(0, verb.Locate(abi.ParamVectors).Field.Size)
	*driverOut, m.args[verb.Index(abi.AttrDriverIn)] = r.args[abi.IndexDriverOut], r.args[abi.IndexDriverIn]
	m.stage()
	copy(m.Host(abi.AttrDriverIn), r.Host(abi.AttrDriverIn))
	if err := r.slowly(m); err != nil {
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

// allocAsyncEvents does the second half.
func (r *request) allocAsyncEvents() error {
	m := r.file.internalRequest(r.file.table.Method(abi.ObjectAsyncEvent, abi.MethodAllocAsyncEvents))
	defer m.free()
	m.stage()
	if err := m.callHost(); err != nil {
		r.file.container.Give(account.EventFDs, 1)
		return err
	}
	r.set(r.newFD(), m.answered(m.newFD()))
	return nil
}
