package cm

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/ucma/abi"
)

const unmapped = 0x1000

func TestEveryCommandFitsAndIsServed(t *testing.T) {
	for op := range abi.NumOps {
		t.Run(abi.Lookup(op).Name, func(t *testing.T) {
			w := newWorld(t, nil)
			assert.LessOrEqual(t, abi.HeaderSize+abi.Lookup(op).Size, MaxRequest)
			// Every field that is not a value is dirty: the fake host checks them.
			a := args{}
			for _, f := range abi.Lookup(op).Fields {
				switch f.Kind {
				case abi.ID:
					a[f.Name] = w.bound(w.a, roce)
				case abi.Padding, abi.Local, abi.Remote:
					a[f.Name] = bytes.Repeat([]byte{0xff}, f.Size)
				default:
				}
			}
			assert.NotErrorIs(t, w.try(w.a, op, a), unix.EOPNOTSUPP)
		})
	}
}

func TestMalformedRequests(t *testing.T) {
	w := newWorld(t, nil)
	id, elsewhere := w.bound(w.a, roce), w.create(w.b)
	option := func(level, name, size int) []byte {
		return encode(abi.OpSetOption, args{"id": id, "level": level, "optname": name, "optlen": size, "optval": unmapped})
	}
	for name, c := range map[string]struct {
		data []byte
		want unix.Errno
	}{
		"empty":             {nil, unix.EINVAL},
		"short header":      {make([]byte, 7), unix.EINVAL},
		"unknown command":   {order.AppendUint64(nil, uint64(abi.NumOps)), unix.EINVAL},
		"body past the end": {encode(abi.OpListen, args{"in": 9}), unix.EINVAL},
		"GET_OPTION":        {encode(abi.OpGetOption, nil), unix.ENOSYS},
		"small response":    {encode(abi.OpGetEvent, args{"out": abi.EventMinSize - 1}), unix.ENOSPC},
		"small address":     {encode(abi.OpQuery, args{"id": id, "out": abi.AddrMinSize - 1}), unix.ENOSPC},
		"unknown query":     {encode(abi.OpQuery, args{"id": id, "option": 4}), unix.ENOSYS},
		"short connect":     {encode(abi.OpConnect, args{"id": id, "in": 279}), unix.EINVAL},
		"unknown id":        {encode(abi.OpListen, args{"id": 999}), unix.ENOENT},
		"the host's number": {encode(abi.OpDestroyID, args{"id": 0}), unix.ENOENT},
		"another's id":      {encode(abi.OpListen, args{"id": elsewhere}), unix.EINVAL},
		"unknown group":     {encode(abi.OpLeaveMcast, args{"id": 999}), unix.ENOENT},
		"closed fd":         {encode(abi.OpMigrateID, args{"id": id, "fd": 9}), unix.ENOENT},
		"unknown level":     {option(2, 0, 1), unix.ENOSYS},
		"unknown option":    {option(abi.LevelID, 4, 1), unix.ENOSYS},
		"option size":       {option(abi.LevelID, abi.OptionTOS, 1<<30), unix.EINVAL},
		"option address":    {option(abi.LevelID, abi.OptionTOS, 1), unix.EFAULT},
		"part of a path":    {option(abi.LevelIB, abi.OptionIBPath, 71), unix.EINVAL},
		"too many paths":    {option(abi.LevelIB, abi.OptionIBPath, abi.PathSize<<20), unix.EOPNOTSUPP},
	} {
		calls := w.kernel.calls
		assert.ErrorIs(t, w.a.Write(w.task, c.data, int64(len(c.data))), c.want, name)
		assert.Equal(t, calls, w.kernel.calls, "%s reached the host", name)
	}
}

func TestResponsesAreCutToSize(t *testing.T) {
	w := newWorld(t, nil)
	id := w.bound(w.a, roce)
	for _, c := range []struct {
		op                abi.Op
		option, out, want int
	}{
		{abi.OpQueryRoute, 0, abi.RouteMinSize, abi.RouteMinSize},
		{abi.OpQueryRoute, 0, 1000, abi.RouteSize},
		{abi.OpQuery, abi.QueryAddr, abi.AddrMinSize, abi.AddrMinSize},
		{abi.OpQuery, abi.QueryGID, 1000, abi.AddrSize},
		{abi.OpQuery, abi.QueryPath, 79, 8},
		{abi.OpQuery, abi.QueryPath, 80, 80},
		{abi.OpQuery, abi.QueryPath, 1000, 152},
	} {
		w.must(w.a, c.op, args{"id": id, "option": c.option, "out": c.out})
		assert.Equal(t, c.want, w.task.written, "%+v", c)
	}
}

