package verbs_test

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/fakeverbs"
	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/rxe"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// suspend sends a request from a new thread, and returns once that has stopped at
// the first step of a kind. Resume lets it go on, and returns its result.
func suspend(t *testing.T, w *fakeverbs.World, f *fakeverbs.File, r *verbgen.Request, at fakeverbs.Step) (
	resume func() (*verbgen.Image, error),
) {
	t.Helper()
	stopped, proceed, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
	var taken atomic.Bool
	w.SetHook(func(step fakeverbs.Step, _ *fakeverbs.Call) error {
		if step == at && taken.CompareAndSwap(false, true) {
			close(stopped)
			<-proceed
		}
		return nil
	})
	var m *verbgen.Image
	var err error
	go func() {
		defer close(done)
		m, err = f.NewClient(w.Task).Do(r)
	}()
	select {
	case <-stopped:
	case <-done:
		t.Fatalf("%v ended before its step %q: %v", r.Form, at, err)
	}
	// A stall must fail the test, and not hang it.
	watchdog := time.AfterFunc(2*time.Minute, func() { panic("a suspended " + r.String() + " holds up other requests") })
	resume = sync.OnceValues(func() (*verbgen.Image, error) {
		watchdog.Stop()
		close(proceed)
		<-done
		return m, err
	})
	t.Cleanup(func() { _, _ = resume() })
	return resume
}

func TestSlowVerbsTieUpFewThreadsAndNoDoorbell(t *testing.T) {
	const bound = 64
	w, c := openRXE(t, fakeverbs.Config{})
	doorbell := c.Request("POST_SEND", verbgen.Write)
	var inHost atomic.Int32
	proceed := make(chan struct{})
	onHostCall(w, func(call *fakeverbs.Call) error {
		if call.Verb.Op != abi.OpPostSend {
			inHost.Add(1)
			<-proceed
		}
		return nil
	})
	var threads sync.WaitGroup
	for range 2 * bound {
		client := c.NewClient(w.Task)
		request := client.Request("QUERY_PORT", verbgen.InvokeWrite)
		threads.Go(func() { assert.NoError(t, try(client, request)) })
	}
	require.Eventually(t, func() bool { return inHost.Load() >= bound }, time.Minute, time.Millisecond)
	do(t, c, doorbell)
	assert.Never(t, func() bool { return inHost.Load() > bound }, 50*time.Millisecond, time.Millisecond)
	close(proceed)
	threads.Wait()
}

func TestSlowRegistrationStallsNothingOnItsContext(t *testing.T) {
	for _, step := range []fakeverbs.Step{fakeverbs.Pin, fakeverbs.HostCall, fakeverbs.HostDone, fakeverbs.CopyOut} {
		for _, verb := range []string{"REG_MR", "REREG_MR"} {
			t.Run(verb+"/"+string(step), func(t *testing.T) {
				w, c := openRXE(t, fakeverbs.Config{})
				other := create(t, c, register(c, c.Buffer, pageSize))
				resume := suspend(t, w, c.File, moving(c.Request(verb, verbgen.InvokeWrite)), step)

				do(t, c, c.Request("POST_SEND", verbgen.Write))
				do(t, c, c.Request("REQ_NOTIFY_CQ", verbgen.Write))
				do(t, c, moving(c.Request("REREG_MR", verbgen.InvokeWrite)).SetParam(abi.ParamSubject, other))
				do(t, c, destroy(c, abi.ObjectMR, create(t, c, register(c, c.Buffer, fakeverbs.BufferSize))))
				assert.NotZero(t, w.Sandbox.Containers()[0].Totals.Pinned)

				_, err := resume()
				assert.NoError(t, err)
				assert.NoError(t, w.Check())
			})
		}
	}
}

