package pin

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

// limited is a memory limit over one store.
type limited struct {
	*Account
	memory    *store
	limit     uint64
	releasing bool
	dirty     uint64
}

func newLimited(t *testing.T, room uint64) (*limited, *waitingSpace) {
	l := &limited{memory: newStore(t, 32*mib), limit: roomMargin + room}
	l.Account = newAccount(Config{Gauge: l})
	return l, &waitingSpace{space: newSpace().mmap(0, l.memory, 0, 32*mib)}
}

func (*limited) Refresh()          {}
func (l *limited) Releasing() bool { return l.releasing }

func (l *limited) Room(_, pinnedCache uint64) Room {
	return Room{Bytes: l.limit - min(l.limit, l.memory.resident()+pinnedCache+l.dirty), Soon: l.dirty, Limit: "the test's limit"}
}

func (l *limited) touch(start, length uint64) {
	for at := start; at < start+length; at += pageSize {
		l.memory.memory[at] = 1
	}
}

// waitingSpace lets a test act whenever its caller would block.
type waitingSpace struct {
	*space
	onWait func() error
	waits  int
	asleep atomic.Int32
}

func (s *waitingSpace) Wait(<-chan struct{}) error {
	s.waits++
	return s.onWait()
}

func (s *waitingSpace) Sleep() { s.asleep.Add(1) }
func (s *waitingSpace) Wake()  { s.asleep.Add(-1) }

func TestOnlyAbsentPagesAndCopiesTakeRoom(t *testing.T) {
	l, s := newLimited(t, 9*mib)
	requireRefusal(t, refusal.Room, l.Account, s, 0, 12*mib)
	assert.Zero(t, l.memory.resident())

	l.touch(0, 4*mib)
	mustPin(t, l.Account, s, 0, 8*mib).Release()

	s.shared, s.longestStep = true, 0
	requireRefusal(t, refusal.Room, l.Account, s, 0, 8*mib)
	assert.Zero(t, s.longestStep, "nothing may be copied for a refused region")
	assert.Empty(t, l.ledger.room.line)
	assert.Zero(t, s.waits, "what cannot fit is refused at once")
}

// copyingSpace lets a test act when its pages are copied.
type copyingSpace struct {
	*space
	onCopy func()
}

func (s copyingSpace) Pin(runs []Run, start, length uint64, writable bool, allow func(Copy) bool) ([]Run, error) {
	return s.space.Pin(runs, start, length, writable, func(c Copy) bool {
		allowed := allow(c)
		if allowed {
			s.onCopy()
		}
		return allowed
	})
}

func TestRegionIsNotRefusedOnceItsCopiesAreMade(t *testing.T) {
	l, s := newLimited(t, 13*mib)
	s.shared = true
	mustPin(t, l.Account, copyingSpace{s.space, func() {
		l.touch(0, 12*mib)
		l.limit = l.memory.resident()
	}}, 0, 12*mib).Release()
}

func TestPinnedCacheIsNotRoom(t *testing.T) {
	l, s := newLimited(t, 9*mib)
	file := newStore(t, 6*mib)
	file.kind = DiskFile
	cache := mustPin(t, l.Account, newSpace().mmap(0, file, 0, 6*mib), 0, 6*mib)
	cache.Settle()
	requireRefusal(t, refusal.Room, l.Account, s, 0, 6*mib)
	cache.Release()
	mustPin(t, l.Account, s, 0, 6*mib).Release()
}

func TestRivalsReserveTheSamePagesOnce(t *testing.T) {
	l, s := newLimited(t, 9*mib)
	for range 8 {
		defer mustPin(t, l.Account, s, 0, 8*mib).Release()
	}
	assert.Zero(t, s.waits)
}

