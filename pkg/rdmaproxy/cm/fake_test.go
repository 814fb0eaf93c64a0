package cm

import (
	"encoding/binary"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/ucma/abi"
)

var order = abi.ByteOrder

// In the simulated host, the IPv4 address 10.0.0.N belongs to the device with
// index N. The container has the first two.
const (
	roce     = 1
	iwarp    = 2
	stranger = 3
	ownQP    = 17
)

// fakeKernel simulates Linux's ucma, and fails the test on any request that the
// proxy must never send.
type fakeKernel struct {
	t *testing.T

	mu     sync.Mutex
	ids    map[uint32]*fakeID
	groups map[uint32]*fakeID
	calls  int
	last   HostRequest
	// fail, if set, may fail a request before it has any effect.
	fail func(HostRequest) error
	// slow makes resolutions wait for finishResolving.
	slow bool
}

type fakeID struct {
	number    uint32
	file      *fakeFile
	uid       uint64
	device    uint32
	target    uint32 // the device that a resolution in progress will find
	bound     bool
	listening bool
	backlog   uint32
	tos       byte
}

type fakeEvent struct {
	owner, child *fakeID
	uid          uint64
	number, kind uint32
}

type fakeFile struct {
	k      *fakeKernel
	events []fakeEvent
	closed bool
}

// lowestFree reuses numbers at once, as Linux does.
func lowestFree(m map[uint32]*fakeID) uint32 {
	for n := uint32(0); ; n++ {
		if m[n] == nil {
			return n
		}
	}
}

func (k *fakeKernel) newID(f *fakeFile) *fakeID {
	id := &fakeID{number: lowestFree(k.ids), file: f}
	k.ids[id.number] = id
	return id
}

func (id *fakeID) queue(kind uint32) {
	if id.uid != 0 {
		id.file.events = append(id.file.events, fakeEvent{owner: id, uid: id.uid, number: id.number, kind: kind})
	}
}

func (k *fakeKernel) destroy(id *fakeID) {
	delete(k.ids, id.number)
	for n, owner := range k.groups {
		if owner == id {
			delete(k.groups, n)
		}
	}
	id.file.events = slices.DeleteFunc(id.file.events, func(e fakeEvent) bool {
		if e.owner == id && e.child != nil {
			delete(k.ids, e.child.number)
		}
		return e.owner == id
	})
}

// dial has a peer connect, through device, to every listener that hears it.
func (k *fakeKernel) dial(device uint32) {
	k.mu.Lock()
	defer k.mu.Unlock()
	var listeners []*fakeID
	for _, id := range k.ids {
		if id.listening && (id.device == 0 || id.device == device) {
			listeners = append(listeners, id)
		}
	}
	slices.SortFunc(listeners, func(a, b *fakeID) int { return int(a.number) - int(b.number) })
	for _, l := range listeners {
		child := k.newID(l.file)
		child.device, child.bound = device, true
		l.file.events = append(l.file.events, fakeEvent{l, child, l.uid, child.number, abi.EventConnectRequest})
	}
}

func (k *fakeKernel) finishResolving() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, id := range k.ids {
		id.finishResolving()
	}
}

func (id *fakeID) finishResolving() {
	if id.target != 0 {
		if id.device == 0 {
			id.device = id.target
		}
		id.target = 0
		id.queue(abi.EventAddrResolved)
	}
}

func (f *fakeFile) Close() {
	f.k.mu.Lock()
	defer f.k.mu.Unlock()
	assert.False(f.k.t, f.closed, "closed twice")
	f.closed = true
	for _, id := range f.k.ids {
		if id.file == f {
			f.k.destroy(id)
		}
	}
}

