package verbs_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/fakeverbs"
	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/rxe"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// assertRefusedOnce checks the count, and the one line in the log.
func assertRefusedOnce(t *testing.T, w *fakeverbs.World, reason refusal.Reason, pattern string) {
	t.Helper()
	assert.Equal(t, map[refusal.Reason]uint64{reason: 1}, w.Sandbox.Totals().Refusals)
	if assert.Len(t, w.Warnings(), 1) {
		assert.Regexp(t, pattern, w.Warnings()[0])
	}
}

func TestContextCap(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{Caps: map[account.Resource]uint64{account.Contexts: 1}})
	_, err := w.OpenFile(w.Container, rxe.Driver)
	assert.Equal(t, unix.ENOMEM, err)
	assertRefusedOnce(t, w, refusal.Contexts, "refused open rxe0: .*the sandbox's 1 open device files, and 1 are in use")
	c.Close()
	w.Open(t, rxe.Driver)
}

func TestEventFDCap(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{Caps: map[account.Resource]uint64{account.EventFDs: 2}})
	r := c.Request("CREATE_COMP_CHANNEL", verbgen.Write)
	fd := create(t, c, r)
	assert.Equal(t, unix.ENOMEM, try(c, r))
	assertRefusedOnce(t, w, refusal.EventFDs, "refused CREATE_COMP_CHANNEL: .*the sandbox's 2 event files, and 2 are in use")
	w.Task.CloseFD(int32(fd))
	do(t, c, r)
}

func TestObjectCapSpansContainers(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{Caps: map[account.Resource]uint64{account.Objects: 1}})
	f, err := w.OpenFile(w.Sandbox.NewContainer(account.ContainerConfig{ID: "c1"}), rxe.Driver)
	require.NoError(t, err)
	other := c.On(f)
	require.NoError(t, other.GetContext())

	r := c.Request("ALLOC_PD", verbgen.Write)
	pd := create(t, c, r)
	assert.Equal(t, unix.ENOMEM, try(other, r))
	assertRefusedOnce(t, w, refusal.Objects, "container c1: refused ALLOC_PD")
	do(t, c, destroy(c, abi.ObjectPD, pd))
	do(t, other, r)
	stats := w.Sandbox.Containers()
	assert.Empty(t, stats[0].Totals.Objects)
	assert.Equal(t, map[string]uint64{"pd": 1}, stats[1].Totals.Objects)
}

func TestMulticastGroupsCountAsObjects(t *testing.T) {
	// A queue pair comes with a PD, a CQ and an SRQ.
	_, c := openRXE(t, fakeverbs.Config{Caps: map[account.Resource]uint64{account.Objects: 4 + 2}})
	attach := func(lid uint64) error { return try(c, c.Request("ATTACH_MCAST", verbgen.Write).Set("mlid", lid)) }
	detach := c.Request("DETACH_MCAST", verbgen.Write)
	assert.NoError(t, attach(0), "joining again takes nothing more")
	assert.NoError(t, attach(1))
	assert.Equal(t, unix.ENOMEM, attach(2))
	do(t, c, detach)
	assert.NoError(t, attach(2))
}

func TestRDMACgroupLimits(t *testing.T) {
	w := fakeverbs.New(t, fakeverbs.Config{})
	w.Container = w.Sandbox.NewContainer(account.ContainerConfig{DeviceLimits: map[string]account.DeviceLimit{
		"rxe0": {Handles: new(uint32(1)), Objects: new(uint32(1))}, "other0": {Handles: new(uint32(0))},
	}})
	c := w.Open(t, rxe.Driver)
	second := reopen(t, w, c, rxe.Driver, abi.OpGetContext)
	assert.Equal(t, unix.EAGAIN, second.GetContext())
	assertRefusedOnce(t, w, refusal.RDMACgroup, "hca_handle limit of 1 on rxe0")

	r := c.Request("ALLOC_PD", verbgen.Write)
	do(t, c, r)
	assert.Equal(t, unix.EAGAIN, try(c, r))
	assert.NotEqualValues(t, verbgen.Missing, c.Create(abi.ObjectCompChannel), "Linux does not count event fds")

	c.Close()
	require.NoError(t, second.GetContext())
	do(t, second, r)
}