func TestECEIsSentOnlyWhole(t *testing.T) {
	w := newWorld(t, nil)
	id := w.bound(w.a, roce)
	for in, want := range map[int]uint64{280: 0, 287: 0, 288: 5} {
		w.must(w.a, abi.OpConnect, args{"id": id, "conn_param": connParam(1), "ece": 5, "in": in})
		assert.Equal(t, want, order.Uint64(w.kernel.last.Named("ece")))
	}
}

func TestBindingToAStrangerLeavesTheIDAsItWas(t *testing.T) {
	for _, op := range []abi.Op{abi.OpBind, abi.OpBindIP} {
		w := newWorld(t, nil)
		id := w.create(w.a)
		w.task.memory[0] = 42
		w.must(w.a, abi.OpSetOption, args{"id": id, "optname": abi.OptionTOS, "optlen": 1, "optval": taskBase})

		require.ErrorIs(t, w.try(w.a, op, args{"id": id, "addr": inet(stranger, 7471)}), unix.ENODEV)
		assert.False(t, w.onHost(w.a, id).bound)
		assert.EqualValues(t, 42, w.onHost(w.a, id).tos)
		assert.EqualValues(t, 1, w.usage().Refusals)
		w.must(w.a, op, args{"id": id, "addr": inet(roce, 7471)})
		assert.Len(t, w.kernel.ids, 1)
	}
}

func TestResolvingToAStranger(t *testing.T) {
	// Whatever the application does first, it gets one ADDR_ERROR.
	for name, first := range map[string]abi.Op{
		"at once": abi.NumOps, "reads the event": abi.OpGetEvent, "resolves the route": abi.OpResolveRoute,
		"queries": abi.OpQuery, "queries the route": abi.OpQueryRoute,
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, nil)
			w.kernel.slow = first != abi.NumOps
			id := w.bound(w.a, 0)
			w.must(w.a, abi.OpResolveAddr, args{"id": id, "dst_addr": inet(stranger, 7471)})
			w.kernel.finishResolving()
			if first != abi.NumOps && first != abi.OpGetEvent {
				w.task.written = 0
				require.ErrorIs(t, w.try(w.a, first, args{"id": id}), unix.ENODEV)
				assert.Zero(t, w.task.written)
				assert.True(t, w.a.HoldsEvent())
			}
			assert.Equal(t, seenEvent{guestUID, id, abi.EventAddrError, -int32(unix.ENODEV)}, w.event(w.a))
			require.ErrorIs(t, w.try(w.a, abi.OpGetEvent, nil), unix.EAGAIN)
			assert.True(t, w.onHost(w.a, id).bound, "it keeps its port")
			assert.Zero(t, w.sandbox.Totals().Used[account.CMEvents])

			w.must(w.a, abi.OpResolveIP, args{"id": id, "dst_addr": inet(roce, 7471)})
			w.kernel.finishResolving()
			assert.Equal(t, seenEvent{guestUID, id, abi.EventAddrResolved, 0}, w.event(w.a))
			assert.EqualValues(t, 2, w.must(w.a, abi.OpDestroyID, args{"id": id}))
		})
	}
}

func TestFailedResolutionCannotBindAStranger(t *testing.T) {
	w := newWorld(t, nil)
	id := w.create(w.a)
	require.ErrorIs(t, w.try(w.a, abi.OpResolveIP, args{"id": id, "src_addr": inet(stranger, 7471)}), unix.EINVAL)
	assert.Zero(t, w.onHost(w.a, id).device)
}

func TestIDWithoutADeviceStaysOffTheHost(t *testing.T) {
	w := newWorld(t, nil)
	w.kernel.slow = true
	id := w.create(w.a)
	w.must(w.a, abi.OpResolveAddr, args{"id": id, "dst_addr": inet(stranger, 7471)})
	require.ErrorIs(t, w.try(w.a, abi.OpResolveRoute, args{"id": id}), unix.EINVAL)
}

