package verbs_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/fakeverbs"
	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/irdma"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/rxe"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

func TestCloseStopsTrafficFirst(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	for _, object := range []abi.Object{abi.ObjectFlow, abi.ObjectMW, abi.ObjectMR, abi.ObjectAH} {
		c.Shared(object)
	}
	do(t, c, c.Request("ATTACH_MCAST", verbgen.Write))
	var order []string
	onHostCall(w, func(call *fakeverbs.Call) error {
		order = append(order, call.Verb.String())
		return nil
	})
	c.Close()
	assert.Equal(t, []string{
		"MW_DESTROY", "FLOW_DESTROY", "DETACH_MCAST", "QP_DESTROY", "SRQ_DESTROY", "CQ_DESTROY", "AH_DESTROY", "MR_DESTROY", "PD_DESTROY",
	}, order)
}

func TestCloseTriesBusyObjectsAgain(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	c.Shared(abi.ObjectMR)
	refusals := 1
	onHostCall(w, func(call *fakeverbs.Call) error {
		if call.Verb.String() == "MR_DESTROY" && refusals > 0 {
			refusals--
			return unix.EBUSY
		}
		return nil
	})
	c.Shared(abi.ObjectCQ)
	c.Close()
	assert.Zero(t, refusals)
	assert.Zero(t, w.Holdings().HostObjects)
	assert.Zero(t, w.Holdings().Pins)
}

func TestPagesStayPinnedIfTheHostKeepsTheirRegion(t *testing.T) {
	// Firmware that fails a command gives EIO too, and then the region lives on.
	for _, errno := range []unix.Errno{unix.EBUSY, unix.EIO} {
		w, c := openRXE(t, fakeverbs.Config{})
		c.Shared(abi.ObjectMR)
		onHostCall(w, func(call *fakeverbs.Call) error {
			if call.Verb.Op == abi.OpDestroy {
				return errno
			}
			return nil
		})
		c.Close()
		assert.EqualValues(t, verbgen.RegionSize, w.Holdings().Pinned, "%v", errno)
		assert.True(t, slices.ContainsFunc(w.Warnings(), func(line string) bool {
			return line == "rdmaproxy: container c0: rxe0 would not destroy a mr; its 8192 bytes stay pinned until the sandbox ends"
		}), "%q", w.Warnings())
		w.ExpectLeaks()
	}
}

func TestRingStaysPinnedIfTheHostKeepsItsQueue(t *testing.T) {
	w := fakeverbs.New(t, fakeverbs.Config{})
	c := w.Open(t, irdma.Driver)
	c.Shared(abi.ObjectCQ)
	onHostCall(w, func(call *fakeverbs.Call) error {
		assert.NotEqual(t, "MR_DESTROY", call.Verb.String())
		if call.Verb.String() == "CQ_DESTROY" {
			return unix.EBUSY
		}
		return nil
	})
	c.Close()
	assert.EqualValues(t, verbgen.RegionSize, w.Holdings().Pinned)
	w.ExpectLeaks()
}

func TestCloseAfterTheDeviceIsRemoved(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	c.Shared(abi.ObjectMR)
	r := register(c, c.Buffer, pageSize)
	c.Host.Remove()
	onHostCall(w, func(*fakeverbs.Call) error { return unix.EIO })
	assert.Equal(t, unix.EIO, try(c, r))
	c.Close()
	assert.Zero(t, w.Holdings().Pins)
	assert.Empty(t, w.Warnings())
}

func TestStoppedContainerLosesWhatItsFilesHold(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	c.Shared(abi.ObjectMR)
	c.Shared(abi.ObjectQP)
	stopped := w.Container
	w.Container = w.Sandbox.NewContainer(account.ContainerConfig{ID: "c1"})
	neighbour := w.Open(t, rxe.Driver)
	region := create(t, neighbour, register(neighbour, neighbour.Buffer, pageSize))

	w.EndContainer(stopped)
	assert.Equal(t, map[string]uint64{"pd": 1, "mr": 1}, w.Sandbox.Totals().Objects)
	assert.Equal(t, pageSize, w.Sandbox.Totals().Pinned)
	assert.Len(t, w.Sandbox.Containers(), 1)
	assert.Equal(t, unix.EIO, try(c, c.Request("ALLOC_PD", verbgen.Write)))
	_, err := c.Proxy.Map(fakeverbs.RingSize, pageSize)
	assert.Equal(t, unix.EIO, err)
	_, err = w.OpenFile(stopped, rxe.Driver)
	assert.Equal(t, unix.ENXIO, err)
	do(t, neighbour, destroy(neighbour, abi.ObjectMR, region))
}

func TestFailedDestroyReleasesNothing(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	region := c.Shared(abi.ObjectMR)
	before := w.Holdings()
	assert.Equal(t, unix.EBUSY, try(c, destroy(c, abi.ObjectPD, c.Shared(abi.ObjectPD))))
	assert.Equal(t, unix.EINVAL, try(c, destroy(c, abi.ObjectCQ, region)))
	assert.Equal(t, unix.ENOENT, try(c, destroy(c, abi.ObjectMR, region|1<<32)))
	assert.Equal(t, before, w.Holdings())
}

func TestOwnsQP(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	for _, form := range formsOf(c, abi.OpCreateQP) {
		m := do(t, c, c.Valid(form))
		qpn := uint32(m.At(form.Verb.Locate(abi.ParamQPN)))
		require.True(t, w.Container.Device("rxe0").OwnsQP(qpn), "%v", form)
		assert.False(t, w.Container.Device("rxe1").OwnsQP(qpn))
		handle, _ := m.Created()
		do(t, c, destroy(c, abi.ObjectQP, handle))
		assert.False(t, w.Container.Device("rxe0").OwnsQP(qpn), "%v", form)
	}
}