func TestCreateGetsTheHandleOfAnUnfinishedDestroy(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	old := create(t, c, register(c, c.Buffer, pageSize))
	resume := suspend(t, w, c.File, destroy(c, abi.ObjectMR, old), fakeverbs.HostDone)

	fresh := w.Task.Map(2*pageSize, 0)
	require.Equal(t, old, create(t, c, register(c, fresh, 2*pageSize)))
	_, err := resume()
	require.NoError(t, err)

	assert.Equal(t, 2*pageSize, w.Holdings().Pinned)
	assert.Equal(t, w.Task.Frames(fresh, 2*pageSize), c.Host.Frames(old))
	do(t, c, destroy(c, abi.ObjectMR, old))
	assert.Zero(t, w.Holdings().Pinned)
}

func TestGuessedHandleOfAnUnfinishedCreate(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	r, move := register(c, c.Buffer, pageSize), moving(c.Request("REREG_MR", verbgen.Write))
	guess := w.Holdings().HostObjects
	resume := suspend(t, w, c.File, r, fakeverbs.HostDone)
	require.NotEmpty(t, c.Host.Frames(guess))

	assert.Equal(t, unix.ENOENT, try(c, destroy(c, abi.ObjectMR, guess)))
	assert.Equal(t, unix.ENOENT, try(c, move.SetParam(abi.ParamSubject, guess)))
	m, err := resume()
	require.NoError(t, err)
	assert.Equal(t, guess, m.Output("mr_handle"))
	assert.Equal(t, w.Task.Frames(c.Buffer, pageSize), c.Host.Frames(guess))
}

func TestMunmapAtEachStepOfARegistration(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	size := 3 * pageSize
	steps, err := stepsOf(w, c, register(c, c.Buffer, size))
	require.NoError(t, err)
	base := w.Holdings()
	for n := range steps {
		buffer := w.Task.Map(size, fakeverbs.Scattered)
		frames, r := w.Task.Frames(buffer, size), register(c, buffer, size)
		atStep(w, n, func(fakeverbs.Step) error {
			w.Task.Unmap(buffer, size)
			return nil
		})
		m, err := c.Do(r)
		handedOut := w.Task.Frames(w.Task.Map(size, 0), size)
		if n <= slices.Index(steps, fakeverbs.Pin) {
			assert.Equal(t, unix.EFAULT, err, "step %d", n)
			assert.ElementsMatch(t, frames, handedOut, "step %d", n)
		} else {
			require.NoError(t, err, "step %d", n)
			assert.Equal(t, frames, c.Host.Frames(m.Output("mr_handle")))
			assert.False(t, slices.ContainsFunc(handedOut, func(n uint64) bool { return slices.Contains(frames, n) }))
			do(t, c, destroy(c, abi.ObjectMR, m.Output("mr_handle")))
			assert.ElementsMatch(t, frames, w.Task.Frames(w.Task.Map(size, 0), size), "a dead region keeps no page")
		}
		assert.Equal(t, base, w.Holdings(), "step %d", n)
	}
}

func TestForkDuringARegistration(t *testing.T) {
	w, parent := openRXE(t, fakeverbs.Config{})
	r := register(parent, parent.Buffer, pageSize)
	resume := suspend(t, w, parent.File, r, fakeverbs.HostCall)

	child := parent.NewClient(w.Task.Fork())
	childs := create(t, child, r)
	m, err := resume()
	require.NoError(t, err)
	parents := m.Output("mr_handle")
	assert.Equal(t, child.Thread.Frames(parent.Buffer, pageSize), parent.Host.Frames(childs))
	assert.Equal(t, w.Task.Frames(parent.Buffer, pageSize), parent.Host.Frames(parents))

	do(t, child, destroy(child, abi.ObjectMR, parents))
	assert.Zero(t, w.Sandbox.Ledger().Locked(w.Task), "the refund goes to the process that registered")
	assert.Equal(t, pageSize, w.Sandbox.Ledger().Locked(child.Thread.Task))
}

