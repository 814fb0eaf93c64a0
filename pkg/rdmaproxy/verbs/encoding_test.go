package verbs_test

import (
	"bytes"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/fakeverbs"
	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/rxe"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

func TestFourEncodingsReachTheHostAlike(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	encodings := make(map[verbgen.Encoding]bool)
	for _, form := range formsOf(c, abi.OpCreateCQ) {
		r := c.Valid(form).SetParam(abi.ParamEntries, 77)
		var entries uint64
		onHostCall(w, func(call *fakeverbs.Call) error {
			entries = call.Param(abi.ParamEntries)
			return nil
		})
		next := w.Holdings().HostObjects
		m := do(t, c, r)
		handle, _ := m.Created()
		assert.Equal(t, [3]uint64{77, next, fakeverbs.RingSize}, [3]uint64{entries, handle, m.Output("mi.size")}, "%v", form)
		encodings[form.Encoding] = true
	}
	assert.Len(t, encodings, 4)
}

func TestLibibverbsProbeGetsENOSPC(t *testing.T) {
	_, c := openRXE(t, fakeverbs.Config{})
	r := c.Request("QUERY_DEVICE", verbgen.InvokeWrite)
	r.Remove(abi.AttrCoreIn)
	r.Remove(abi.AttrCoreOut)
	assert.Equal(t, unix.ENOSPC, try(c, r))
}

func TestShortBuffersOfAnExtendedCommand(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	for _, encoding := range []verbgen.Encoding{verbgen.InvokeWrite, verbgen.ExtendedWrite} {
		r := c.Request("EX_CREATE_QP", encoding)
		r.Arg(abi.AttrCoreIn).Resize(r.Verb.Command.MinRequest - 4)
		r.Arg(abi.AttrCoreOut).Resize(8)
		m := do(t, c, r)
		assert.EqualValues(t, fakeverbs.RingSize, m.Output("rq_mi.size"), "the response stops short of the driver's")
		do(t, c, destroy(c, abi.ObjectQP, m.Output("qp_handle")))

		r.Remove(abi.AttrCoreOut)
		do(t, c, r)
		assert.NoError(t, w.Check(), "an object is on record even if its creator did not ask for the handle")

		r = c.Request("EX_CREATE_FLOW", encoding)
		r.Arg(abi.AttrCoreIn).Resize(8)
		assert.Equal(t, unix.ENOSPC, try(c, r))
	}
}

func TestContextCommandAnswersAsOne(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	for _, encoding := range []verbgen.Encoding{verbgen.InvokeWrite, verbgen.Write} {
		c = reopen(t, w, c, rxe.Driver, abi.OpGetContext)
		m := do(t, c, c.Request("GET_CONTEXT", encoding))
		assert.EqualValues(t, fakeverbs.Vectors, m.Output("num_comp_vectors"))
		do(t, c, c.Request("CQ_CREATE", verbgen.Method).Set("event_fd", m.Output("async_fd")))
		assert.Equal(t, unix.EINVAL, c.GetContext())
	}
}

func TestAttributesThatTheProxyDoesNotPassOn(t *testing.T) {
	_, c := openRXE(t, fakeverbs.Config{})
	const unknown, bufferVA = 30, 8
	with := func(id, flags uint16) error {
		r := c.Request("CQ_CREATE", verbgen.Method)
		r.Args = append(r.Args, &verbgen.Arg{Attr: &abi.Attr{ID: id}, Flags: flags, Data: abi.ByteOrder.AppendUint64(nil, c.Buffer)})
		return try(c, r)
	}
	// The host fails the test if it sees either.
	assert.NoError(t, with(unknown, 0))
	assert.NoError(t, with(bufferVA, 0))
	assert.Equal(t, unix.EPROTONOSUPPORT, with(unknown, abi.FlagMandatory))
	assert.Equal(t, unix.EOPNOTSUPP, with(bufferVA, abi.FlagMandatory))
}

func TestSandboxGetsOnlyItsOutputsBack(t *testing.T) {
	forEachTrial(t, everyVerb, func(tr *trial) {
		c, r := tr.begin()
		want := r.Encode(c.ScratchAddr, c.DriverID)
		got := do(tr.t, c, r)
		for _, arg := range r.Args {
			id := arg.Attr.ID
			if arg.Attr.Form == abi.Output || arg.Attr.Form == abi.Reference {
				copy(want.Data(id), got.Data(id))
			}
			if arg.Attr.Form == abi.Output && !r.Encoding.IsWrite() {
				want.EditWire(id, func(w *abi.WireAttr) { w.Flags |= abi.FlagValidOutput })
			}
		}
		assert.Equal(tr.t, want.Bytes, got.Bytes, "%v", tr.form)
	})
}

func TestPartOfAnOutputThatTheHostLeavesSurvives(t *testing.T) {
	_, c := openRXE(t, fakeverbs.Config{})
	for _, encoding := range []verbgen.Encoding{verbgen.InvokeWrite, verbgen.Write} {
		r := c.Request("CREATE_CQ", encoding)
		out := r.Arg(abi.AttrDriverOut)
		known, tail := len(out.Data), bytes.Repeat([]byte{0xee}, 32)
		out.Data = append(out.Data, tail...)
		assert.Equal(t, tail, do(t, c, r).Data(abi.AttrDriverOut)[known:])
	}
}

func TestLongestBuffers(t *testing.T) {
	_, c := openRXE(t, fakeverbs.Config{})
	for _, encoding := range []verbgen.Encoding{verbgen.InvokeWrite, verbgen.ExtendedWrite} {
		r := c.Request("EX_CREATE_CQ", encoding)
		r.Add(&r.Verb.Attrs[abi.IndexDriverIn])
		for _, id := range []uint16{abi.AttrCoreIn, abi.AttrCoreOut, abi.AttrDriverIn, abi.AttrDriverOut} {
			r.Arg(id).Resize(abi.MaxLength &^ 7)
		}
		assert.EqualValues(t, fakeverbs.RingSize, do(t, c, r).Output("mi.size"))
	}
	// A write can describe more than an attribute can.
	r := c.Request("EX_CREATE_CQ", verbgen.ExtendedWrite)
	r.Arg(abi.AttrCoreOut).Resize(abi.MaxLength + 9)
	assert.EqualValues(t, fakeverbs.RingSize, do(t, c, r).Output("mi.size"))
	r.Arg(abi.AttrCoreIn).Resize(abi.MaxLength + 1)
	assert.Equal(t, unix.EOPNOTSUPP, try(c, r))
}

func TestPollIsBoundedByItsBuffer(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	r := c.Request("POLL_CQ", verbgen.Write).SetParam(abi.ParamEntries, math.MaxUint32)
	r.Arg(abi.AttrCoreOut).Resize(8 + 3*abi.CompletionSize - 4)
	var entries uint64
	onHostCall(w, func(call *fakeverbs.Call) error {
		entries = call.Param(abi.ParamEntries)
		return nil
	})
	do(t, c, r)
	assert.EqualValues(t, 2, entries)
}

func TestOldLibraryUnderstatesDestroyCQ(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	r := c.Request("DESTROY_CQ", verbgen.Write)
	r.Tamper = func(m *verbgen.Image) {
		m.Count = 16
		abi.ByteOrder.PutUint16(m.Bytes[4:], 4)
	}
	do(t, c, r)
	assert.Zero(t, w.Holdings().HostObjects)
}

func TestEventFDsAreTranslatedBothWays(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	foreign := w.Open(t, rxe.Driver)
	fd := create(t, c, c.Request("CREATE_COMP_CHANNEL", verbgen.Write))
	require.Less(t, fd, uint64(20), "the lowest free fd of the task")
	for _, form := range formsOf(c, abi.OpCreateCQ) {
		with := func(fd uint64) error { return try(c, c.Valid(form).Set("comp_channel", fd)) }
		assert.NoError(t, with(fd), "%v", form)
		assert.Equal(t, unix.EBADF, with(verbgen.Missing), "%v", form)
		assert.Equal(t, unix.EBADF, with(uint64(c.FDs[abi.FDDMABuf])), "%v", form)
		assert.Equal(t, unix.EBADF, with(foreign.Shared(abi.ObjectCompChannel)), "%v", form)
	}
	assert.Zero(t, w.Holdings().BorrowedFDs)
}

// The request path relies on these, and checks none of them.
func TestTableHasWhatTheRequestPathAssumes(t *testing.T) {
	forEachDriver(t, func(t *testing.T, d *driver.Driver) {
		table := abi.NewTable(d.Extension(everyVerb.Drivers))
		for _, verb := range table.Verbs() {
			newFDs := 0
			for _, at := range verb.Guarded {
				switch at.Field.Kind {
				case abi.NewFD:
					newFDs++
				case abi.NewHandle:
					assert.NotNil(t, table.Destructor(at.Field.Object), "nothing destroys what %v creates", verb)
				case abi.ChangedHandle, abi.DestroyedHandle:
				default:
					continue
				}
				assert.True(t, isAlwaysPresent(verb, at), "%v may lack its handle or new fd", verb)
			}
			assert.LessOrEqual(t, newFDs, 1, "%v", verb)
		}
	})
}

func isAlwaysPresent(verb *abi.Verb, at abi.Location) bool {
	end, attr := at.Field.Offset+at.Field.Size, verb.Attrs[at.Attr]
	switch {
	case verb.Command == nil:
		return attr.Required && (attr.Form == abi.Reference || end <= attr.Min)
	case at.Attr == abi.IndexCoreIn:
		return end <= verb.Command.MinRequest
	}
	return at.Attr == abi.IndexCoreOut && end <= verb.Command.MinResponse
}
