package verbs_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/fakeverbs"
	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/efa"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/mlx5"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

func TestDoorbellAsksTheHostForAFixedSize(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	c.Shared(abi.ObjectQP)
	var asked []uint64
	onHostCall(w, func(call *fakeverbs.Call) error {
		asked = append(asked, call.Param(abi.ParamEntrySize))
		return nil
	})
	do(t, c, c.Request("POST_SEND", verbgen.Write).SetParam(abi.ParamEntrySize, 1<<31))
	assert.Equal(t, unix.EINVAL, try(c, c.Request("POST_SEND", verbgen.Write).SetParam(abi.ParamEntrySize, 55)))
	assert.Equal(t, []uint64{56}, asked)
}

func TestUnnamedBytesOfADriversInputNeverReachTheHost(t *testing.T) {
	zeroed, refused := 0, 0
	forEachTrial(t, everyVerb, func(tr *trial) {
		i := tr.form.Verb.Index(abi.AttrDriverIn)
		if i < 0 || tr.form.Verb.Attrs[i].Layout == nil || tr.form.Verb.Attrs[i].Form != abi.Input {
			return
		}
		layout := tr.form.Verb.Attrs[i].Layout
		unnamed := bytes.Repeat([]byte{1}, layout.Size)
		for _, field := range layout.Fields {
			if field.Name != "" {
				clear(field.In(unnamed))
			}
		}
		for at := range unnamed {
			if unnamed[at] == 0 {
				continue
			}
			c, r := tr.begin()
			r.Arg(abi.AttrDriverIn).Data[at] = 0x55
			onHostCall(tr.w, func(call *fakeverbs.Call) error {
				if in := call.Data(abi.AttrDriverIn); len(in) > at {
					assert.Zero(tr.t, in[at], "%v, byte %d", tr.form, at)
				}
				return nil
			})
			if try(c, r) == nil {
				zeroed++
			} else {
				refused++
			}
		}
	})
	assert.Positive(t, zeroed)
	assert.Positive(t, refused)
}

func TestWithoutDEVXOnlyItsUseIsWarnedOf(t *testing.T) {
	w := fakeverbs.New(t, fakeverbs.Config{Drivers: driver.Options{DEVX: driver.DEVXOff}})
	c := w.Open(t, mlx5.Driver)
	assert.Equal(t, unix.ENODEV, try(c, c.Request("MLX5_IB_METHOD_GET_DATA_DIRECT_SYSFS_PATH", verbgen.Method)))
	assert.Equal(t, unix.EPROTONOSUPPORT, try(c, c.Request("MLX5_IB_METHOD_DEVX_OTHER", verbgen.Method)))
	assert.Empty(t, w.Warnings())
	assert.Zero(t, w.Refusals(refusal.Policy))

	assert.Equal(t, unix.EPROTONOSUPPORT, try(c, c.Request("MLX5_IB_METHOD_DEVX_UMEM_REG", verbgen.Method)))
	require.Len(t, w.Warnings(), 1)
	assert.Contains(t, w.Warnings()[0], "--rdmaproxy-devx")
}

func TestSubscriptionsCountUntilTheirFileCloses(t *testing.T) {
	const allowed = 20
	config := everyVerb
	config.Caps = map[account.Resource]uint64{account.Objects: allowed}
	w := fakeverbs.New(t, config)
	for range 2 {
		c := w.Open(t, mlx5.Driver)
		subscribe := func(events int) error {
			r := c.Request("MLX5_IB_METHOD_DEVX_SUBSCRIBE_EVENT", verbgen.Method)
			r.Arg(abi.DriverNamespace + 2).Resize(2 * events)
			return try(c, r)
		}
		require.NoError(t, subscribe(allowed-2))
		assert.Equal(t, unix.ENOMEM, subscribe(3))

		onHostCall(w, func(*fakeverbs.Call) error { return unix.EINVAL })
		assert.Equal(t, unix.EINVAL, subscribe(2))
		w.SetHook(nil)
		require.NoError(t, subscribe(2), "a subscription that failed takes nothing")
		require.NoError(t, w.Drain())
	}
}

func TestEFAOffersNoCQsInOutsideMemory(t *testing.T) {
	const capabilities, outsideCQs = 20, 1 << 7
	w := fakeverbs.New(t, fakeverbs.Config{})
	c := w.Open(t, efa.Driver)
	w.SetHook(func(step fakeverbs.Step, call *fakeverbs.Call) error {
		if step == fakeverbs.HostDone {
			abi.ByteOrder.PutUint32(call.Data(abi.AttrDriverOut)[capabilities:], 0x3ff)
		}
		return nil
	})
	answer := do(t, c, c.Request("EX_QUERY_DEVICE", verbgen.InvokeWrite))
	assert.EqualValues(t, 0x3ff&^outsideCQs, answer.Output("device_caps"))
}
