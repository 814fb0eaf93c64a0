package verbs_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/fakeverbs"
	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// fuzzer keeps one world for all inputs, each of which must leave it empty.
type fuzzer struct {
	w      *fakeverbs.World
	thread *fakeverbs.Client
}

func newFuzzer(f *testing.F) *fuzzer {
	w := fakeverbs.New(f, everyVerb)
	z := &fuzzer{w, w.Open(f, driver.All()[0])}
	z.finish(f)
	return z
}

func pick[T any](list []T, n int) T { return list[n%len(list)] }

func (z *fuzzer) open(tb testing.TB, which uint8, op abi.Op) *fakeverbs.Client {
	return reopen(tb, z.w, z.thread, pick(driver.All(), int(which)), op)
}

// furnished returns a file with the usual objects, always under the same handles.
func (z *fuzzer) furnished(tb testing.TB, which uint8) *fakeverbs.Client {
	c := z.open(tb, which, abi.OpUnknown)
	for _, object := range []abi.Object{abi.ObjectQP, abi.ObjectMR, abi.ObjectMW, abi.ObjectAH, abi.ObjectXRCD, abi.ObjectWQ} {
		c.Shared(object)
	}
	return c
}

// check takes the answer to a request.
func (z *fuzzer) check(tb testing.TB, answer error) {
	if _, isErrno := answer.(unix.Errno); answer != nil && !isErrno { //nolint:errorlint // The task gets a bare errno.
		tb.Fatalf("the answer %q is no errno", answer)
	}
	if err := z.w.Check(); err != nil {
		tb.Fatal(err)
	}
}

func (z *fuzzer) finish(tb testing.TB) {
	if err := z.w.Drain(); err != nil {
		tb.Fatal(err)
	}
}

// fuzzEncoding mutates whole requests with their buffers. Force keeps them in the encoding.
func fuzzEncoding(f *testing.F, encoding verbgen.Encoding, force func(request []byte)) {
	z := newFuzzer(f)
	for which, d := range driver.All() {
		for _, form := range verbgen.Forms(z.w.Table(d)) {
			if form.Encoding == encoding && (which == 0 || concernsDriver(form.Verb)) {
				c := z.furnished(f, uint8(which))
				r := c.Valid(form)
				if at := form.Verb.Locate(abi.ParamSubject); form.Verb.Op == abi.OpDestroy {
					r.SetAt(at, c.Shared(at.Field.Object))
				}
				m := r.Encode(c.ScratchAddr, c.DriverID)
				f.Add(uint8(which), m.Bytes, uint16(m.Count))
				z.finish(f)
			}
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, request []byte, count uint16) {
		c := z.furnished(t, which)
		clear(c.Scratch)
		copy(c.Scratch, request)
		force(c.Scratch)
		if encoding.IsWrite() {
			z.check(t, c.Proxy.Write(c.Thread, c.ScratchAddr, uint64(count)))
		} else {
			z.check(t, c.Proxy.Ioctl(c.Thread, c.ScratchAddr))
		}
		z.finish(t)
	})
}

func FuzzMethod(f *testing.F) { fuzzEncoding(f, verbgen.Method, func([]byte) {}) }

func FuzzInvokeWrite(f *testing.F) {
	fuzzEncoding(f, verbgen.InvokeWrite, func(request []byte) {
		header := abi.ParseIoctlHeader(request)
		header.Object, header.Method = abi.ObjectDevice, abi.MethodInvokeWrite
		header.Put(request)
	})
}

func FuzzWrite(f *testing.F) {
	fuzzEncoding(f, verbgen.Write, func(request []byte) { request[3] &^= abi.CommandExtended >> 24 })
}

func FuzzExtendedWrite(f *testing.F) {
	fuzzEncoding(f, verbgen.ExtendedWrite, func(request []byte) { request[3] |= abi.CommandExtended >> 24 })
}

