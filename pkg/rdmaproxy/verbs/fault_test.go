package verbs_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/fakeverbs"
	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/rxe"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// trial sends one form over and over, each time on a new file.
type trial struct {
	t      *testing.T
	w      *fakeverbs.World
	d      *driver.Driver
	thread *fakeverbs.Client
	form   verbgen.Form
	// steps are those of the request when nothing fails.
	steps []fakeverbs.Step
}

// footprint is all that a request could leave behind.
type footprint struct {
	fakeverbs.Holdings
	mirrors int
}

// forEachTrial covers the verbs that can succeed. Writes, and the verbs that a driver
// has no say in, are the same for all drivers and are left to rxe.
func forEachTrial(t *testing.T, config fakeverbs.Config, test func(*trial)) {
	forEachDriver(t, func(t *testing.T, d *driver.Driver) {
		w := fakeverbs.New(t, config)
		thread := w.Open(t, d)
		for _, form := range verbgen.Forms(thread.Table) {
			if answerToValid(form.Verb) != nil || (d != rxe.Driver && (form.Encoding.IsWrite() || !concernsDriver(form.Verb))) {
				continue
			}
			tr := &trial{t: t, w: w, d: d, thread: thread, form: form}
			c, r := tr.begin()
			var err error
			tr.steps, err = stepsOf(w, c, r)
			require.NoError(t, err, "%v", form)
			test(tr)
		}
	})
}

// begin ends the previous try, which must have left nothing behind.
func (tr *trial) begin() (*fakeverbs.Client, *verbgen.Request) {
	require.NoError(tr.t, tr.w.Drain(), "%v", tr.form)
	c := reopen(tr.t, tr.w, tr.thread, tr.d, tr.form.Verb.Op)
	// No object that the request refers to has pinned these pages.
	return c, over(moving(c.Valid(tr.form)), c.Buffer+fakeverbs.BufferSize-verbgen.RegionSize, verbgen.RegionSize)
}

func (tr *trial) footprint() footprint {
	f := footprint{Holdings: tr.w.Holdings()}
	if slices.Contains(tr.steps, fakeverbs.Pin) {
		tr.w.Sandbox.Ledger().Trim()
		var err error
		f.mirrors, err = tr.w.Mirrors()
		require.NoError(tr.t, err)
	}
	return f
}

// effect returns the footprints before and after the request succeeds.
func (tr *trial) effect() (before, after footprint) {
	c, r := tr.begin()
	before = tr.footprint()
	do(tr.t, c, r)
	return before, tr.footprint()
}

func TestFailureAtEachStepLeavesNothingBehind(t *testing.T) {
	failed := make(map[fakeverbs.Step]int)
	forEachTrial(t, everyVerb, func(tr *trial) {
		before, after := tr.effect()
		creates := slices.ContainsFunc(tr.form.Verb.Guarded, func(at abi.Location) bool {
			return at.Field.Kind == abi.NewHandle || at.Field.Kind == abi.NewFD
		})
		for n, step := range tr.steps {
			if step == fakeverbs.HostDone {
				continue
			}
			c, r := tr.begin()
			failOnce(tr.w, n)
			err := try(c, r)
			where := fmt.Sprintf("%s %v, step %d: %s", tr.d.Name, tr.form, n, step)
			want := before
			if err == nil && step == fakeverbs.CopyIn {
				// An output need not be readable.
				want = after
			} else {
				assert.Equal(t, faults[step], err, where)
				failed[step]++
			}
			if step == fakeverbs.CopyOut && !creates {
				// The host's change stands, as it does on Linux.
				want = after
			}
			assert.Equal(t, want, tr.footprint(), where)
			assert.NoError(t, tr.w.Check(), where)
		}
	})
	assert.Len(t, failed, len(faults))
	t.Logf("faults by step: %v", failed)
}

// A shortage uses something up, until the function that it returns is called.
type shortage func(tr *trial) (relieve func())

