package verbs_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/fakeverbs"
	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/rxe"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/paging"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// nullHost agrees to everything at no cost, and gives a new region the next handle.
type nullHost struct{ next uint64 }

func (*nullHost) Close() {}

func (h *nullHost) Ioctl(request []byte, _ bool) error {
	if abi.ParseIoctlHeader(request).Object == abi.ObjectMR {
		abi.ByteOrder.PutUint64(request[abi.IoctlHeaderSize+abi.InlineOffset:], h.next)
	}
	return nil
}

// nullTask has every page, and pins at no cost.
type nullTask struct{ *fakeverbs.Thread }

func (nullTask) Unpin(_, _ uint64) {}
func (nullTask) Kind() pin.Kind    { return pin.Memory }
func (nullTask) FD() int           { return -1 }

func (t nullTask) Pin(runs []pin.Run, start, length uint64, _ bool, _ func(pin.Copy) bool) ([]pin.Run, error) {
	return append(runs, pin.Run{Store: t, Offset: start, Length: length, Addr: uintptr(start)}), nil
}

// bare is a file on which only the proxy takes time. Its PD has the handle 0.
type bare struct {
	*verbs.File
	host    nullHost
	task    nullTask
	client  *fakeverbs.Client
	scratch uint64
}

func openBare(tb testing.TB) *bare {
	w := fakeverbs.New(tb, fakeverbs.Config{})
	f := &bare{client: w.Open(tb, rxe.Driver), task: nullTask{w.Task.NewThread()}}
	var err error
	f.File, err = w.Proxy.Open(w.Container, verbs.Device{Name: "rxe0", DriverID: rxe.Driver.ID}, &f.host)
	require.NoError(tb, err)
	tb.Cleanup(f.Close)
	require.NoError(tb, f.Ioctl(f.task, f.place(f.client.Request("GET_CONTEXT", verbgen.Method)).Addr))
	require.NoError(tb, f.Ioctl(f.task, f.place(f.client.Request("ALLOC_PD", verbgen.InvokeWrite)).Addr))
	return f
}

// place puts a request in the task's memory. Changes to its Bytes reach the proxy.
func (f *bare) place(r *verbgen.Request) *verbgen.Image {
	m := r.Encode(fakeverbs.ScratchAddr+f.scratch, rxe.Driver.ID)
	memory := f.task.Scratch[f.scratch:]
	m.Bytes = memory[:copy(memory, m.Bytes)]
	f.scratch += uint64(len(m.Bytes))
	return m
}

func (f *bare) doorbell() func() error {
	m := f.place(f.client.Request("POST_SEND", verbgen.Write))
	return func() error { return f.Write(f.task, m.Addr, m.Count) }
}

// registrar returns a function that registers the nth page of its own, under the handle n.
func (f *bare) registrar() func(n uint64) error {
	m := f.place(over(f.client.Request("REG_MR", verbgen.Method), 0, pageSize).SetParam(abi.ParamPD, 0))
	at := m.Verb.Locate(abi.ParamStart)
	start := m.Data(m.Verb.Attrs[at.Attr].ID)
	return func(n uint64) error {
		f.host.next = n
		at.Field.Put(start, 3*n*pageSize)
		return f.Ioctl(f.task, m.Addr)
	}
}

func TestDoorbellAllocatesNothing(t *testing.T) {
	ring := openBare(t).doorbell()
	require.NoError(t, ring())
	// The average is rounded down, which forgives the race detector's draining of pools.
	assert.Zero(t, testing.AllocsPerRun(1000, func() { _ = ring() }))
}

func BenchmarkDoorbell(b *testing.B) {
	ring := openBare(b).doorbell()
	b.ReportAllocs()
	for b.Loop() {
		if err := ring(); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkRegistration registers and deregisters one page in the midst of others.
func BenchmarkRegistration(b *testing.B) {
	for _, live := range []uint64{100, 100_000} {
		b.Run(fmt.Sprint("live=", live), func(b *testing.B) {
			f := openBare(b)
			register, middle := f.registrar(), live/2
			deregister := f.place(f.client.Request("MR_DESTROY", verbgen.Method).SetParam(abi.ParamSubject, middle))
			before := heapInUse()
			for n := uint64(1); n <= live; n++ {
				require.NoError(b, register(n))
			}
			perRegion := float64(heapInUse()-before) / float64(live)
			b.ReportAllocs()
			for b.Loop() {
				if err := f.Ioctl(f.task, deregister.Addr); err != nil {
					b.Fatal(err)
				}
				if err := register(middle); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(perRegion, "heap-B/region")
		})
	}
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func (*nullHost) FD() int { return -1 }

func (nullTask) Memory() paging.Memory { return nil }