func TestWildcardListenerHearsOnlyGrantedDevices(t *testing.T) {
	w := newWorld(t, nil)
	listener := w.listener(w.a)
	for range maxSkipped + 1 {
		w.kernel.dial(stranger)
	}
	w.kernel.dial(roce)

	woken := 0
	w.a.notify = func() { woken++ }
	require.ErrorIs(t, w.try(w.a, abi.OpGetEvent, nil), unix.EAGAIN)
	assert.Equal(t, 1, woken, "a waiter must look again")
	e := w.event(w.a)
	assert.Equal(t, seenEvent{guestUID, e.id, abi.EventConnectRequest, 0}, e)
	assert.EqualValues(t, roce, w.onHost(w.a, e.id).device)
	assert.Len(t, w.kernel.ids, 2)

	w.must(w.a, abi.OpAccept, args{"id": e.id, "uid": guestUID + 1, "conn_param": connParam(1)})
	w.must(w.a, abi.OpWriteCMEvent, args{"id": e.id})
	assert.Equal(t, seenEvent{guestUID + 1, e.id, abi.EventUser, 0}, w.event(w.a))
	assert.EqualValues(t, 1, w.must(w.a, abi.OpDestroyID, args{"id": listener}), "events that librdmacm will wait for")
}

func TestIDWithoutACookieGetsNoEvents(t *testing.T) {
	w := newWorld(t, nil)
	id := w.must(w.a, abi.OpCreateID, args{"uid": 0})
	w.must(w.a, abi.OpResolveAddr, args{"id": id, "dst_addr": inet(roce, 7471)})
	require.ErrorIs(t, w.try(w.a, abi.OpWriteCMEvent, args{"id": id}), unix.EINVAL)
	require.ErrorIs(t, w.try(w.a, abi.OpGetEvent, nil), unix.EAGAIN)

	w.kernel.slow = true
	id = w.must(w.a, abi.OpCreateID, args{"uid": 0})
	w.must(w.a, abi.OpResolveAddr, args{"id": id, "dst_addr": inet(stranger, 7471)})
	w.kernel.finishResolving()
	require.ErrorIs(t, w.try(w.a, abi.OpGetEvent, nil), unix.EAGAIN)
}

func TestLowPortsNeedTheTasksCapability(t *testing.T) {
	ib := make([]byte, 48)
	order.PutUint16(ib, abi.FamilyIB)
	binary.BigEndian.PutUint64(ib[24:], 0x0106_8050) // port 80, once masked
	binary.BigEndian.PutUint64(ib[32:], 0xffff_00ff)
	inet6 := append(inet(0, 1023), make([]byte, 12)...)
	order.PutUint16(inet6, abi.FamilyInet6)
	dst := inet(roce, 80)

	w := newWorld(t, nil)
	for _, c := range []struct {
		op abi.Op
		a  args
	}{
		{abi.OpBindIP, args{"addr": inet(roce, 1)}},
		{abi.OpBindIP, args{"addr": inet6}},
		{abi.OpBind, args{"addr": ib}},
		{abi.OpResolveIP, args{"src_addr": inet(0, 80), "dst_addr": dst}},
		{abi.OpResolveAddr, args{"src_addr": ib, "src_size": 0, "dst_addr": dst}},
	} {
		c.a["id"] = w.create(w.a)
		w.task.lowPorts = false
		require.ErrorIs(t, w.try(w.a, c.op, c.a), unix.EACCES)
		w.task.lowPorts = true
		w.must(w.a, c.op, c.a)
	}
	w.task.lowPorts = false
	w.must(w.a, abi.OpResolveIP, args{"id": w.create(w.a), "src_addr": inet(0, 1024), "dst_addr": dst})
}

func TestNestedNetworkNamespaceIsRefused(t *testing.T) {
	w := newWorld(t, nil)
	w.task.nested = true
	require.ErrorIs(t, w.try(w.a, abi.OpCreateID, nil), unix.EPERM)
}