func TestEventFDClosesWhileTheHostUsesIt(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	resume := suspend(t, w, c.File, c.Request("CQ_CREATE", verbgen.Method), fakeverbs.HostCall)
	w.Task.CloseFD(int32(c.Shared(abi.ObjectCompChannel)))
	assert.EqualValues(t, 2, w.Holdings().HostEventFDs, "its number must not be reused yet")
	_, err := resume()
	assert.NoError(t, err)
	assert.EqualValues(t, 1, w.Holdings().HostEventFDs)
}

// A rewrite can matter only between two copies, so one at each step stands for all.
func TestRequestRewrittenAtEachStep(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	forEachTrial(t, everyVerb, func(tr *trial) {
		spoilers := verbgen.Spoilers(tr.form)
		c, _ := tr.begin()
		for n := 1; n < len(tr.steps); n++ {
			for range 2 {
				r, hostile, spoiler := c.Valid(tr.form), c.Valid(tr.form), pick(spoilers, random.Int())
				spoiler.Apply(c.Client, hostile)
				atStep(tr.w, n, func(fakeverbs.Step) error {
					copy(c.Scratch, hostile.Encode(c.ScratchAddr, c.DriverID).Bytes)
					return nil
				})
				_ = try(c, r)
				tr.w.SetHook(nil)
				require.NoError(tr.t, tr.w.Check(), "%v, at step %d to %v", tr.form, n, spoiler)
			}
		}
	})
}

func TestHostGetsTheRequestThatWasChecked(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	for _, form := range formsOf(c, abi.OpRegMR) {
		hostile := over(c.Valid(form), c.Buffer, fakeverbs.BufferSize).SetParam(abi.ParamAccess, abi.AccessOnDemand)
		r := over(c.Valid(form), c.Buffer, pageSize)
		w.SetHook(func(step fakeverbs.Step, _ *fakeverbs.Call) error {
			if step == fakeverbs.Pin {
				copy(c.Scratch, hostile.Encode(c.ScratchAddr, c.DriverID).Bytes)
			}
			return nil
		})
		assert.Equal(t, w.Task.Frames(c.Buffer, pageSize), c.Host.Frames(create(t, c, r)), "%v", form)
	}
}

// Threads of two processes fight over a few handles, and the container stops under them.
func TestThreadsFightOverHandles(t *testing.T) {
	const threads, rounds, handles = 6, 300, 8
	w := fakeverbs.New(t, fakeverbs.Config{})
	first := w.Open(t, rxe.Driver)
	reg, rereg := first.Request("REG_MR", verbgen.Write).Form, first.Request("REREG_MR", verbgen.Write).Form
	tasks := []*fakeverbs.Task{w.Task, w.Task.Fork()}
	w.SetHook(func(fakeverbs.Step, *fakeverbs.Call) error {
		runtime.Gosched()
		return nil
	})
	var running sync.WaitGroup
	var destroyed atomic.Int64
	for i := range threads {
		task := pick(tasks, i)
		c := first.NewClient(task)
		registration, move := c.Valid(reg), moving(c.Valid(rereg))
		running.Go(func() {
			random := rand.New(rand.NewPCG(uint64(i), 0))
			for range rounds {
				buffer := task.Map(2*pageSize, fakeverbs.Layout(random.IntN(2)))
				var unmapping sync.WaitGroup
				unmapping.Go(func() {
					for range i {
						runtime.Gosched()
					}
					task.Unmap(buffer, 2*pageSize)
				})
				victim := uint64(random.IntN(2*threads + handles))
				switch random.IntN(4) {
				case 0:
					_ = try(c, over(registration, buffer, 2*pageSize))
				case 1:
					_ = try(c, over(move, buffer, pageSize).SetParam(abi.ParamSubject, victim))
				default:
					if try(c, destroy(c, abi.ObjectMR, victim)) == nil {
						destroyed.Add(1)
					}
				}
				unmapping.Wait()
			}
			w.EndContainer(w.Container)
		})
	}
	running.Wait()
	assert.NotZero(t, destroyed.Load())
	assert.Zero(t, w.Holdings().Pins)
	assert.NoError(t, w.Check())
}
