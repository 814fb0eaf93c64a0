package pin

import (
	"cmp"
	"errors"
	"math/bits"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

// moveTries allows for a thread that touches a page, and so maps it again, during a move.
const moveTries = 3

// Policy is a memory policy for a part of an address space.
type Policy struct {
	Start, Length uint64
	// Nodes is a mask, or 0 for no policy.
	Nodes uint64
	// Binds says that no other node will do.
	Binds, Interleaves bool
	// Private says that no other process maps the pages.
	Private bool
}

// Placer is a Source that knows where its pages should lie.
type Placer interface {
	// Policies returns those of a range, in order.
	Policies(start, length uint64) []Policy
	// Unmap takes a range out of the host's page tables for the application, which maps it again by a fault.
	Unmap(start, length uint64)
}

// placement is a Policy, and whether pages that exist already are moved for it.
type placement struct {
	Policy
	moves bool
}

func (r *Region) placements() (parts []placement) {
	if r.placer == nil || slices.ContainsFunc(r.runs, func(run Run) bool { return run.Store.Kind() == DriverFile }) {
		return nil
	}
	for _, policy := range r.placer.Policies(r.firstPage(), r.span) {
		p := placement{policy, true}
		if p.Nodes == 0 {
			// A provider writes to a ring before it registers that.
			p.Nodes, p.moves = r.Near, r.Purpose == ForQueue
		}
		if p.Nodes != 0 {
			parts = append(parts, p)
		}
	}
	return parts
}

// place works through the mirror at base. The host only ever prefers a node, so that a full one
// cannot bring its OOM killer, and the policy goes again before the pages have another owner.
func (r *Region) place(base uintptr, parts []placement, prefault func()) error {
	at := func(p placement) uintptr { return base + uintptr(p.Start-r.firstPage()) }
	parts = slices.DeleteFunc(parts, func(p placement) bool {
		isSmall := p.Length <= 2*pageSize || r.Purpose == ForQueue
		return (isSmall || !p.moves) && absentBytes(at(p), p.Length) == 0 &&
			(!p.moves || 1<<nodeAt(at(p))&p.Nodes != 0 && 1<<nodeAt(at(p)+uintptr(p.Length)-1)&p.Nodes != 0)
	})
	for i, p := range parts {
		// Pages that others map cannot move, and Linux would leave them too.
		parts[i].Binds = p.Binds && (p.Private || absentBytes(at(p), p.Length) > 0)
		_ = p.apply(at(p), 0)
		defer func() { _ = mbind(at(p), p.Length, unix.MPOL_DEFAULT, 0, 0) }()
	}
	if prefault != nil {
		prefault()
	}
	for _, p := range parts {
		// The host reports a failure to its own pin.
		_ = madvise(at(p), p.Length, unix.MADV_POPULATE_READ)
		if p.moves && !r.move(p, at(p)) && p.Binds {
			return refusal.New(refusal.Room, "needs %v on the memory nodes %#b, which are full", Size(p.Length), p.Nodes).
				Advising("free memory there, or prefer those nodes and do not bind to them")
		}
	}
	return nil
}

// move reports whether all of a part's pages lie on its nodes in the end.
func (r *Region) move(p placement, addr uintptr) bool {
	isPlaced := func() bool { return !errors.Is(p.apply(addr, checkOnly), unix.EIO) }
	// The host spreads pages only when it allocates or moves them.
	for try := 0; try < moveTries && (!isPlaced() || try == 0 && p.Interleaves && p.Length >= hugePageSize); try++ {
		first := p.Start / hugePageSize * hugePageSize
		r.placer.Unmap(first, roundUp(p.Start+p.Length, hugePageSize)-first)
		r.account.ledger.Trim()
		for _, run := range r.runs {
			if held := run.held(); run.Addr != 0 {
				_ = madvise(held.Addr, held.Length, unix.MADV_DONTNEED)
			}
		}
		_ = madvise(addr, p.Length, unix.MADV_POPULATE_READ)
		if p.Interleaves {
			// It moves only what lies elsewhere.
			spread(p, addr)
		} else {
			_ = p.apply(addr, moveOwn)
		}
	}
	return isPlaced()
}

// spread gives each node one huge page in turn.
func spread(p placement, addr uintptr) {
	nodes := p.Nodes
	for done := uint64(0); done < p.Length; {
		length := min(hugePageSize-(p.Start+done)%hugePageSize, p.Length-done)
		_ = mbind(addr+uintptr(done), length, unix.MPOL_PREFERRED, nodes&-nodes, moveOwn)
		done, nodes = done+length, cmp.Or(nodes&(nodes-1), p.Nodes)
	}
}

func (p placement) apply(addr uintptr, flags uintptr) error {
	switch {
	case p.Interleaves:
		return mbind(addr, p.Length, unix.MPOL_INTERLEAVE, p.Nodes, flags)
	case bits.OnesCount64(p.Nodes) > 1:
		// Before Linux 5.15 this fails, and the pages lie where they do.
		return mbind(addr, p.Length, unix.MPOL_PREFERRED_MANY, p.Nodes, flags)
	}
	return mbind(addr, p.Length, unix.MPOL_PREFERRED, p.Nodes, flags)
}