func TestIWARPTakesOnlyOwnQueuePairs(t *testing.T) {
	w := newWorld(t, nil)
	id := w.bound(w.a, iwarp)
	for _, op := range []abi.Op{abi.OpConnect, abi.OpAccept} {
		require.ErrorIs(t, w.try(w.a, op, args{"id": id, "conn_param": connParam(ownQP + 1)}), unix.EINVAL)
		w.must(w.a, op, args{"id": id, "conn_param": connParam(ownQP | 1<<24)})
	}
	w.a.container().Device(fmt.Sprint(iwarp)).CountQP(ownQP, -1)
	require.ErrorIs(t, w.try(w.a, abi.OpConnect, args{"id": id, "conn_param": connParam(ownQP)}), unix.EINVAL)
}

func TestLimits(t *testing.T) {
	w := newWorld(t, caps{account.CMChannels: 2, account.CMIDs: 3, account.CMGroups: 1, account.CMEvents: 1, account.CMBacklog: 1030})
	_, err := w.proxy.Open(nil, w.grant("app"), nil)
	require.ErrorIs(t, err, unix.ENFILE)

	id, first, second := w.bound(w.a, roce), w.listener(w.b), w.listener(w.b)
	assert.EqualValues(t, 1024, w.onHost(w.b, first).backlog)
	assert.EqualValues(t, 10+freeBacklog, w.onHost(w.b, second).backlog)
	require.ErrorIs(t, w.try(w.b, abi.OpListen, args{"id": first}), unix.EINVAL)
	require.ErrorIs(t, w.try(w.a, abi.OpCreateID, nil), unix.ENOMEM)
	w.kernel.dial(roce)
	require.ErrorIs(t, w.try(w.b, abi.OpGetEvent, nil), unix.EAGAIN)
	assert.Len(t, w.kernel.ids, 3, "the peers are rejected")

	w.must(w.a, abi.OpWriteCMEvent, args{"id": id})
	require.ErrorIs(t, w.try(w.a, abi.OpResolveRoute, args{"id": id}), unix.ENOMEM)
	w.event(w.a)
	w.must(w.a, abi.OpResolveRoute, args{"id": id})

	group := w.must(w.a, abi.OpJoinMcast, args{"id": id})
	require.ErrorIs(t, w.try(w.a, abi.OpJoinIPMcast, args{"id": id}), unix.ENOMEM)
	w.must(w.a, abi.OpLeaveMcast, args{"id": group})
	w.must(w.a, abi.OpJoinIPMcast, args{"id": id})
	assert.Equal(t, usage{Channels: 2, IDs: 3, Groups: 1, Refusals: 6}, w.usage())

	w.must(w.a, abi.OpDestroyID, args{"id": id})
	assert.Zero(t, w.usage().Groups)
	assert.Zero(t, w.sandbox.Totals().Used[account.CMEvents])
	w.create(w.a)
}

func TestFaultsLeakNothing(t *testing.T) {
	w := newWorld(t, nil)
	require.ErrorIs(t, w.try(w.a, abi.OpCreateID, args{"response": unmapped}), unix.EFAULT)
	assert.Empty(t, w.kernel.ids)
	id := w.bound(w.a, roce)
	require.ErrorIs(t, w.try(w.a, abi.OpJoinMcast, args{"id": id, "response": unmapped}), unix.EFAULT)
	assert.Empty(t, w.kernel.groups)
	require.ErrorIs(t, w.try(w.a, abi.OpDestroyID, args{"id": id, "response": unmapped}), unix.EFAULT)
	assert.Equal(t, usage{Channels: 2}, w.usage())
}

func (w *world) faultOnEvent(c *Channel) {
	w.Helper()
	require.ErrorIs(w, w.try(c, abi.OpGetEvent, args{"response": unmapped}), unix.EFAULT)
	require.True(w, c.HoldsEvent())
}

func TestFaultLosesNoEvent(t *testing.T) {
	w := newWorld(t, nil)
	id := w.bound(w.a, roce)
	group := w.must(w.a, abi.OpJoinMcast, args{"id": id, "uid": guestUID + 1})
	w.must(w.a, abi.OpResolveRoute, args{"id": id})
	w.faultOnEvent(w.a)
	w.faultOnEvent(w.a)
	assert.Equal(t, seenEvent{guestUID + 1, group, abi.EventMulticastJoin, 0}, w.event(w.a))
	assert.False(t, w.a.HoldsEvent())
	assert.Equal(t, seenEvent{guestUID, id, abi.EventRouteResolved, 0}, w.event(w.a))
	assert.EqualValues(t, 1, w.must(w.a, abi.OpLeaveMcast, args{"id": group}))
	assert.EqualValues(t, 2, w.must(w.a, abi.OpDestroyID, args{"id": id}))
}

