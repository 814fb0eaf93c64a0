//go:build !cgo

package paging

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/shadow"
)

// The simulated address space has so many pages, across the end of a chunk.
const pages = 64

var base = 1<<36 - pages/2*pageSize

// simulated maps pages of a real file, each of which starts with its own number.
type simulated struct {
	fd     int
	memory []byte

	mu      sync.Mutex
	frames  map[uint64]uint64
	pins    map[uint64]int
	pinned  int
	changed func(shadow.Range)
}

func newSimulated(t *testing.T) *simulated {
	fd, err := unix.MemfdCreate("frames", 0)
	require.NoError(t, err)
	require.NoError(t, unix.Ftruncate(fd, int64(pages*pageSize)))
	memory, err := unix.Mmap(fd, 0, int(pages*pageSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(t, err)
	for frame := range uint64(pages) {
		binary.NativeEndian.PutUint64(memory[frame*pageSize:], frame)
	}
	s := &simulated{fd: fd, memory: memory, frames: make(map[uint64]uint64), pins: make(map[uint64]int)}
	t.Cleanup(func() {
		assert.Eventually(t, func() bool { s.mu.Lock(); defer s.mu.Unlock(); return len(s.pins) == 0 }, time.Minute, time.Millisecond)
	})
	return s
}

func (s *simulated) AddressSpace() any      { return s }
func (*simulated) Process() (int32, string) { return 1, "test" }
func (*simulated) Lags()                    {}
func (*simulated) Kind() pin.Kind           { return pin.Memory }
func (s *simulated) FD() int                { return s.fd }

func (s *simulated) Watch(changed func(shadow.Range)) { s.changed = changed }

func (s *simulated) NextMapping(r shadow.Range) (shadow.Range, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for at := r.Start; at < r.End; at += pageSize {
		if _, mapped := s.frames[at]; mapped {
			return shadow.Range{Start: at, End: at + pageSize}, true
		}
	}
	return shadow.Range{}, false
}

func (s *simulated) Pin(runs []pin.Run, start, length uint64, _ bool, _ func(pin.Copy) bool) ([]pin.Run, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	frame, mapped := s.frames[start]
	if !mapped {
		return runs, pin.Inaccessible
	}
	s.pins[frame]++
	s.pinned++
	return append(runs, pin.Run{Store: s, Offset: frame * pageSize, Length: length, Addr: reflect.ValueOf(s.memory[frame*pageSize:]).Pointer()}), nil
}

func (s *simulated) Unpin(offset, length uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for frame := offset / pageSize; frame < (offset+length)/pageSize; frame++ {
		if s.pins[frame]--; s.pins[frame] == 0 {
			delete(s.pins, frame)
		}
	}
}

// set maps a frame at an address, or nothing if there is no such frame.
func (s *simulated) set(at, frame uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed != nil {
		s.changed(shadow.Range{Start: at, End: at + pageSize})
	}
	if s.frames[at] = frame; frame >= pages {
		delete(s.frames, at)
	}
}

var patient = source{deadline: time.Now().Add(time.Hour)}

func newPager(t *testing.T, budget uint64) (*Pager, *account.Container) {
	p, err := New()
	require.NoError(t, err)
	sandbox := account.NewSandbox(account.Config{Pin: pin.Config{HostMemory: 1 << 40, Limit: pin.Limit{Bytes: budget}}})
	return p, sandbox.NewContainer(account.ContainerConfig{ID: "test"})
}

func TestTheShadowShowsJustWhatIsMapped(t *testing.T) {
	p, c := newPager(t, 0)
	s, random := newSimulated(t), rand.New(rand.NewPCG(1, 2))
	r, err := p.Follow(s, patient, c, pin.Request{Start: base + pageSize, Length: (pages - 2) * pageSize, Writable: true})
	require.NoError(t, err)
	defer r.Release()
	shown, err := os.Open(fmt.Sprintf("/proc/%d/mem", r.space.shadow.PID))
	require.NoError(t, err)
	defer shown.Close()
	for range 200 {
		for range 1 + random.IntN(8) {
			s.set(base+random.Uint64N(pages)*pageSize, random.Uint64N(pages*3/2))
		}
		p.CatchUp(patient)
		for at := base; at < base+pages*pageSize; at += pageSize {
			var word [8]byte
			_, err := shown.ReadAt(word[:], int64(at))
			frame, mapped := s.frames[at]
			require.Equal(t, mapped && at >= r.extent.Start && at < r.extent.End, err == nil, "at %#x", at)
			if err == nil {
				require.Equal(t, frame, binary.NativeEndian.Uint64(word[:]))
				require.Positive(t, s.pins[frame])
			}
		}
	}
}

func TestAChangePinsOnlyItsOwnMappingAgain(t *testing.T) {
	p, c := newPager(t, 0)
	s := newSimulated(t)
	for frame := range uint64(pages) {
		s.set(base+frame*pageSize, frame)
	}
	r, err := p.Follow(s, patient, c, pin.Request{Start: base, Length: pages * pageSize})
	require.NoError(t, err)
	defer r.Release()
	s.set(base+pageSize, 0)
	p.CatchUp(patient)
	assert.Equal(t, pages+1, s.pinned)
}

func TestARegionPastTheBudgetIsRefusedWhole(t *testing.T) {
	p, c := newPager(t, shadowSize+pages/2*pageSize)
	s := newSimulated(t)
	for frame := range uint64(pages) {
		s.set(base+frame*pageSize, frame)
	}
	_, err := p.Follow(s, patient, c, pin.Request{Start: base, Length: pages * pageSize})
	require.NotNil(t, refusal.From(err), err)
	assert.Equal(t, refusal.Sandbox, refusal.From(err).Reason)
	assert.Empty(t, p.spaces) // +checklocksignore
}