func (f *fakeFile) check(r HostRequest) {
	t := f.k.t
	assert.False(t, f.closed, "%s on a closed file", r.Name)
	assert.Len(t, r.Body, r.Size)
	assert.GreaterOrEqual(t, len(r.Out), r.MinOut, r.Name)
	assert.Less(t, len(r.Out), 1<<16, r.Name)
	for _, field := range r.Fields {
		b := r.Bytes(field)
		switch field.Kind {
		case abi.Response:
			assert.GreaterOrEqual(t, len(r.Out), abi.CountSize, r.Name)
		case abi.Pointer:
			assert.Len(t, r.Option, int(order.Uint32(r.Named("optlen"))))
		case abi.Local, abi.Remote:
			b = b[len(abi.Sockaddr(b).Trim()):]
		case abi.Cookie:
			assert.NotZero(t, order.Uint32(b), "%s has no cookie", r.Name)
			assert.Less(t, order.Uint64(b), uint64(1<<31), "%s has the sandbox's cookie", r.Name)
			continue
		case abi.Value, abi.ID, abi.Group:
			continue
		case abi.FD, abi.Padding:
		}
		assert.Equal(t, make([]byte, len(b)), b, "%s.%s reached the host", r.Name, field.Name)
	}
}

func deviceOf(addr []byte) uint32 {
	if order.Uint16(addr) != abi.FamilyInet {
		return 0
	}
	return uint32(addr[7]) % (stranger + 1)
}

func (f *fakeFile) Do(r HostRequest) error {
	k := f.k
	k.mu.Lock()
	defer k.mu.Unlock()
	f.check(r)
	k.calls++
	if r.Op != abi.OpQuery {
		k.last = r
	}
	if k.fail != nil {
		if err := k.fail(r); err != nil {
			return err
		}
	}

	switch r.Op {
	case abi.OpCreateID:
		id := k.newID(f)
		id.uid = order.Uint64(r.Named("uid"))
		order.PutUint32(r.Out, id.number)
		return nil
	case abi.OpGetEvent:
		if len(f.events) == 0 {
			return unix.EAGAIN
		}
		e := f.events[0]
		f.events = f.events[1:]
		order.PutUint64(r.Out[abi.EventUID:], e.uid)
		order.PutUint32(r.Out[abi.EventID:], e.number)
		order.PutUint32(r.Out[abi.EventType:], e.kind)
		return nil
	case abi.OpLeaveMcast:
		n := order.Uint32(r.Named("id"))
		if !assert.True(k.t, k.groups[n] != nil && k.groups[n].file == f, "left a foreign group") {
			return unix.ENOENT
		}
		delete(k.groups, n)
		f.events = slices.DeleteFunc(f.events, func(e fakeEvent) bool { return e.kind == abi.EventMulticastJoin && e.number == n })
		return nil
	case abi.OpMigrateID:
		return f.migrate(k.ids[order.Uint32(r.Named("id"))], r.From.(*fakeFile))
	default:
	}
	id := k.ids[order.Uint32(r.Named("id"))]
	if !assert.True(k.t, id != nil && id.file == f, "%s names a foreign id", r.Name) {
		return unix.ENOENT
	}
	if r.Flags&abi.NeedsDevice != 0 {
		assert.Contains(k.t, []uint32{roce, iwarp}, id.device, "%s reached the host", r.Name)
	}
	return k.doOnID(r, id)
}

// migrate leaves a listener's undelivered ids behind, as Linux does.
func (f *fakeFile) migrate(id *fakeID, from *fakeFile) error {
	assert.False(f.k.t, from.closed)
	if id == nil || id.file != from {
		return unix.EINVAL
	}
	var moved []fakeEvent
	from.events = slices.DeleteFunc(from.events, func(e fakeEvent) bool {
		if e.owner == id {
			moved = append(moved, e)
		}
		return e.owner == id
	})
	id.file = f
	f.events = append(f.events, moved...)
	return nil
}

