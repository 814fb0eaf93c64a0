package pin

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

func newAccount(config Config) *Account {
	config.MemoryLimit = 1 << 30
	return NewLedger(config).NewAccount(0, Limit{})
}

// requireShows checks a mirror against the page table, byte for byte.
func requireShows(t *testing.T, m Mirror, s *space, start, length uint64) {
	t.Helper()
	var want []byte
	for at := start / pageSize * pageSize; at < start+length; at += pageSize {
		p := s.pages[at]
		want = append(want, p.store.memory[p.offset:][:pageSize]...)
	}
	got := make([]byte, length)
	require.NoError(t, access(m.Addr(), got, false))
	require.True(t, bytes.Equal(want[start%pageSize:][:length], got), "the mirror shows other pages")
}

func scribble(s *store, seed byte) { _, _ = rand.NewChaCha8([32]byte{seed}).Read(s.memory) }

func TestStitchedMirrorIsTheSamePages(t *testing.T) {
	a, one, two := newAccount(Config{}), newStore(t, mib), newStore(t, mib)
	scribble(one, 1)
	scribble(two, 2)
	s := newSpace().mmap(0, one, 8*pageSize, 2*pageSize).mmap(2*pageSize, two, 0, pageSize).mmap(3*pageSize, one, 0, pageSize)
	r := mustPin(t, a, s, 123, 3*pageSize)
	defer r.Release()
	m, err := r.Mirror()
	require.NoError(t, err)
	requireShows(t, m, s, 123, 3*pageSize)
	require.NoError(t, access(m.Addr()+2*pageSize-123, []byte("hello"), true))
	assert.Equal(t, "hello", string(two.memory[:5]))
	m.Close()
	assert.Zero(t, a.ledger.mirrors.mappings)
}

func TestReadOnlyMirrorRefusesWrites(t *testing.T) {
	a, s := newAccount(Config{}), newSpace().mmap(0, newStore(t, 2*mib), 0, 2*mib)
	defer a.ledger.Trim()
	// The writable mirror comes first, and must not be reused.
	for _, writable := range []bool{true, false} {
		r, err := a.Pin(s, Request{Length: 2 * mib, Writable: writable})
		require.NoError(t, err)
		m, err := r.Mirror()
		require.NoError(t, err)
		assert.Equal(t, writable, access(m.Addr(), []byte{1}, true) == nil)
		m.Close()
		r.Release()
	}
}

func TestGuardedMirrorEndsInAFault(t *testing.T) {
	a, s := newAccount(Config{}), newSpace().mmap(0, newStore(t, mib), 0, mib)
	r := mustPin(t, a, s, 0, pageSize)
	defer r.Release()
	first, err := r.GuardedMirror()
	require.NoError(t, err)
	defer first.Close()
	second, err := r.GuardedMirror()
	require.NoError(t, err)
	defer second.Close()
	assert.NotEqual(t, first.Addr(), second.Addr())
	assert.NoError(t, access(first.Addr()+pageSize-1, []byte{0}, false))
	assert.ErrorIs(t, access(first.Addr()+pageSize, []byte{0}, false), unix.EFAULT)
}

func TestARingTakesOverASlot(t *testing.T) {
	a, memory := newAccount(Config{}), newStore(t, mib)
	defer a.ledger.Trim()
	s, addresses := newSpace().mmap(0, memory, 0, mib), make(map[uint64]bool)
	for page := range uint64(4) {
		memory.memory[page*pageSize] = byte(page)
		r, err := a.Pin(s, Request{Start: page * pageSize, Length: pageSize, Writable: page%2 == 0})
		require.NoError(t, err)
		m, err := r.GuardedMirror()
		require.NoError(t, err)
		first := []byte{0xff}
		require.NoError(t, access(m.Addr(), first, false))
		assert.EqualValues(t, page, first[0])
		assert.Equal(t, r.Writable, access(m.Addr(), first, true) == nil)
		assert.ErrorIs(t, access(m.Addr()+pageSize, first, false), unix.EFAULT)
		addresses[m.Addr()] = true
		m.Close()
		r.Release()
	}
	assert.Len(t, addresses, 1)
}

