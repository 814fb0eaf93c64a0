package cm

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/ucma/abi"
)

// requireAgreement checks that the proxy and the host know the same objects.
func (w *world) requireAgreement() {
	hostIDs := map[uint32]bool{}
	ids, groups, events := 0, 0, 0
	for _, c := range w.task.channels {
		ids += len(c.ids)
		groups += len(c.groups)
		for _, id := range c.ids {
			events += id.owed
			if !id.lost {
				hostIDs[id.host] = true
				require.Same(w, c.host, w.kernel.ids[id.host].file)
			}
		}
		for _, e := range c.held {
			require.Same(w, e.id, c.ids[e.id.number])
			if e.charged {
				events++
			}
		}
		require.Equal(w, len(c.held) != 0, c.HoldsEvent())
		for _, e := range c.host.(*fakeFile).events {
			if e.child != nil {
				require.Same(w, c.host, e.child.file, "an id was left behind")
				hostIDs[e.child.number] = true
			}
		}
	}
	require.Len(w, w.kernel.ids, len(hostIDs))
	require.Len(w, w.kernel.groups, groups)
	used := w.sandbox.Totals().Used
	require.EqualValues(w, ids, used[account.CMIDs])
	require.EqualValues(w, groups, used[account.CMGroups])
	require.EqualValues(w, events, used[account.CMEvents])
}

// FuzzWrite sends arbitrary bytes to a channel with ids in several states.
func FuzzWrite(f *testing.F) {
	for op := range abi.NumOps {
		a := args{}
		if abi.NewMessage(op).Named("id") != nil {
			a["id"] = 2
		}
		f.Add(encode(op, a))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		w := newWorld(t, nil)
		w.create(w.a)
		w.must(w.a, abi.OpJoinMcast, args{"id": w.bound(w.a, roce)})
		w.bound(w.a, iwarp)
		w.listener(w.b)
		w.kernel.dial(stranger)
		w.kernel.dial(roce)
		for _, c := range w.task.channels {
			_ = c.Write(w.task, data[:min(len(data), MaxRequest)], int64(len(data)))
			w.requireAgreement()
		}
	})
}

// FuzzSession plays well-formed commands, peers, faults and host errors in an
// order that the script picks, four bytes a step.
func FuzzSession(f *testing.F) {
	random := rand.NewChaCha8([32]byte{1})
	for range 100 {
		script := make([]byte, 4*300)
		_, _ = random.Read(script)
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		w := newWorld(t, caps{account.CMIDs: 8, account.CMGroups: 3, account.CMEvents: 4, account.CMBacklog: 1500})
		w.kernel.slow = true
		for ; len(script) >= 4; script = script[4:] {
			w.step(script[0], script[1], script[2], script[3])
			w.requireAgreement()
		}
	})
}

func (w *world) step(action, target, detail, trouble byte) {
	op := abi.Op(action % 36)
	device := detail % (stranger + 1)
	switch {
	case op < abi.NumOps:
	case op < 27:
		w.kernel.dial(uint32(max(device, roce)))
		return
	case op < 29:
		w.kernel.finishResolving()
		return
	case op < 31:
		op = abi.OpCreateID
	default:
		op = abi.OpGetEvent
	}

	fd := int(target & 1)
	c := w.task.channels[fd]
	var numbers []uint32
	for n := range w.proxy.lastNumber + 1 { // +checklocksignore
		if op == abi.OpLeaveMcast && c.groups[n] != nil || op != abi.OpLeaveMcast && c.ids[n] != nil {
			numbers = append(numbers, n)
		}
	}
	a := args{}
	for _, f := range abi.Lookup(op).Fields {
		switch {
		case f.Name == "id" && len(numbers) != 0:
			a[f.Name] = numbers[int(target>>1)%len(numbers)]
		case f.Kind == abi.Local:
			a[f.Name] = inet(device, 0)
		case f.Kind == abi.Remote:
			a[f.Name] = inet(detail>>2%(stranger+1), 7471)
		case f.Name == "conn_param":
			a[f.Name] = connParam(ownQP + uint32(detail&1))
		case f.Kind == abi.Pointer:
			a[f.Name], a["optlen"] = taskBase, 1
		case f.Kind == abi.Response && trouble%8 == 0:
			a[f.Name] = unmapped
		case f.Kind == abi.FD:
			a[f.Name], c = fd, w.task.channels[detail&1]
		}
	}

	// One of the next host calls fails, among those that allocate or can lose
	// their device.
	countdown := int(trouble >> 3)
	w.kernel.fail = func(r HostRequest) error {
		switch r.Op {
		case abi.OpDestroyID, abi.OpLeaveMcast, abi.OpMigrateID, abi.OpGetEvent:
			return nil
		default:
		}
		if countdown--; countdown == 0 {
			return unix.ENOMEM
		}
		return nil
	}
	err := w.try(c, op, a)
	if err == nil && op == abi.OpQuery {
		require.NotEqualValues(w, stranger, order.Uint32(w.task.memory[abi.AddrDeviceIndex:]))
	}
}
