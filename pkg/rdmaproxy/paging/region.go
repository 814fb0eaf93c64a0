package paging

import (
	"errors"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/shadow"
)

// Region is a range that the shadow follows.
type Region struct {
	space    *space
	extent   shadow.Range
	want     pin.Request
	implicit bool

	// The rest is guarded by space.mu.
	registered, released bool
	// tables are charged for the host, and refused is the last failure to follow.
	tables  []*pin.Charge
	refused error
}

// Follow readies a shadow to register a region. Unless the pager is lazy, it pins all that is mapped there.
func (p *Pager) Follow(memory Memory, w pin.Waiter, c *account.Container, want pin.Request) (*Region, error) {
	r := &Region{want: want, implicit: want.Start == 0 && want.Length == math.MaxUint64, extent: shadow.Range{End: p.template.Top()}}
	if !r.implicit {
		end := want.Start + want.Length
		if want.Length == 0 || end < want.Start || end > r.extent.End {
			return nil, unix.EINVAL
		}
		r.extent = shadow.Range{Start: want.Start &^ (pageSize - 1), End: (end + pageSize - 1) &^ (pageSize - 1)}
	}
	var err error
	if r.space, err = p.join(memory, c); err != nil {
		return nil, err
	}
	if err = r.space.add(r); err == nil {
		err = r.awaitPins(w)
	}
	if err != nil {
		r.Release()
		if errors.Is(err, errNoRoom) {
			err = unix.ENOMEM
		}
		return nil, err
	}
	return r, nil
}

func (s *space) add(r *Region) error {
	if r.implicit && !s.lazy {
		return refusal.Unsupported("an implicit region needs a host that lets a card's fault wait, as Linux 7.3 does").Quietly()
	}
	s.mapMu.Lock()
	defer s.mapMu.Unlock()
	if s.ended {
		return refusal.Unsupported("%v; deregister the process's other on-demand regions", shadow.ErrGone).Giving(unix.EIO)
	}
	if err := s.chargeTables(r, s.firstTablesLocked(r)); err != nil {
		return err
	}
	s.mu.Lock()
	s.regions = append(s.regions, r)
	s.mu.Unlock()
	s.changed(r.extent)
	return nil
}

func (r *Region) awaitPins(w pin.Waiter) error {
	if err := r.space.catchUp(w); err != nil {
		return err
	}
	r.space.mu.Lock()
	defer r.space.mu.Unlock()
	if r.registered = true; r.space.lazy {
		return nil
	}
	return r.refused
}

// Verb makes the host's request from the shadow. See shadow.Shadow.Verb.
func (r *Region) Verb(fd int, request []byte, buffers []shadow.Buffer) error {
	err := r.space.shadow.Verb(fd, request, buffers)
	if errors.Is(err, shadow.ErrGone) {
		return unix.EIO
	}
	return err
}

// Release is for when the host no longer has the region. It waits for nothing that the tenant can stall.
func (r *Region) Release() {
	s := r.space
	s.mu.Lock()
	s.regions = slices.DeleteFunc(s.regions, func(other *Region) bool { return other == r })
	tables := r.tables
	r.tables, r.released = nil, true
	s.mu.Unlock()
	s.changed(r.extent)
	for _, charge := range tables {
		charge.Release()
	}
	s.pager.leave(s)
}