func (k *fakeKernel) doOnID(r HostRequest, id *fakeID) error {
	switch r.Op {
	case abi.OpDestroyID:
		k.destroy(id)
	case abi.OpBind, abi.OpBindIP:
		if id.bound {
			return unix.EINVAL
		}
		id.bound, id.device = true, deviceOf(r.Named("addr"))
	case abi.OpResolveAddr, abi.OpResolveIP:
		if id.listening || id.target != 0 {
			return unix.EINVAL
		}
		if !id.bound {
			id.bound, id.device = true, deviceOf(r.Named("src_addr"))
		}
		if id.target = deviceOf(r.Named("dst_addr")); id.target == 0 {
			return unix.EINVAL // and the id stays bound
		}
		id.backlog = ^uint32(0) // it can no longer listen
		if !k.slow {
			id.finishResolving()
		}
	case abi.OpListen:
		if id.backlog != 0 {
			return unix.EINVAL
		}
		assert.NotEqual(k.t, uint32(stranger), id.device, "listening on a stranger")
		id.bound, id.listening, id.backlog = true, true, order.Uint32(r.Named("backlog"))
	case abi.OpConnect, abi.OpAccept:
		param := r.Named("conn_param")
		if param[abi.ConnValid] == 0 {
			return unix.EINVAL
		}
		if id.device == iwarp {
			assert.EqualValues(k.t, ownQP, order.Uint32(param)&abi.QPNumMask)
		}
		if r.Op == abi.OpAccept {
			id.uid = order.Uint64(r.Named("uid"))
		}
	case abi.OpQuery:
		if order.Uint32(r.Named("option")) == abi.QueryPath {
			order.PutUint32(r.Out, 2)
		} else if len(r.Out) == abi.AddrSize {
			r.Out[abi.AddrPort] = byte(min(id.device, 1))
			order.PutUint32(r.Out[abi.AddrDeviceIndex:], id.device)
		}
	case abi.OpSetOption:
		if order.Uint32(r.Named("level")) == abi.LevelIB {
			assert.Contains(k.t, []uint32{roce, iwarp}, id.device)
			id.queue(abi.EventRouteResolved)
		} else if order.Uint32(r.Named("optname")) == abi.OptionTOS {
			id.tos = r.Option[0]
		}
	case abi.OpResolveRoute:
		id.queue(abi.EventRouteResolved)
	case abi.OpResolveIBService:
		id.queue(abi.EventAddrInfoResolved)
	case abi.OpWriteCMEvent:
		id.queue(abi.EventUser)
	case abi.OpJoinMcast, abi.OpJoinIPMcast:
		n := lowestFree(k.groups)
		k.groups[n] = id
		order.PutUint32(r.Out, n)
		id.file.events = append(id.file.events, fakeEvent{owner: id, uid: order.Uint64(r.Named("uid")), number: n, kind: abi.EventMulticastJoin})
	default:
	}
	return nil
}

// The fake task has one buffer, at taskBase.
const taskBase = 0x7000_0000_0000

type fakeTask struct {
	memory   [1024]byte
	written  int
	channels []*Channel // by fd
	lowPorts bool
	nested   bool
	killed   chan struct{}
}

func (t *fakeTask) at(addr uint64, size int) ([]byte, error) {
	if addr != taskBase || size > len(t.memory) {
		return nil, unix.EFAULT
	}
	return t.memory[:size], nil
}

func (t *fakeTask) CopyIn(addr uint64, dst []byte) error {
	b, err := t.at(addr, len(dst))
	copy(dst, b)
	return err
}

func (t *fakeTask) CopyOut(addr uint64, src []byte) error {
	b, err := t.at(addr, len(src))
	t.written = copy(b, src)
	return err
}

func (t *fakeTask) Wait(c <-chan struct{}) error {
	select {
	case <-c:
		return nil
	case <-t.killed:
		return unix.EINTR
	}
}

func (t *fakeTask) MayBindLowPort() bool { return t.lowPorts }
func (t *fakeTask) InRootNetwork() bool  { return !t.nested }

func (t *fakeTask) Channel(fd int32) (*Channel, func(), error) {
	if fd < 0 || int(fd) >= len(t.channels) {
		return nil, nil, unix.ENOENT
	}
	return t.channels[fd], func() {}, nil
}

func inet(device byte, port uint16) []byte {
	a := make([]byte, 16)
	order.PutUint16(a, abi.FamilyInet)
	binary.BigEndian.PutUint16(a[2:], port)
	if device != 0 {
		copy(a[4:], []byte{10, 0, 0, device})
	}
	return a
}
