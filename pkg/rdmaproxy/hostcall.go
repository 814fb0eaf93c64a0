package rdmaproxy

import (
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// callHost sends the staged request, as one of a bounded number of slow calls.
func (r *request) callHost() error {
	var err error
	interrupted := r.file.container.sandbox.ledger.Slow(pin.WaiterOf(r.task), func() { err = r.send(false) })
	switch {
	case interrupted != nil:
		return interrupted
	case err == unix.EBADF && r.transaction != nil && r.notDMABuf:
		return unix.EINVAL
	}
	return err
}

// ringDoorbell is callHost for a call that never sleeps. It waits for no slow one.
func (r *request) ringDoorbell() error { return r.send(true) }

func (r *request) send(doorbell bool) error {
	err := r.file.host.Ioctl(r.message, doorbell)
	// The message points to buffers that only r keeps alive.
	runtime.KeepAlive(r)
	return err
}

// internalRequest starts a request that the proxy makes for itself, with the buffers
// that the verb cannot do without. It has no task, and needs no validation.
func (f *File) internalRequest(verb *abi.Verb) *request {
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

func (f *File) internalCommand(number uint64) *request {
	verb, _ := f.table.Command(number)
	return f.internalRequest(verb)
}