func TestHeldEventEndsWithItsOwner(t *testing.T) {
	w := newWorld(t, nil)
	listener := w.listener(w.a)
	w.kernel.dial(roce)
	w.faultOnEvent(w.a)
	require.ErrorIs(t, w.try(w.a, abi.OpDestroyID, args{"id": listener + 1}), unix.ENOENT, "not announced yet")
	assert.Zero(t, w.must(w.a, abi.OpDestroyID, args{"id": listener}))
	assert.Empty(t, w.kernel.ids)
	assert.False(t, w.a.HoldsEvent())

	group := w.must(w.a, abi.OpJoinMcast, args{"id": w.bound(w.a, roce)})
	w.faultOnEvent(w.a)
	assert.Zero(t, w.must(w.a, abi.OpLeaveMcast, args{"id": group}))
	require.ErrorIs(t, w.try(w.a, abi.OpGetEvent, nil), unix.EAGAIN)
}

func TestMigrationTakesGroupsAndEvents(t *testing.T) {
	w := newWorld(t, nil)
	id := w.bound(w.a, roce)
	w.must(w.a, abi.OpWriteCMEvent, args{"id": id})
	w.event(w.a)
	group := w.must(w.a, abi.OpJoinMcast, args{"id": id})
	w.must(w.a, abi.OpResolveRoute, args{"id": id})
	w.faultOnEvent(w.a)

	require.ErrorIs(t, w.try(w.open("sibling"), abi.OpMigrateID, args{"id": id, "fd": 0}), unix.EPERM)
	assert.EqualValues(t, 1, w.must(w.a, abi.OpMigrateID, args{"id": id, "fd": 0}))
	assert.EqualValues(t, 1, w.must(w.b, abi.OpMigrateID, args{"id": id, "fd": 0, "out": 0}))
	require.ErrorIs(t, w.try(w.a, abi.OpGetEvent, nil), unix.EAGAIN)
	require.ErrorIs(t, w.try(w.a, abi.OpDestroyID, args{"id": id}), unix.EINVAL)
	assert.EqualValues(t, abi.EventMulticastJoin, w.event(w.b).kind)
	assert.EqualValues(t, abi.EventRouteResolved, w.event(w.b).kind)
	w.must(w.b, abi.OpLeaveMcast, args{"id": group})
}

func TestMigratedListenerTakesItsWaitingRequests(t *testing.T) {
	w := newWorld(t, nil)
	listener := w.listener(w.a)
	for _, device := range []uint32{roce, stranger, iwarp} {
		w.kernel.dial(device)
	}
	w.faultOnEvent(w.a)
	w.must(w.b, abi.OpMigrateID, args{"id": listener, "fd": 0})
	require.Len(t, w.kernel.ids, 3)
	for _, device := range []uint32{roce, iwarp} {
		child := w.event(w.b).id
		assert.Equal(t, device, w.onHost(w.b, child).device)
		w.must(w.b, abi.OpReject, args{"id": child})
	}
}

func TestOpposedMigrationsDoNotDeadlock(t *testing.T) {
	w := newWorld(t, nil)
	var wg sync.WaitGroup
	for fd, c := range w.task.channels {
		id := w.create(c)
		own := &world{T: t, task: &fakeTask{channels: w.task.channels}}
		wg.Go(func() {
			for range 500 {
				assert.NoError(t, own.try(w.task.channels[1-fd], abi.OpMigrateID, args{"id": id, "fd": fd}))
				assert.NoError(t, own.try(c, abi.OpMigrateID, args{"id": id, "fd": 1 - fd}))
			}
		})
	}
	wg.Wait()
}

func TestKilledTaskStopsWaitingForABusyChannel(t *testing.T) {
	w := newWorld(t, nil)
	id := w.create(w.a)
	require.NoError(t, w.b.lock(w.task))
	w.task.killed = make(chan struct{})
	close(w.task.killed)
	require.ErrorIs(t, w.try(w.b, abi.OpCreateID, nil), unix.EINTR)
	require.ErrorIs(t, w.try(w.b, abi.OpMigrateID, args{"id": id, "fd": 0}), unix.EINTR)
	w.must(w.a, abi.OpDestroyID, args{"id": id})
}