// hoard creates objects on another file until that is refused.
func hoard(object abi.Object) shortage {
	return func(tr *trial) func() {
		c := reopen(tr.t, tr.w, tr.thread, rxe.Driver, abi.OpUnknown)
		for c.Create(object) != verbgen.Missing {
			continue
		}
		return func() {}
	}
}

func hoardMappings(tr *trial) func() {
	c := reopen(tr.t, tr.w, tr.thread, rxe.Driver, abi.OpUnknown)
	ring := do(tr.t, c, c.Request("CREATE_CQ", verbgen.InvokeWrite)).Output("mi.offset")
	var held []*verbs.Mapping
	for m, err := c.Proxy.Map(ring, pageSize); err == nil; m, err = c.Proxy.Map(ring, pageSize) {
		held = append(held, m)
	}
	return func() {
		for _, m := range held {
			m.Close()
		}
	}
}

func TestShortageAtEachReservationLeavesNothingBehind(t *testing.T) {
	room := gauge(pin.Unlimited)
	config := everyVerb
	config.Caps = map[account.Resource]uint64{account.Objects: 12, account.EventFDs: 5}
	config.Pin = pin.Config{Limit: pin.Limit{Percent: 0.5}, MaxMapCount: 256, Gauge: &room}
	shortages := map[string]shortage{
		"objects": hoard(abi.ObjectPD), "event fds": hoard(abi.ObjectCompChannel), "mappings": hoardMappings,
		"memory limit": func(tr *trial) func() {
			// That leaves enough objects, and one page to pin.
			tr.w.Sandbox.Ledger().SetMemoryLimit(1 << 20)
			return func() { tr.w.Sandbox.Ledger().SetMemoryLimit(0) }
		},
		"container's memory limit": func(tr *trial) func() {
			tr.w.Container.Pins().SetMemoryLimit(1)
			return func() { tr.w.Container.Pins().SetMemoryLimit(0) }
		},
		"room": func(*trial) func() {
			room = 0
			return func() { room = pin.Unlimited }
		},
		"memlock": func(tr *trial) func() {
			tr.w.Task.MemlockLimit = 1
			return func() { tr.w.Task.MemlockLimit = pin.Unlimited }
		},
	}
	refused := make(map[refusal.Reason]uint64)
	forEachTrial(t, config, func(tr *trial) {
		before, after := tr.effect()
		if tr.form.Encoding.IsWrite() || tr.form.Verb.Op == abi.OpDestroy || (before == after && len(tr.form.Verb.Guarded) < 2) {
			return
		}
		for name, short := range shortages {
			c, r := tr.begin()
			relieve := short(tr)
			before, refusals := tr.footprint(), tr.w.Sandbox.Totals().Refusals
			if err := try(c, r); err != nil {
				where := fmt.Sprintf("%s %v, short of %s", tr.d.Name, tr.form, name)
				assert.Equal(t, unix.ENOMEM, err, where)
				assert.Equal(t, before, tr.footprint(), where)
			}
			for reason, n := range tr.w.Sandbox.Totals().Refusals {
				refused[reason] += n - refusals[reason]
			}
			relieve()
		}
	})
	for _, reason := range []refusal.Reason{
		refusal.Objects, refusal.EventFDs, refusal.QueueMemory,
		refusal.Scatter, refusal.Sandbox, refusal.Container, refusal.Room, refusal.Memlock,
	} {
		assert.NotZero(t, refused[reason], "nothing was refused for %s", reason)
	}
	t.Logf("refusals by reason: %v", refused)
}

func TestObjectThatCannotBeTakenBackKeepsItsPages(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	r := register(c, c.Buffer, pageSize)
	w.SetHook(func(step fakeverbs.Step, call *fakeverbs.Call) error {
		if step == fakeverbs.CopyOut || (step == fakeverbs.HostCall && call.Verb.Op == abi.OpDestroy) {
			return faults[step]
		}
		return nil
	})
	assert.Equal(t, unix.EFAULT, try(c, r))
	assert.Equal(t, pageSize, w.Holdings().Pinned)
	assert.NoError(t, w.Check())
}
