package paging

import (
	"maps"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/ratelog"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/shadow"
)

// maxChanges is how many ranges are told apart until the shadow has followed them.
const maxChanges = 256

// space keeps one shadow in step with one address space. Its own goroutine does all the pinning,
// which the tenant can stall, and holds no lock meanwhile.
type space struct {
	pager     *Pager
	memory    Memory
	container *account.Container
	shadow    *shadow.Shadow
	charge    *pin.Charge
	lazy      bool
	// users is guarded by Pager.mu.
	users int
	// wasSlow says that the last fault took too long. Only settle uses it.
	wasSlow bool

	wake, closed chan struct{}
	faults       chan fault

	// mapMu is held while the shadow's mappings change.
	mapMu sync.Mutex
	// ended says that the shadow has.
	// +checklocks:mapMu
	ended bool
	// windows holds those that an implicit region may have tables for.
	// +checklocks:mapMu
	windows map[uint64]bool

	mu sync.Mutex
	// +checklocks:mu
	isClosed bool
	// +checklocks:mu
	regions []*Region
	// chunks holds the pins by the start of their chunk. A lazy space has armed every other chunk.
	// +checklocks:mu
	chunks map[uint64][]piece
	// +checklocks:mu
	changes []shadow.Range
	// followed is closed once the newest change has been followed.
	// +checklocks:mu
	followed chan struct{}
}

func newSpace(p *Pager, memory Memory, c *account.Container) (*space, error) {
	s := &space{
		pager: p, memory: memory, container: c, lazy: p.IsLazy(),
		wake: make(chan struct{}, 1), closed: make(chan struct{}), faults: make(chan fault), followed: make(chan struct{}),
		windows: make(map[uint64]bool), chunks: make(map[uint64][]piece),
	}
	close(s.followed) // +checklocksignore: nobody else has s.
	var err error
	if s.charge, err = c.Pins().Charge(pin.Allocation{Bytes: shadowSize, Purpose: pin.ForQueue}); err != nil {
		return nil, err
	}
	s.charge.Settle()
	if s.shadow, err = p.template.Fork(); err == nil && s.lazy {
		if err = s.listen(); err != nil {
			s.shadow.Close()
		}
	}
	if err != nil {
		s.charge.Release()
		return nil, refusal.Unsupported("the host would not start a process for on-demand paging: %v", err).Giving(unix.ENOMEM).
			Advising("ask the operator to check the limit on processes, and that vm.overcommit_memory is not 2")
	}
	go s.work()
	return s, nil
}

func (s *space) close() {
	s.mu.Lock()
	close(s.closed)
	s.isClosed = true
	s.mu.Unlock()
	s.mapMu.Lock()
	defer s.mapMu.Unlock()
	s.endLocked(nil)
	s.charge.Release()
}

// endLocked leaves the regions with no page. A cause is logged.
//
// +checklocks:s.mapMu
func (s *space) endLocked(cause error) {
	if s.ended {
		return
	}
	s.ended = true
	s.shadow.Close()
	s.mu.Lock()
	chunks := s.chunks
	s.chunks = make(map[uint64][]piece)
	s.mu.Unlock()
	for _, pieces := range chunks {
		release(pieces)
	}
	if cause != nil {
		s.report(cause)
		ratelog.Warnf("container %s: a process's on-demand regions reach no memory any more, and must all be registered again", s.container.ID())
	}
}

func (s *space) report(cause error) {
	if refusal.From(cause) == nil {
		cause = refusal.Unsupported("%v", cause)
	}
	_ = s.container.Report("a card's access to an on-demand region", cause)
}

// changed notes a range for the goroutine, if it concerns the shadow.
func (s *space) changed(r shadow.Range) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed || r.Length() == 0 || !s.concernsLocked(r) {
		return
	}
	if len(s.changes) == 0 {
		s.followed = make(chan struct{})
	}
	if len(s.changes) == maxChanges {
		s.changes[maxChanges-1] = hullOf(s.changes[maxChanges-1], r)
	} else {
		s.changes = append(s.changes, r)
	}
	s.memory.Lags()
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// +checklocks:s.mu
func (s *space) concernsLocked(r shadow.Range) bool {
	return len(s.heldLocked(r)) > 0 || !s.lazy && slices.ContainsFunc(s.regions, func(region *Region) bool { return region.extent.Clip(r).Length() > 0 })
}

// heldLocked lists the entries of chunks that a range touches.
//
// +checklocks:s.mu
func (s *space) heldLocked(r shadow.Range) (starts []uint64) {
	if r.Length()/chunkSize > uint64(len(s.chunks)) {
		return slices.DeleteFunc(slices.Collect(maps.Keys(s.chunks)), func(start uint64) bool { return chunkAt(start).Clip(r).Length() == 0 })
	}
	for start := chunkAt(r.Start).Start; start < r.End; start += chunkSize {
		if _, held := s.chunks[start]; held {
			starts = append(starts, start)
		}
	}
	return starts
}

func (s *space) catchUp(w pin.Waiter) error {
	s.mu.Lock()
	followed := s.followed
	s.mu.Unlock()
	select {
	case <-followed:
		return nil
	default:
		return w.Wait(followed)
	}
}

func (s *space) work() {
	for {
		select {
		case f := <-s.faults:
			s.resolve(f)
		case <-s.wake:
			s.followChanges()
		case <-s.closed:
			s.followChanges()
			return
		}
	}
}

func (s *space) followChanges() {
	s.mu.Lock()
	changes, followed := s.changes, s.followed
	s.changes = nil
	s.mu.Unlock()
	if len(changes) == 0 {
		return
	}
	defer close(followed)
	// What is held comes first, so that a move's old pins make room for its new ones.
	done := make(map[uint64]bool)
	for _, part := range s.heldParts(changes) {
		done[chunkAt(part.Start).Start] = true
		_ = s.refresh(part)
	}
	if !s.lazy {
		for _, r := range changes {
			s.fill(r, done)
		}
	}
}

// heldParts returns what has changed of each held chunk, in the order of the changes.
func (s *space) heldParts(changes []shadow.Range) (parts []shadow.Range) {
	s.mu.Lock()
	defer s.mu.Unlock()
	index := make(map[uint64]int)
	for _, r := range changes {
		for _, start := range s.heldLocked(r) {
			part := r.Clip(chunkAt(start))
			if i, seen := index[start]; seen {
				parts[i] = hullOf(parts[i], part)
			} else {
				index[start], parts = len(parts), append(parts, part)
			}
		}
	}
	return parts
}

// fill pins the chunks in which a range has a region's pages, up to the first refusal.
func (s *space) fill(r shadow.Range, done map[uint64]bool) {
	s.mu.Lock()
	regions := slices.Clone(s.regions)
	s.mu.Unlock()
	for _, region := range regions {
		for rest := region.extent.Clip(r); rest.Length() > 0; {
			part, _ := s.memory.NextMapping(rest)
			if part.Length() == 0 {
				break
			}
			chunk := chunkAt(part.Start)
			if !done[chunk.Start] && s.refresh(chunk) != nil {
				break
			}
			done[chunk.Start], rest.Start = true, chunk.End
		}
	}
}
