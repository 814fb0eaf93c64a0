package cm

import (
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/ucma/abi"
)

// guestUID has high bits, by which the fake host would know it.
const guestUID = uint64(0xfeed_0000_0000_0001)

// world is a task with two channels on a simulated host. At the end of the
// test it closes them, and checks that nothing is left.
type world struct {
	*testing.T
	kernel     *fakeKernel
	proxy      *Proxy
	sandbox    *account.Sandbox
	containers map[string]*account.Container
	task       *fakeTask
	a, b       *Channel
}

// grant gives a container the devices roce and iwarp.
type grant struct{ container *account.Container }

func (g grant) Account() *account.Container { return g.container }

func (g grant) Device(i uint32, _ uint64) (Device, bool) {
	return Device{Device: g.container.Device(fmt.Sprint(i)), IWARP: i == iwarp, ShownIndex: i}, i == roce || i == iwarp
}

func (w *world) grant(id string) grant {
	if w.containers[id] == nil {
		w.containers[id] = w.sandbox.NewContainer(account.ContainerConfig{ID: id})
		w.containers[id].Device(fmt.Sprint(iwarp)).CountQP(ownQP, 1)
	}
	return grant{w.containers[id]}
}

type caps = map[account.Resource]uint64

// usage is a part of the sandbox's totals.
type usage struct{ Channels, IDs, Groups, Refusals uint64 }

func (w *world) usage() usage {
	t := w.sandbox.Totals()
	return usage{t.Used[account.CMChannels], t.Used[account.CMIDs], t.Used[account.CMGroups], t.Refusals[refusal.CM]}
}

func newWorld(t *testing.T, limits caps) *world {
	w := &world{
		T:          t,
		kernel:     &fakeKernel{t: t, ids: map[uint32]*fakeID{}, groups: map[uint32]*fakeID{}},
		sandbox:    account.NewSandbox(account.Config{Caps: limits}),
		containers: make(map[string]*account.Container),
		task:       &fakeTask{},
	}
	w.proxy = New(w.sandbox, nil)
	w.a, w.b = w.open("app"), w.open("app")
	t.Cleanup(func() {
		for _, c := range w.task.channels {
			c.Close()
		}
		assert.Zero(t, w.sandbox.Totals().Used)
		assert.Empty(t, w.proxy.numbers) // +checklocksignore
		assert.Empty(t, w.kernel.ids)
	})
	return w
}

func (w *world) open(container string) *Channel {
	c, err := w.proxy.Open(&fakeFile{k: w.kernel}, w.grant(container), func() {})
	require.NoError(w, err)
	w.task.channels = append(w.task.channels, c)
	return c
}

// args names a request's fields; "in" and "out" are the header's.
type args map[string]any

func encode(op abi.Op, a args) []byte {
	m := abi.NewMessage(op)
	if b := m.Named("response"); b != nil {
		order.PutUint64(b, taskBase)
	}
	if b := m.Named("uid"); b != nil {
		order.PutUint64(b, guestUID)
	}
	header := make([]byte, abi.HeaderSize)
	order.PutUint32(header, uint32(op))
	order.PutUint16(header[abi.HeaderIn:], uint16(m.Size))
	order.PutUint16(header[abi.HeaderOut:], 1024)
	for name, v := range a {
		dst := m.Named(name)
		switch name {
		case "in":
			dst = header[abi.HeaderIn:][:2]
		case "out":
			dst = header[abi.HeaderOut:][:2]
		}
		if n, ok := v.(int); ok {
			v = int64(n)
		}
		b, err := binary.Append(nil, order, v)
		if dst == nil || err != nil {
			panic("bad field " + name)
		}
		clear(dst)
		copy(dst, b)
	}
	return append(header, m.Body...)
}

func (w *world) try(c *Channel, op abi.Op, a args) error {
	data := encode(op, a)
	return c.Write(w.task, data, int64(len(data)))
}

// must runs a command, and returns the first u32 of its response.
func (w *world) must(c *Channel, op abi.Op, a args) uint32 {
	w.Helper()
	require.NoError(w, w.try(c, op, a), abi.Lookup(op).Name)
	return order.Uint32(w.task.memory[:])
}

func (w *world) create(c *Channel) uint32 { return w.must(c, abi.OpCreateID, nil) }

func (w *world) bound(c *Channel, device byte) uint32 {
	id := w.create(c)
	w.must(c, abi.OpBind, args{"id": id, "addr": inet(device, 7471)})
	return id
}

func (w *world) listener(c *Channel) uint32 {
	id := w.bound(c, 0)
	w.must(c, abi.OpListen, args{"id": id})
	return id
}

type seenEvent struct {
	uid      uint64
	id, kind uint32
	status   int32
}

func (w *world) event(c *Channel) seenEvent {
	w.Helper()
	w.must(c, abi.OpGetEvent, nil)
	m := w.task.memory[:]
	return seenEvent{order.Uint64(m), order.Uint32(m[abi.EventID:]), order.Uint32(m[abi.EventType:]), int32(order.Uint32(m[abi.EventStatus:]))}
}

func (w *world) onHost(c *Channel, id uint32) *fakeID { return w.kernel.ids[c.ids[id].host] }

func connParam(qpn uint32) []byte {
	p := make([]byte, abi.ConnSize)
	order.PutUint32(p, qpn)
	p[abi.ConnValid] = 1
	return p
}
