package pin

import (
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

const mib = 1 << 20

// store is a real memfd that counts the references on each page.
type store struct {
	fd       int
	memory   []byte
	hugePage uint64
	kind     Kind

	mu   sync.Mutex
	refs map[uint64]int
}

func newStore(t testing.TB, size uint64) *store {
	fd, err := unix.MemfdCreate("store", 0)
	require.NoError(t, err)
	require.NoError(t, unix.Ftruncate(fd, int64(size)))
	memory, err := unix.Mmap(fd, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(t, err)
	s := &store{fd: fd, memory: memory, refs: make(map[uint64]int)}
	t.Cleanup(func() {
		require.NoError(t, unix.Munmap(memory))
		require.NoError(t, unix.Close(fd))
		require.Empty(t, s.refs, "pages are still pinned")
	})
	return s
}

func (s *store) Kind() Kind { return s.kind }
func (s *store) FD() int    { return s.fd }

func (s *store) Unpin(offset, length uint64) { s.addRefs(offset, length, -1) }

func (s *store) addRefs(offset, length uint64, delta int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for at := offset; at < offset+length; at += pageSize {
		switch s.refs[at] += delta; {
		case s.refs[at] == 0:
			delete(s.refs, at)
		case s.refs[at] < 0:
			panic("a page was unpinned twice")
		}
	}
}

func (s *store) addr(offset uint64) uintptr { return uintptr(unsafe.Pointer(&s.memory[offset])) }

func (s *store) resident() uint64 {
	return uint64(len(s.memory)) - absentBytes(s.addr(0), uint64(len(s.memory)))
}

// page is a place in a store.
type page struct {
	store  *store
	offset uint64
}

// space is an address space with a plain page table.
type space struct {
	plainWaiter
	pages   map[uint64]page
	memlock uint64
	// shared says that each page must be copied to be pinned.
	shared      bool
	longestStep uint64
}

func newSpace() *space { return &space{pages: make(map[uint64]page), memlock: Unlimited} }

func (s *space) mmap(addr uint64, from *store, offset, length uint64) *space {
	for at := uint64(0); at < length; at += pageSize {
		s.pages[addr+at] = page{from, offset + at}
	}
	return s
}

func (s *space) AddressSpace() any      { return s }
func (*space) Process() (int32, string) { return 7, "test" }
func (s *space) Memlock() uint64        { return s.memlock }

func (s *space) Pin(runs []Run, start, length uint64, _ bool, allow func(Copy) bool) ([]Run, error) {
	if s.shared && !allow(Copy{Covers: length, Commits: length, Holds: length}) {
		return runs, nil
	}
	s.longestStep = max(s.longestStep, length)
	for at := start; at < start+length; at += pageSize {
		p, ok := s.pages[at]
		if !ok {
			return runs, unix.EFAULT
		}
		p.store.addRefs(p.offset, pageSize, 1)
		run := Run{Store: p.store, Offset: p.offset, Length: pageSize, HugePage: p.store.hugePage}
		if !p.store.kind.hostFile() {
			run.Addr = p.store.addr(p.offset)
		}
		runs = append(runs, run)
	}
	return runs, nil
}

// access reads or writes this process's memory as the host would, failing
// rather than crashing.
func access(addr uint64, data []byte, write bool) error {
	local := []unix.Iovec{{Base: &data[0], Len: uint64(len(data))}}
	remote := []unix.RemoteIovec{{Base: uintptr(addr), Len: len(data)}}
	call := unix.ProcessVMReadv
	if write {
		call = unix.ProcessVMWritev
	}
	n, err := call(unix.Getpid(), local, remote, 0)
	if err == nil && n != len(data) {
		return unix.EFAULT
	}
	return err
}

func mustPin(t testing.TB, a *Account, src Source, start, length uint64) *Region {
	t.Helper()
	r, err := a.Pin(src, Request{Start: start, Length: length, Writable: true})
	require.NoError(t, err)
	return r
}

func requireRefusal(t *testing.T, want refusal.Reason, a *Account, src Source, start, length uint64) {
	t.Helper()
	before := a.ledger.Usage()
	_, err := a.Pin(src, Request{Start: start, Length: length, Writable: true})
	var limit *refusal.Error
	require.ErrorAs(t, err, &limit)
	require.Equal(t, want, limit.Reason, "%v", err)
	require.Equal(t, before.Pinned, a.ledger.Usage().Pinned)
}
