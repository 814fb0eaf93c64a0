package paging

import (
	"slices"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

// The host keeps tables for a region whatever is mapped there, and outside any cgroup.
const (
	// entrySize is for a page: its frame, and its address for the card.
	entrySize = 16
	// shadowSize is what a process takes.
	shadowSize = 256 << 10
)

// windowSize is how much of an implicit region mlx5 makes tables for at a time, at the first fault there.
func windowSize(top uint64) uint64 {
	if top > 1<<48 {
		return 16 << 30
	}
	return 1 << 30
}

// +checklocks:s.mapMu
func (s *space) firstTablesLocked(r *Region) uint64 {
	if !r.implicit {
		return r.extent.Length() / pageSize * entrySize
	}
	top := s.pager.template.Top()
	return (top/windowSize(top) + uint64(len(s.windows))*windowSize(top)/pageSize) * entrySize
}

func (s *space) chargeTables(r *Region, bytes uint64) error {
	charge, err := s.container.Pins().Charge(pin.Allocation{Bytes: bytes, Purpose: pin.ForQueue})
	if err != nil {
		return err
	}
	charge.Settle()
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.released {
		charge.Release()
	} else {
		r.tables = append(r.tables, charge)
	}
	return nil
}

// noteWindowLocked charges each implicit region for the window of a fault, which does not say whose it is.
//
// +checklocks:s.mapMu
func (s *space) noteWindowLocked(addr uint64) error {
	size := windowSize(s.pager.template.Top())
	if s.windows[addr/size] {
		return nil
	}
	s.windows[addr/size] = true
	s.mu.Lock()
	regions := slices.Clone(s.regions)
	s.mu.Unlock()
	for _, r := range regions {
		if !r.implicit {
			continue
		}
		if err := s.chargeTables(r, size/pageSize*entrySize); err != nil {
			return err
		}
	}
	return nil
}