func TestOnlyGetEventWouldBlock(t *testing.T) {
	w := newWorld(t, nil)
	w.kernel.fail = func(HostRequest) error { return unix.EAGAIN }
	require.ErrorIs(t, w.try(w.a, abi.OpCreateID, nil), unix.EBUSY)
}

func TestIDThatCannotBeRebuiltCanBeDestroyed(t *testing.T) {
	w := newWorld(t, nil)
	id := w.create(w.a)
	w.kernel.fail = func(r HostRequest) error {
		if r.Op == abi.OpCreateID {
			return unix.ENOMEM
		}
		return nil
	}
	require.ErrorIs(t, w.try(w.a, abi.OpBind, args{"id": id, "addr": inet(stranger, 0)}), unix.ENODEV)
	require.ErrorIs(t, w.try(w.a, abi.OpListen, args{"id": id}), unix.ENXIO)
	w.must(w.a, abi.OpDestroyID, args{"id": id})
}

func TestObserve(t *testing.T) {
	w := newWorld(t, nil)
	var seen []any
	w.proxy.observe = func(container, command string, err error, _ time.Duration) {
		seen = append(seen, container, command, err)
	}
	require.Error(t, w.try(w.a, abi.OpListen, nil))
	assert.Equal(t, []any{"app", "LISTEN", unix.ENOENT}, seen)
}

func TestHostFDFillsInAddressesAndDescriptors(t *testing.T) {
	var pipe [2]int
	require.NoError(t, unix.Pipe(pipe[:]))
	defer HostFD(pipe[0]).Close()
	defer HostFD(pipe[1]).Close()

	r := aboutHostObject(abi.OpMigrateID, 7, abi.CountSize)
	r.From = HostFD(33)
	require.NoError(t, HostFD(pipe[1]).Do(r))
	got := make([]byte, MaxRequest)
	n, err := unix.Read(pipe[0], got)
	require.NoError(t, err)
	address := order.Uint64(got[abi.HeaderSize:])
	assert.NotZero(t, address)
	assert.Equal(t, encode(abi.OpMigrateID, args{"id": 7, "fd": 33, "out": 4, "response": address}), got[:n])
}

func TestIDsFollowTheMemoryLimit(t *testing.T) {
	const memoryPerID = 8 << 10
	w := newWorld(t, nil)
	w.sandbox.Ledger().SetMemoryLimit(2 * memoryPerID)
	w.create(w.a)
	w.create(w.a)
	require.ErrorIs(t, w.try(w.a, abi.OpCreateID, nil), unix.ENOMEM)
	w.sandbox.Ledger().SetMemoryLimit(memoryPerID)
	require.ErrorIs(t, w.try(w.a, abi.OpCreateID, nil), unix.ENOMEM)
	assert.EqualValues(t, 2, w.usage().IDs)
}

func TestRevokeEndsOnlyTheIDsOnItsDevice(t *testing.T) {
	w := newWorld(t, nil)
	taken, kept := w.bound(w.a, roce), w.bound(w.a, iwarp)
	w.a.Revoke(func(d *account.Device) bool { return d.Name() == fmt.Sprint(roce) })
	assert.Len(t, w.kernel.ids, 1)
	assert.Equal(t, seenEvent{uid: guestUID, id: taken, kind: abi.EventDeviceRemoval}, w.event(w.a))
	require.ErrorIs(t, w.try(w.a, abi.OpListen, args{"id": taken}), unix.ENXIO)
	w.must(w.a, abi.OpListen, args{"id": kept})
	w.must(w.a, abi.OpDestroyID, args{"id": taken})
}

func TestDeviceThatIsKeptOutCannotBeBound(t *testing.T) {
	w := newWorld(t, nil)
	device := w.a.container().Device(fmt.Sprint(roce))
	device.SetAdmission(account.KeptOut)
	require.Error(t, w.try(w.a, abi.OpBind, args{"id": w.create(w.a), "addr": inet(roce, 7471)}))
	device.SetAdmission(account.Admitted)
	w.bound(w.a, roce)
}
