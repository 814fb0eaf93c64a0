package rdmaproxy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/fakeverbs"
	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/rxe"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// assertRefusedOnce checks the count, and the one line in the log.
func assertRefusedOnce(t *testing.T, w *fakeverbs.World, reason pin.Reason, pattern string) {
	t.Helper()
	assert.Equal(t, map[pin.Reason]uint64{reason: 1}, w.Sandbox.Totals().Refusals)
	if assert.Len(t, w.Warnings(), 1) {
		assert.Regexp(t, pattern, w.Warnings()[0])
	}
}

func TestContextCap(t *testing.T) {
	w, c := openRXE(t, rdmaproxy.Config{Caps: rdmaproxy.Caps{Contexts: 1}})
	_, err := w.OpenFile(w.Container, rxe.Driver)
	assert.Equal(t, unix.ENOMEM, err)
	assertRefusedOnce(t, w, rdmaproxy.ReasonContexts, "refused open rxe0: .*1 of the sandbox's 1")
	c.Close()
	w.Open(t, rxe.Driver)
}

func TestEventFDCap(t *testing.T) {
	w, c := openRXE(t, rdmaproxy.Config{Caps: rdmaproxy.Caps{EventFDs: 2}})
	r := c.Request("CREATE_COMP_CHANNEL", verbgen.Write)
	fd := create(t, c, r)
	assert.Equal(t, unix.ENOMEM, try(c, r))
	assertRefusedOnce(t, w, rdmaproxy.ReasonEventFDs, "refused CREATE_COMP_CHANNEL: .*2 of the sandbox's 2")
	w.Task.CloseFD(int32(fd))
	do(t, c, r)
}

func TestObjectCapSpansContainers(t *testing.T) {
	w, c := openRXE(t, rdmaproxy.Config{Caps: rdmaproxy.Caps{Objects: 1}})
	f, err := w.OpenFile(w.Sandbox.NewContainer(rdmaproxy.ContainerConfig{ID: "c1"}), rxe.Driver)
	require.NoError(t, err)
	other := c.On(f)
	require.NoError(t, other.GetContext())

	r := c.Request("ALLOC_PD", verbgen.Write)
	pd := create(t, c, r)
	assert.Equal(t, unix.ENOMEM, try(other, r))
	assertRefusedOnce(t, w, rdmaproxy.ReasonObjects, "container c1: refused ALLOC_PD")
	do(t, c, destroy(c, abi.ObjectPD, pd))
	do(t, other, r)
	stats := w.Sandbox.Containers()
	assert.Empty(t, stats[0].Totals.Objects)
	assert.Equal(t, map[string]uint64{"pd": 1}, stats[1].Totals.Objects)
}

func TestMulticastGroupsCountAsObjects(t *testing.T) {
	// A queue pair comes with a PD, a CQ and an SRQ.
	_, c := openRXE(t, rdmaproxy.Config{Caps: rdmaproxy.Caps{Objects: 4 + 2}})
	attach := func(lid uint64) error { return try(c, c.Request("ATTACH_MCAST", verbgen.Write).Set("mlid", lid)) }
	detach := c.Request("DETACH_MCAST", verbgen.Write)
	assert.NoError(t, attach(0), "joining again takes nothing more")
	assert.NoError(t, attach(1))
	assert.Equal(t, unix.ENOMEM, attach(2))
	do(t, c, detach)
	assert.NoError(t, attach(2))
}

func TestRDMACgroupLimits(t *testing.T) {
	w := fakeverbs.New(t, rdmaproxy.Config{})
	w.Container = w.Sandbox.NewContainer(rdmaproxy.ContainerConfig{DeviceLimits: map[string]rdmaproxy.DeviceLimit{
		"rxe0": {Handles: new(uint32(1)), Objects: new(uint32(1))}, "other0": {Handles: new(uint32(0))},
	}})
	c := w.Open(t, rxe.Driver)
	second := reopen(t, w, c, rxe.Driver, abi.OpGetContext)
	assert.Equal(t, unix.EAGAIN, second.GetContext())
	assertRefusedOnce(t, w, rdmaproxy.ReasonRDMACgroup, "hca_handle limit of 1 on rxe0")

	r := c.Request("ALLOC_PD", verbgen.Write)
	do(t, c, r)
	assert.Equal(t, unix.EAGAIN, try(c, r))
	assert.NotEqualValues(t, verbgen.Missing, c.Create(abi.ObjectCompChannel), "Linux does not count event fds")

	c.Close()
	require.NoError(t, second.GetContext())
	do(t, second, r)
}