func TestMirrorKeepsHugePagesAligned(t *testing.T) {
	a, small, huge := newAccount(Config{}), newStore(t, mib), newStore(t, 8*mib)
	defer a.ledger.Trim()
	huge.hugePage = 2 * mib
	s := newSpace().mmap(0, small, 0, 3*pageSize).mmap(3*pageSize, huge, 2*mib, 4*mib)
	r := mustPin(t, a, s, 0, 4*mib)
	defer r.Release()
	m, err := r.Mirror()
	require.NoError(t, err)
	defer m.Close()
	assert.Zero(t, (m.Addr()+3*pageSize)%(2*mib))
}

// Between registrations the pages are remapped, freed and rewritten.
func TestKeptMirrorsCannotGoStale(t *testing.T) {
	a, memory, s := newAccount(Config{}), newStore(t, 3*mib), newSpace()
	random := rand.New(rand.NewPCG(3, 4))
	reused := 0
	for round := range 40 {
		s.mmap(0, memory, random.Uint64N(3)*mib, mib).mmap(mib, memory, random.Uint64N(3)*mib, mib)
		require.NoError(t, unix.Fallocate(memory.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, 3*mib))
		for at := uint64(0); at < 3*mib; at += 16 * pageSize {
			memory.memory[at], memory.memory[at+1] = byte(round), byte(at/mib)
		}
		r := mustPin(t, a, s, 0, 2*mib)
		idle := len(a.ledger.mirrors.idle)
		m, err := r.Mirror()
		require.NoError(t, err)
		reused += idle - len(a.ledger.mirrors.idle)
		requireShows(t, m, s, 0, 2*mib)
		m.Close()
		r.Release()
	}
	assert.Greater(t, reused, 20)
	a.ledger.Trim()
	assert.Zero(t, a.ledger.mirrors.mappings)
}

func TestMirrorsOfHostFilesAreNotKept(t *testing.T) {
	a, file := newAccount(Config{}), newStore(t, 2*mib)
	file.kind = DiskFile
	scribble(file, 3)
	s := newSpace().mmap(0, file, 0, 2*mib)
	r, err := a.Pin(s, Request{Length: 2 * mib})
	require.NoError(t, err)
	defer r.Release()
	m, err := r.Mirror()
	require.NoError(t, err)
	requireShows(t, m, s, 0, 2*mib)
	m.Close()
	assert.Zero(t, a.ledger.mirrors.mappings)
}

func TestMirrorWaitsForMappingsThatAreAboutToComeBack(t *testing.T) {
	a, memory, s := newAccount(Config{MaxMapCount: 100}), newStore(t, mib), &waitingSpace{space: newSpace()}
	for i := range uint64(40) {
		s.mmap(i*pageSize, memory, 2*i*pageSize, pageSize)
	}
	r := mustPin(t, a, s, 0, 40*pageSize)
	defer r.Release()
	first, err := r.Mirror()
	require.NoError(t, err)
	s.onWait = func() error {
		first.Close()
		return nil
	}
	second, err := r.Mirror()
	require.NoError(t, err)
	second.Close()
	assert.Equal(t, 1, s.waits)
}

func TestScatteredRegionIsRefused(t *testing.T) {
	a, memory, s := newAccount(Config{MaxMapCount: 100}), newStore(t, mib), newSpace()
	for i := range uint64(60) {
		s.mmap(i*pageSize, memory, 2*i*pageSize, pageSize)
	}
	r := mustPin(t, a, s, 0, 60*pageSize)
	defer r.Release()
	_, err := r.Mirror()
	assert.Equal(t, string(refusal.Scatter), outcomeOf(err))
	assert.Zero(t, a.ledger.mirrors.mappings)
}
