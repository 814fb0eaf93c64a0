package verbs_test

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/fakeverbs"
	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	_ "github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/all"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/rxe"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

var pageSize = uint64(os.Getpagesize())

// everyVerb lets firmware commands of any bytes pass.
var everyVerb = fakeverbs.Config{Drivers: driver.Options{DEVX: driver.DEVXFull}}

func openRXE(t *testing.T, config fakeverbs.Config) (*fakeverbs.World, *fakeverbs.Client) {
	t.Helper()
	w := fakeverbs.New(t, config)
	return w, w.Open(t, rxe.Driver)
}

// reopen gives a client's thread a new file, which has a context unless the verb makes one.
func reopen(tb testing.TB, w *fakeverbs.World, c *fakeverbs.Client, d *driver.Driver, op abi.Op) *fakeverbs.Client {
	tb.Helper()
	f, err := w.OpenFile(w.Container, d)
	require.NoError(tb, err)
	c = c.On(f)
	if op != abi.OpGetContext {
		require.NoError(tb, c.GetContext())
	}
	return c
}

func forEachDriver(t *testing.T, test func(t *testing.T, d *driver.Driver)) {
	for _, d := range driver.All() {
		t.Run(d.Name, func(t *testing.T) { test(t, d) })
	}
}

// concernsDriver reports whether a verb has values of a driver's, or may change what a driver pins.
func concernsDriver(verb *abi.Verb) bool {
	subject := verb.Locate(abi.ParamSubject).Field
	return slices.ContainsFunc(verb.Attrs, func(a abi.Attr) bool { return a.ID >= abi.DriverNamespace && len(a.Fields) > 0 }) ||
		(subject != nil && slices.Contains([]abi.Object{abi.ObjectCQ, abi.ObjectQP, abi.ObjectSRQ, abi.ObjectWQ}, subject.Object))
}

// formsOf returns every encoding of every verb that does op.
func formsOf(c *fakeverbs.Client, op abi.Op) (forms []verbgen.Form) {
	for _, form := range verbgen.Forms(c.Table) {
		if form.Verb.Op == op {
			forms = append(forms, form)
		}
	}
	return forms
}

func do(t *testing.T, c *fakeverbs.Client, r *verbgen.Request) *verbgen.Image {
	t.Helper()
	m, err := c.Do(r)
	require.NoError(t, err, "%v", r.Form)
	return m
}

func create(t *testing.T, c *fakeverbs.Client, r *verbgen.Request) uint64 {
	t.Helper()
	id, _ := do(t, c, r).Created()
	return id
}

func try(c *fakeverbs.Client, r *verbgen.Request) error {
	_, err := c.Do(r)
	return err
}

func over(r *verbgen.Request, start, length uint64) *verbgen.Request {
	return r.SetParam(abi.ParamStart, start).SetParam(abi.ParamIOVA, start).SetParam(abi.ParamLength, length)
}

func register(c *fakeverbs.Client, start, length uint64) *verbgen.Request {
	return over(c.Request("REG_MR", verbgen.InvokeWrite), start, length)
}

// destroy creates nothing to destroy, as a valid request would.
func destroy(c *fakeverbs.Client, object abi.Object, handle uint64) *verbgen.Request {
	r := &verbgen.Request{Form: verbgen.Form{Verb: c.Table.Destructor(object), Encoding: verbgen.Method}}
	for i := range r.Verb.Attrs {
		r.Add(&r.Verb.Attrs[i])
	}
	return r.SetParam(abi.ParamSubject, handle)
}

// moving makes a re-registration move its region, and leaves other requests alone.
func moving(r *verbgen.Request) *verbgen.Request {
	if r.Verb.Op == abi.OpReregMR {
		r.SetParam(abi.ParamFlags, abi.ReregTranslation|abi.ReregAccess)
	}
	return r
}

// atStep runs act at the nth step from now, counting from zero. It is for one thread.
func atStep(w *fakeverbs.World, n int, act func(fakeverbs.Step) error) {
	w.SetHook(func(step fakeverbs.Step, _ *fakeverbs.Call) error {
		if n--; n == -1 {
			return act(step)
		}
		return nil
	})
}

// faults holds an error that each step can meet.
var faults = map[fakeverbs.Step]error{
	fakeverbs.CopyIn: unix.EFAULT, fakeverbs.CopyOut: unix.EFAULT, fakeverbs.Pin: unix.EINTR,
	fakeverbs.BorrowFD: unix.ENFILE, fakeverbs.InstallFD: unix.EMFILE, fakeverbs.HostCall: unix.ENODEV,
}

func failOnce(w *fakeverbs.World, n int) {
	atStep(w, n, func(step fakeverbs.Step) error { return faults[step] })
}

// stepsOf sends a request, and returns the steps that it took.
func stepsOf(w *fakeverbs.World, c *fakeverbs.Client, r *verbgen.Request) (steps []fakeverbs.Step, err error) {
	w.SetHook(func(step fakeverbs.Step, _ *fakeverbs.Call) error {
		steps = append(steps, step)
		return nil
	})
	defer w.SetHook(nil)
	err = try(c, r)
	return steps, err
}

// onHostCall lets a test look at, or fail, each request that reaches the host.
func onHostCall(w *fakeverbs.World, look func(*fakeverbs.Call) error) {
	w.SetHook(func(step fakeverbs.Step, call *fakeverbs.Call) error {
		if step == fakeverbs.HostCall {
			return look(call)
		}
		return nil
	})
}

// gauge is a fixed amount of room.
type gauge uint64

func (*gauge) Refresh()                    {}
func (*gauge) Releasing() bool             { return false }
func (g *gauge) Room(_, _ uint64) pin.Room { return pin.Room{Bytes: uint64(*g)} }