func TestPinBudget(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{Pin: pin.Config{Limit: pin.Limit{Bytes: 4 * pageSize}}})
	first := create(t, c, register(c, c.Buffer, 4*pageSize))
	again := create(t, c, register(c, c.Buffer+1, pageSize))
	beyond := register(c, c.Buffer+4*pageSize, 1)
	steps, err := stepsOf(w, c, beyond)
	assert.Equal(t, unix.ENOMEM, err)
	assert.NotContains(t, steps, fakeverbs.HostCall)
	assertRefusedOnce(t, w, refusal.Sandbox, "refused REG_MR: sandbox limit")

	do(t, c, destroy(c, abi.ObjectMR, first))
	assert.Equal(t, 2*pageSize, w.Sandbox.Totals().Pinned)
	do(t, c, destroy(c, abi.ObjectMR, again))
	do(t, c, beyond)
}

func TestQueueMemoryTakesThePinBudget(t *testing.T) {
	const limit = 1 << 20
	w, c := openRXE(t, fakeverbs.Config{Pin: pin.Config{Limit: pin.Limit{Bytes: limit}}})
	r := c.Request("CREATE_CQ", verbgen.Write)
	steps, err := stepsOf(w, c, r.SetParam(abi.ParamEntries, 1<<15-1))
	assert.Equal(t, unix.ENOMEM, err)
	assert.NotContains(t, steps, fakeverbs.HostCall)
	assertRefusedOnce(t, w, refusal.QueueMemory, "refused CREATE_CQ: .* of the sandbox's pin budget of 1.0 MiB")

	cq := create(t, c, r.SetParam(abi.ParamEntries, 1))
	assert.EqualValues(t, fakeverbs.RingSize, w.Holdings().QueueMemory, "only what the host allocated stays charged")
	assert.Equal(t, unix.ENOMEM, try(c, register(c, w.Task.Map(limit, 0), limit)), "there is no second budget")
	do(t, c, destroy(c, abi.ObjectCQ, cq))
	assert.Zero(t, w.Holdings().QueueMemory)
}

func TestFloodOfRefusalsLogsLittle(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	r := c.Request("ADVISE_MR", verbgen.Method)
	for range 1000 {
		require.Equal(t, unix.EOPNOTSUPP, try(c, r))
	}
	assert.Less(t, len(w.Warnings()), 50)
	assert.Contains(t, w.Warnings()[0], "refused ADVISE_MR: on-demand paging is off")
	assert.EqualValues(t, 1000, w.Proxy.Count(abi.OpAdviseMR, verbs.ResultRefused))
}

func TestFreeze(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	_, err := w.Sandbox.Freeze(false)
	assert.ErrorContains(t, err, "1 open device files, 1 event fds")
	c.Close()
	_, err = w.Sandbox.Freeze(false)
	assert.ErrorContains(t, err, "0 open device files, 1 event fds")
	require.NoError(t, w.Drain())

	thaw, err := w.Sandbox.Freeze(false)
	require.NoError(t, err)
	thawSecond, err := w.Sandbox.Freeze(false)
	require.NoError(t, err)
	thaw()
	thaw()
	_, err = w.OpenFile(w.Container, rxe.Driver)
	assert.Equal(t, account.ErrFrozen, err)
	thawSecond()
	w.Open(t, rxe.Driver)
}

func TestObjectsFollowTheMemoryLimit(t *testing.T) {
	_, c := openRXE(t, fakeverbs.Config{Pin: pin.Config{MemoryLimit: 1 << 20}})
	for range 256 {
		create(t, c, c.Request("ALLOC_PD", verbgen.Write))
	}
	require.ErrorIs(t, try(c, c.Request("ALLOC_PD", verbgen.Write)), unix.ENOMEM)
}
