package fakeverbs

import (
	"bytes"
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

const (
	storeSize = 4 << 30
	// Each frame starts with tagMagic and its own number, so that the host can tell
	// which frames lie behind an address that the proxy gave it.
	tagMagic = 0x7a6_f4a3e_7a6_f4a3e
	tagSize  = 16
)

var (
	pageSize = uint64(os.Getpagesize())
	stores   atomic.Uint64
)

// store is the sandbox's memory: a real shared mapping, so that mirrors are real
// too. World.mu guards it.
type store struct {
	w      *World
	name   string
	fd     int
	memory []byte
	frames []frame
	free   []uint64
	// pins adds up the frames' pins, and pinnedFrames counts those that have any.
	pins, pinnedFrames uint64
}

type frame struct {
	// These count the references of address spaces and of the proxy.
	maps, pins int
	// These count the host's. Each region has a pin of its own, but buffers may share one.
	regions, buffers int
}

func (f *frame) lacksPins() bool { return f.pins < max(f.regions, min(f.buffers, 1)) }

func newStore(w *World) (*store, error) {
	s := &store{w: w, name: fmt.Sprintf("fakeverbs-%d-store", stores.Add(1))}
	fd, err := unix.MemfdCreate(s.name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("creating the sandbox's memory: %w", err)
	}
	s.fd = fd
	if err = unix.Ftruncate(fd, storeSize); err == nil {
		s.memory, err = unix.Mmap(fd, 0, storeSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		return nil, fmt.Errorf("mapping the sandbox's memory: %w", err)
	}
	return s, nil
}

func (s *store) close() { _, _ = unix.Munmap(s.memory), unix.Close(s.fd) }

// allocLocked reuses the frame that was freed last, as a careless pin would least want.
func (s *store) allocLocked() (n uint64) {
	if last := len(s.free) - 1; last >= 0 {
		n, s.free = s.free[last], s.free[:last]
	} else {
		n, s.frames = uint64(len(s.frames)), append(s.frames, frame{})
		abi.ByteOrder.PutUint64(s.memory[n*pageSize:], tagMagic)
		abi.ByteOrder.PutUint64(s.memory[n*pageSize+8:], n)
	}
	s.frames[n].maps = 1
	return n
}

func (s *store) unmapLocked(n uint64) {
	s.frames[n].maps--
	s.reclaimLocked(n)
}

func (s *store) reclaimLocked(n uint64) {
	if f := s.frames[n]; f.maps == 0 && f.pins == 0 {
		s.free = append(s.free, n)
	}
}

func (s *store) pinLocked(n uint64) {
	if s.frames[n].pins == 0 {
		s.pinnedFrames++
	}
	s.frames[n].pins++
	s.pins++
}

// Unpin implements pin.Store.Unpin.
func (s *store) Unpin(offset, length uint64) {
	s.w.mu.Lock()
	defer s.w.mu.Unlock()
	for n := offset / pageSize; n < (offset+length)/pageSize; n++ {
		f := &s.frames[n]
		if f.pins == 0 {
			s.w.violateLocked("frame %d was unpinned more often than it was pinned", n)
			continue
		}
		s.pins--
		if f.pins--; f.lacksPins() {
			s.w.violateLocked("frame %d was unpinned while the host can reach it", n)
		}
		if f.pins == 0 {
			s.pinnedFrames--
			s.reclaimLocked(n)
		}
	}
}

// Kind implements pin.Store.Kind.
func (*store) Kind() pin.Kind { return pin.Memory }

// FD implements pin.Store.FD.
func (s *store) FD() int { return s.fd }

// frameAt returns the frame that this process has at an address.
func frameAt(addr uint64) (n uint64, ok bool) {
	var tag [tagSize]byte
	if !peek(addr-addr%pageSize, tag[:]) || abi.ByteOrder.Uint64(tag[:]) != tagMagic {
		return 0, false
	}
	return abi.ByteOrder.Uint64(tag[8:]), true
}

// Mirrors counts the mappings that the proxy has of the sandbox's memory.
func (w *World) Mirrors() (int, error) {
	table, err := os.ReadFile("/proc/self/maps")
	return bytes.Count(table, []byte(w.store.name)) - 1, err
}

// CheckMirrors fails if any mirror is mapped.
func (w *World) CheckMirrors() error {
	n, err := w.Mirrors()
	if err == nil && n != 0 {
		err = fmt.Errorf("%d mappings of mirrors are left behind", n)
	}
	return err
}