func TestRegistrationWaitsForARivalsRoom(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(l *limited, other *Region) error
		want string
	}{
		"that is given back": {func(_ *limited, other *Region) error { other.Settle(); return nil }, "ok"},
		"that is spent":      {func(l *limited, _ *Region) error { l.touch(0, 6*mib); return nil }, "room"},
		"until it is killed": {func(*limited, *Region) error { return unix.EINTR }, unix.EINTR.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			l, s := newLimited(t, 9*mib)
			other := mustPin(t, l.Account, s, 0, 6*mib)
			s.onWait = func() error { return c.end(l, other) }
			r, err := l.Pin(s, Request{Start: 8 * mib, Length: 6 * mib})
			if assert.Equal(t, c.want, outcomeOf(err)); err == nil {
				r.Release()
			}
			assert.Equal(t, 1, s.waits)
			other.Release()
			assert.Empty(t, l.ledger.room.line)
		})
	}
}

func TestWaiterKeepsItsPlaceButResidentMemoryPasses(t *testing.T) {
	l, s := newLimited(t, 10*mib)
	l.touch(31*mib, mib)
	other := mustPin(t, l.Account, s, 0, 6*mib)
	defer other.Release()
	s.onWait = func() error {
		late := &waitingSpace{space: s.space, onWait: func() error { return unix.EINTR }}
		mustPin(t, l.Account, late, 31*mib, mib).Release()
		_, err := l.Pin(late, Request{Start: 16 * mib, Length: 2 * mib})
		assert.ErrorIs(t, err, unix.EINTR, "it would fit, but not without delaying the first in line")
		other.Settle()
		return nil
	}
	mustPin(t, l.Account, s, 8*mib, 8*mib).Release()
}

func TestRegistrationWaitsForFreedPages(t *testing.T) {
	l, s := newLimited(t, 9*mib)
	l.touch(0, 6*mib)
	l.releasing = true
	s.onWait = func() error {
		return unix.Fallocate(l.memory.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, 6*mib)
	}
	mustPin(t, l.Account, s, 8*mib, 6*mib).Release()
}

func TestForksCopyTakesRoom(t *testing.T) {
	l, _ := newLimited(t, 9*mib)
	done, err := l.ledger.AdmitCopy(6 * mib)
	require.NoError(t, err)
	_, err = l.ledger.AdmitCopy(6 * mib)
	assert.Equal(t, "room", outcomeOf(err))
	done()
	assert.Empty(t, l.ledger.room.line)
}

func TestSlowCallsAreBoundedAndAsleep(t *testing.T) {
	l, s := newLimited(t, 0)
	var entered, done sync.WaitGroup
	finish := make(chan struct{})
	entered.Add(maxSlowCalls)
	for range maxSlowCalls {
		done.Go(func() {
			assert.NoError(t, l.ledger.Slow(s, func() {
				entered.Done()
				<-finish
			}))
		})
	}
	entered.Wait()
	assert.EqualValues(t, maxSlowCalls, s.asleep.Load())
	s.onWait = func() error { return unix.EINTR }
	assert.ErrorIs(t, l.ledger.Slow(s, func() { t.Error("one call too many") }), unix.EINTR)
	close(finish)
	done.Wait()
	assert.Zero(t, s.asleep.Load())
}

func TestRegistrationWaitsForWriteback(t *testing.T) {
	l, s := newLimited(t, 9*mib)
	l.dirty = 6 * mib
	s.onWait = func() error {
		l.dirty -= mib
		return nil
	}
	requireRefusal(t, refusal.Room, l.Account, s, 0, 12*mib)
	assert.Zero(t, s.waits, "it would not fit even then")
	mustPin(t, l.Account, s, 0, 6*mib).Release()
	assert.Equal(t, 4, s.waits)
}

func TestAllocationsTakeRoomUnlessTheyAreLazy(t *testing.T) {
	l, _ := newLimited(t, 9*mib)
	_, err := l.Charge(Allocation{Bytes: 10 * mib, Purpose: ForQueue})
	assert.Equal(t, "room", outcomeOf(err))
	assert.Zero(t, l.ledger.Usage().QueueMemory)
	lazy, err := l.Charge(Allocation{Bytes: 10 * mib, Purpose: ForGPU, Lazy: true})
	require.NoError(t, err)
	assert.EqualValues(t, 10*mib, l.ledger.Usage().Pinned)
	lazy.Release()
	assert.Empty(t, l.ledger.room.line)
}
