package verbs

import (
	"cmp"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// callHost sends the staged request, as one of a bounded number of slow calls.
func (r *request) callHost() error {
	err := r.slowly(r)
	if err == unix.EBADF && r.transaction != nil && r.notDMABuf {
		return unix.EINVAL
	}
	return err
}

// slowly sends a message, which is r or a part of it, on r's thread.
func (r *request) slowly(message *request) (err error) {
	if r.task == nil {
		r.file.proxy.ownCall(func() { err = message.send(false) })
		return err
	}
	interrupted := r.file.proxy.sandbox.Ledger().Slow((*outsideWaiter)(r), func() {
		if err = r.stepIn(); err == nil {
			err = message.send(false)
		}
	})
	return cmp.Or(interrupted, err)
}

// outsideWaiter has a request step out if it must wait.
type outsideWaiter request

func (w *outsideWaiter) Wait(wake <-chan struct{}) error {
	(*request)(w).stepOut()
	return w.task.Wait(wake)
}

func (w *outsideWaiter) Sleep() { w.task.Sleep() }
func (w *outsideWaiter) Wake()  { w.task.Wake() }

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

// requestAbout stages one of the proxy's own requests.
func (f *File) requestAbout(o *object, want *driver.Request) *request {
	var r *request
	if want.Command != 0 {
		r = f.internalCommand(want.Command)
	} else {
		r = f.internalRequest(f.table.Method(want.Object, want.Method))
	}
	r.put(abi.ParamSubject, uint64(o.handle))
	for param, value := range want.Params {
		r.put(param, value)
	}
	for attr, input := range want.Inputs {
		r.args[r.verb.Index(attr)].supply(input)
	}
	r.stage()
	return r
}
