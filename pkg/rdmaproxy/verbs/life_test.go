package verbs_test

import (
	"errors"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/fakeverbs"
	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/rxe"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

func TestAfterARevokeOnlyDestroysSucceed(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	qp, mr, allocPD := c.Shared(abi.ObjectQP), c.Shared(abi.ObjectMR), c.Request("ALLOC_PD", verbgen.Write)
	assert.True(t, c.Proxy.Stop())
	c.Proxy.Empty()
	assert.Zero(t, w.Holdings().HostObjects+w.Holdings().Pins)
	assert.Equal(t, unix.EIO, try(c, allocPD))
	do(t, c, destroy(c, abi.ObjectQP, qp))
	assert.Equal(t, unix.ENOENT, try(c, destroy(c, abi.ObjectQP, qp)))

	restored, err := w.Proxy.Restore(verbs.Device{DriverID: abi.DriverRXE}, c.Proxy.Tombstones())
	require.NoError(t, err)
	after := c.On(&fakeverbs.File{Proxy: restored, Host: c.Host})
	do(t, after, destroy(after, abi.ObjectMR, mr))
	assert.Equal(t, unix.EIO, try(after, allocPD))
}

func TestRevokeWaitsForNothingThatTheTenantCanStall(t *testing.T) {
	for verb, steps := range map[string][]fakeverbs.Step{
		"REG_MR":    {fakeverbs.CopyIn, fakeverbs.Pin, fakeverbs.CopyOut},
		"REREG_MR":  {fakeverbs.Pin, fakeverbs.CopyOut},
		"CREATE_QP": {fakeverbs.CopyOut},
		"OPEN_XRCD": {fakeverbs.BorrowFD},
	} {
		for _, step := range steps {
			t.Run(verb+"/"+string(step), func(t *testing.T) {
				w, c := openRXE(t, fakeverbs.Config{})
				c.Shared(abi.ObjectQP)
				resume := suspend(t, w, c.File, moving(c.Request(verb, verbgen.InvokeWrite)), step)
				w.EndContainer(w.Container)
				assert.Zero(t, w.Holdings().HostObjects)

				// A request that the host has served is told so. Its object is then a tombstone.
				if _, err := resume(); step != fakeverbs.CopyOut {
					assert.Equal(t, unix.EIO, err)
				}
				assert.Zero(t, w.Holdings().HostObjects+w.Holdings().Pins)
			})
		}
	}
}

func TestStopEndsTrafficBesideASlowHostCall(t *testing.T) {
	for _, step := range []fakeverbs.Step{fakeverbs.HostCall, fakeverbs.HostDone} {
		t.Run(string(step), func(t *testing.T) {
			w, c := openRXE(t, fakeverbs.Config{})
			c.Shared(abi.ObjectQP)
			resume := suspend(t, w, c.File, register(c, c.Buffer, pageSize), step)
			assert.True(t, c.Proxy.Stop())
			var emptying sync.WaitGroup
			emptying.Go(c.Proxy.Empty)
			for range 100 {
				runtime.Gosched()
			}
			assert.NotZero(t, w.Holdings().HostObjects, "nothing is destroyed under a running host call")

			_, err := resume()
			assert.NoError(t, err)
			emptying.Wait()
			assert.Zero(t, w.Holdings().HostObjects+w.Holdings().Pins)
		})
	}
}

// A DC target has no error state.
func TestStopDestroysWhatItCannotFlush(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	qp := c.Shared(abi.ObjectQP)
	onHostCall(w, func(call *fakeverbs.Call) error {
		if call.Verb.Op == abi.OpModifyQP {
			return unix.EINVAL
		}
		return nil
	})
	assert.False(t, c.Proxy.Stop())
	assert.Zero(t, w.Sandbox.Totals().Objects["qp"])
	c.Proxy.Empty()
	do(t, c, destroy(c, abi.ObjectQP, qp))
}

func TestPinsOutlastTheHostsFileWhenTheDeviceGoes(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	c.Shared(abi.ObjectMR)
	mapping, err := c.Proxy.Map(do(t, c, c.Request("CREATE_CQ", verbgen.Write)).Output("mi.offset"), pageSize)
	require.NoError(t, err)
	// The host answers EIO already, and has yet to destroy anything.
	onHostCall(w, func(*fakeverbs.Call) error { return unix.EIO })
	c.Proxy.Close()
	assert.EqualValues(t, verbgen.RegionSize, w.Holdings().Pinned)
	c.Host.Remove()
	mapping.Close()
	assert.Zero(t, w.Holdings().Pinned)
}

func TestAdmission(t *testing.T) {
	for _, admission := range []account.Admission{account.Draining, account.KeptOut} {
		w, c := openRXE(t, fakeverbs.Config{})
		region := create(t, c, register(c, c.Buffer, pageSize))
		w.Container.Device("rxe1").SetAdmission(admission)
		w.Open(t, rxe.Driver)

		w.Container.Device("rxe0").SetAdmission(admission)
		_, err := w.OpenFile(w.Container, rxe.Driver)
		assert.Equal(t, unix.ENXIO, err)
		assert.Equal(t, unix.ENXIO, try(c, register(c, c.Buffer, pageSize)))
		assert.EqualValues(t, 2, w.Refusals(refusal.Drain))
		do(t, c, destroy(c, abi.ObjectMR, region))

		w.Container.Device("rxe0").SetAdmission(account.Admitted)
		do(t, c, register(c, c.Buffer, pageSize))
	}
}

func TestThrottleDelaysOnlyControlVerbs(t *testing.T) {
	const burst = 8
	w := fakeverbs.New(t, fakeverbs.Config{})
	w.Container = w.Sandbox.NewContainer(account.ContainerConfig{Rules: reach.Rules{VerbRate: burst}})
	c := w.Open(t, rxe.Driver)
	doorbell, query, pd := c.Request("POST_SEND", verbgen.Write), c.Request("QUERY_PORT", verbgen.Write), c.Create(abi.ObjectPD)
	waited := errors.New("it waited")
	w.SetHook(func(step fakeverbs.Step, _ *fakeverbs.Call) error {
		if step == fakeverbs.Wait {
			return waited
		}
		return nil
	})
	for try(c, query) == nil {
	}
	assert.Equal(t, waited, try(c, query))
	for range 2 * burst {
		do(t, c, doorbell)
	}
	do(t, c, destroy(c, abi.ObjectPD, pd))
	w.SetHook(nil)
	do(t, c, query)
}