// FuzzDriverStructs puts any driver data, and any one value that sizes or types a
// queue, into a valid request. It sends that twice, since drivers keep state.
func FuzzDriverStructs(f *testing.F) {
	z := newFuzzer(f)
	forms := make([][]verbgen.Form, len(driver.All()))
	for which, d := range driver.All() {
		forms[which] = slices.DeleteFunc(verbgen.Forms(z.w.Table(d)), func(form verbgen.Form) bool {
			return form.Encoding.IsWrite() || !slices.ContainsFunc(form.Verb.Attrs, func(a abi.Attr) bool {
				return strings.HasPrefix(a.Name, "UVERBS_ATTR_UHW_") && a.Layout != nil
			})
		})
		for n, form := range forms[which] {
			m := z.open(f, uint8(which), form.Verb.Op).Valid(form).Encode(fakeverbs.ScratchAddr, d.ID)
			f.Add(uint8(which), uint8(n), m.Data(abi.AttrDriverIn), uint8(len(m.Data(abi.AttrDriverOut))), uint8(0), uint32(0))
			z.finish(f)
		}
	}
	f.Fuzz(func(t *testing.T, which, n uint8, in []byte, outLength, param uint8, value uint32) {
		form := pick(pick(forms, int(which)), int(n))
		c := z.open(t, which, form.Verb.Op)
		r, attrs := c.Valid(form), form.Verb.Attrs
		r.Add(&attrs[form.Verb.Index(abi.AttrDriverIn)]).Data = in[:min(len(in), abi.MaxLength)]
		if i := form.Verb.Index(abi.AttrDriverOut); i >= 0 {
			r.Add(&attrs[i]).Resize(int(outLength))
		}
		r.SetParam(abi.Param(param)%abi.ParamQPN, uint64(value))
		z.check(t, try(c, r))
		z.check(t, try(c, r))
		c.Shared(abi.ObjectQP)
		z.finish(t)
	})
}

// A step of FuzzSequence is an action, two bytes for a form, two for a spoiler,
// and one for the action's own use.
const stepSize = 6

const (
	sendValid = iota
	sendSpoiled
	sendSpoiledTwice
	sendWithHandle
	sendWithFault
	sendElsewhere
	closeFD
	mapRing

	numActions
)

func FuzzSequence(f *testing.F) {
	z := newFuzzer(f)
	random := rand.NewChaCha8([32]byte{})
	forms, spoilers := make([][]verbgen.Form, len(driver.All())), make(map[verbgen.Form][]verbgen.Spoiler)
	for which, d := range driver.All() {
		forms[which] = verbgen.Forms(z.w.Table(d))
		for range 8 {
			script := make([]byte, 40*stepSize)
			_, _ = random.Read(script)
			f.Add(uint8(which), script)
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, script []byte) {
		c := z.open(t, which, abi.OpUnknown)
		var mappings []interface{ Close() }
		for step := range slices.Chunk(script[:min(len(script), 200*stepSize)/stepSize*stepSize], stepSize) {
			form := pick(pick(forms, int(which)), int(abi.ByteOrder.Uint16(step[1:])))
			if spoilers[form] == nil {
				spoilers[form] = verbgen.Spoilers(form)
			}
			r, n, extra := c.Valid(form), int(abi.ByteOrder.Uint16(step[3:])), step[5]
			switch step[0] % numActions {
			case sendSpoiledTwice:
				pick(spoilers[form], n+int(extra)).Apply(c.Client, r)
				fallthrough
			case sendSpoiled:
				pick(spoilers[form], n).Apply(c.Client, r)
			case sendWithHandle:
				r.SetParam(abi.ParamSubject, uint64(extra%16))
			case sendWithFault:
				failOnce(z.w, int(extra%8))
			case sendElsewhere:
				over(moving(r), c.Buffer+uint64(n), uint64(extra)*uint64(extra))
			case closeFD:
				// The thread's other fds come first, and must stay.
				c.Thread.CloseFD(c.FDs[abi.FDEventFD] + 1 + int32(extra%4))
			case mapRing:
				if m, err := c.Proxy.Map(uint64(extra%16)*fakeverbs.RingSize, pageSize); err == nil {
					mappings = append(mappings, m)
				}
			}
			answer := try(c, r)
			z.w.SetHook(nil)
			z.check(t, answer)
		}
		for _, m := range mappings {
			m.Close()
		}
		if err := errors.Join(z.w.Drain(), z.w.CheckMirrors()); err != nil {
			t.Fatal(err)
		}
	})
}