func TestPinBudget(t *testing.T) {
	w, c := openRXE(t, rdmaproxy.Config{Pin: pin.Config{Limit: pin.Limit{Bytes: 4 * pageSize}}})
	first := create(t, c, register(c, c.Buffer, 4*pageSize))
	again := create(t, c, register(c, c.Buffer+1, pageSize))
	beyond := register(c, c.Buffer+4*pageSize, 1)
	steps, err := stepsOf(w, c, beyond)
	assert.Equal(t, unix.ENOMEM, err)
	assert.NotContains(t, steps, fakeverbs.HostCall)
	assertRefusedOnce(t, w, pin.ReasonSandbox, "refused REG_MR: sandbox limit")

	do(t, c, destroy(c, abi.ObjectMR, first))
	assert.Equal(t, 2*pageSize, w.Sandbox.Pinned())
	do(t, c, destroy(c, abi.ObjectMR, again))
	do(t, c, beyond)
}

func TestGPUSharesThePinBudget(t *testing.T) {
	w, c := openRXE(t, rdmaproxy.Config{Pin: pin.Config{Limit: pin.Limit{Bytes: pageSize}}})
	region, err := w.Container.PinForGPU(w.Task, c.Buffer, pageSize, true)
	require.NoError(t, err)
	defer region.Release()
	_, err = w.Container.PinForGPU(w.Task, c.Buffer+pageSize, pageSize, true)
	assert.Equal(t, unix.ENOMEM, err)
	assertRefusedOnce(t, w, pin.ReasonSandbox, "refused pinning for a GPU")
	assert.Equal(t, unix.ENOMEM, try(c, register(c, c.Buffer+pageSize, 1)))
	do(t, c, register(c, c.Buffer, 1))
}

func TestQueueMemoryCap(t *testing.T) {
	const limit = 1 << 20
	w, c := openRXE(t, rdmaproxy.Config{Caps: rdmaproxy.Caps{QueueMemory: limit}, Pin: pin.Config{Limit: pin.Limit{Bytes: pageSize}}})
	r := c.Request("CREATE_CQ", verbgen.Write)
	steps, err := stepsOf(w, c, r.SetParam(abi.ParamEntries, 1<<15-1))
	assert.Equal(t, unix.ENOMEM, err)
	assert.NotContains(t, steps, fakeverbs.HostCall)
	assertRefusedOnce(t, w, rdmaproxy.ReasonQueueMemory, "refused CREATE_CQ: .* of the sandbox's 1.0 MiB")

	cq := create(t, c, r.SetParam(abi.ParamEntries, 1))
	assert.EqualValues(t, fakeverbs.RingSize, w.Holdings().QueueMemory, "only what the host allocated stays charged")
	do(t, c, destroy(c, abi.ObjectCQ, cq))
	assert.Zero(t, w.Holdings().QueueMemory)
}

func TestFloodOfRefusalsLogsLittle(t *testing.T) {
	w, c := openRXE(t, rdmaproxy.Config{})
	r := c.Request("ADVISE_MR", verbgen.Method)
	for range 1000 {
		require.Equal(t, unix.EOPNOTSUPP, try(c, r))
	}
	assert.Less(t, len(w.Warnings()), 50)
	assert.Contains(t, w.Warnings()[0], "refused ADVISE_MR: it serves only on-demand paging")
	assert.EqualValues(t, 1000, w.Sandbox.Verbs(abi.OpAdviseMR, rdmaproxy.ResultRefused))
}

func TestFreeze(t *testing.T) {
	w, c := openRXE(t, rdmaproxy.Config{})
	_, err := w.Sandbox.Freeze()
	assert.ErrorContains(t, err, "1 open device files, 1 event fds")
	c.Close()
	_, err = w.Sandbox.Freeze()
	assert.ErrorContains(t, err, "0 open device files, 1 event fds")
	require.NoError(t, w.Drain())

	thaw, err := w.Sandbox.Freeze()
	require.NoError(t, err)
	thawSecond, err := w.Sandbox.Freeze()
	require.NoError(t, err)
	thaw()
	thaw()
	_, err = w.OpenFile(w.Container, rxe.Driver)
	assert.Equal(t, rdmaproxy.ErrFrozen, err)
	thawSecond()
	w.Open(t, rxe.Driver)
}
