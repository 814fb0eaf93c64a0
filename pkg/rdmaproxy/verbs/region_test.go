package verbs_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/fakeverbs"
	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

func TestDeviceReachesExactlyTheRegion(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	for _, form := range formsOf(c, abi.OpRegMR) {
		for _, layout := range []fakeverbs.Layout{0, fakeverbs.Scattered, fakeverbs.ReadOnly} {
			start, length := w.Task.Map(4*pageSize, layout)+pageSize-1, pageSize+2
			r := over(c.Valid(form), start, length)
			if layout == fakeverbs.ReadOnly {
				assert.Equal(t, unix.EFAULT, try(c, r))
				r.SetParam(abi.ParamAccess, abi.AccessRemoteRead)
			}
			onHostCall(w, func(call *fakeverbs.Call) error {
				assert.Equal(t, start, call.Param(abi.ParamIOVA))
				return nil
			})
			region := create(t, c, r)
			w.SetHook(nil)
			assert.Equal(t, w.Task.Frames(start, length), c.Host.Frames(region), "%v", form)
			assert.Equal(t, 3*pageSize, w.Sandbox.Totals().Pinned)
			do(t, c, destroy(c, abi.ObjectMR, region))
		}
	}
}

func TestReregistration(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	readable := register(c, c.ReadOnly, pageSize).SetParam(abi.ParamAccess, 0)
	region := create(t, c, readable)
	change := func(flags, access, start uint64) error {
		return try(c, over(c.Request("REREG_MR", verbgen.Write), start, 2*pageSize).SetParam(abi.ParamSubject, region).
			SetParam(abi.ParamFlags, flags).SetParam(abi.ParamAccess, access))
	}
	assert.Equal(t, unix.EACCES, change(abi.ReregAccess, abi.AccessLocalWrite, 0))
	assert.Equal(t, unix.EFAULT, change(abi.ReregAccess|abi.ReregTranslation, abi.AccessLocalWrite, c.ReadOnly))
	assert.Equal(t, w.Task.Frames(c.ReadOnly, pageSize), c.Host.Frames(region), "a failure keeps the old pages")
	assert.NoError(t, change(abi.ReregTranslation, abi.AccessLocalWrite, c.ReadOnly), "without the flag, the old rights hold")

	assert.NoError(t, change(abi.ReregAccess|abi.ReregTranslation, abi.AccessLocalWrite, c.Buffer))
	assert.Equal(t, w.Task.Frames(c.Buffer, 2*pageSize), c.Host.Frames(region))
	assert.Equal(t, unix.EFAULT, change(abi.ReregTranslation, 0, c.ReadOnly), "and now those allow writing")
	assert.NoError(t, w.Check())
}

func TestRegionCannotMoveWhileAWindowMayBeBoundToIt(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	window := c.Create(abi.ObjectMW)
	move := moving(c.Request("REREG_MR", verbgen.Write))
	assertStoppedEarly(t, w, c, move, unix.EOPNOTSUPP)
	assertRefusedOnce(t, w, refusal.Policy, "refused REREG_MR: .*memory window")
	do(t, c, c.Request("REREG_MR", verbgen.Write))
	do(t, c, destroy(c, abi.ObjectMW, window))

	resume := suspend(t, w, c.File, c.Request("ALLOC_MW", verbgen.Write), fakeverbs.HostDone)
	assert.Equal(t, unix.EOPNOTSUPP, try(c, move), "the host has a window that has no record yet")
	m, err := resume()
	require.NoError(t, err)
	do(t, c, destroy(c, abi.ObjectMW, m.Output("mw_handle")))
	do(t, c, move)
}

func TestDMABufIsHeldForTheLifeOfItsRegion(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	r := c.Request("REG_DMABUF_MR", verbgen.Method)
	region := create(t, c, r)
	w.Task.CloseFD(c.FDs[abi.FDDMABuf])
	h := w.Holdings()
	assert.Equal(t, [3]uint64{1, verbgen.RegionSize, 0}, [3]uint64{h.BorrowedFDs, h.DeviceMemory, h.Pinned})
	do(t, c, destroy(c, abi.ObjectMR, region))
	assert.Zero(t, w.Holdings().BorrowedFDs+w.Holdings().DeviceMemory)

	assert.Equal(t, unix.EBADF, try(c, r))
	assert.Equal(t, unix.EBADF, try(c, r.SetParam(abi.ParamBufferFD, 1<<32-1)), "NCCL probes with this")
	assert.Equal(t, unix.EINVAL, try(c, r.SetParam(abi.ParamBufferFD, uint64(c.FDs[abi.FDInode]))))
}
