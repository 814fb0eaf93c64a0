package paging

import (
	"errors"
	"time"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/shadow"
)

const (
	// faultPatience is how long a fault may hold one of the card's workers, which all tenants share.
	faultPatience = 2 * time.Second
	// A refused chunk stays a hole until the card has seen that.
	holeTime = 100 * time.Millisecond
)

var errSlow = errors.New("the pages took too long to get")

type fault struct {
	chunk    shadow.Range
	resolved chan struct{}
}

// listen arms the whole shadow. A card can fault only inside a region.
func (s *space) listen() error {
	s.mapMu.Lock()
	defer s.mapMu.Unlock()
	// A fault beside the usable addresses is not reported.
	for _, addr := range []uint64{0, s.pager.template.Own().Start, s.pager.template.Own().End, s.pager.template.Top()} {
		_ = s.noteWindowLocked(addr)
	}
	err := s.shadow.Listen(s.settle, func() {
		s.mapMu.Lock()
		defer s.mapMu.Unlock()
		s.endLocked(shadow.ErrGone)
	})
	for _, r := range s.usable() {
		if err == nil && r.Length() > 0 {
			err = s.shadow.Arm(r)
		}
	}
	s.ended = err != nil
	return err
}

// settle leaves a fault's chunk mapped, or a hole.
func (s *space) settle(addr uint64) shadow.Range {
	chunk := chunkAt(addr)
	s.mapMu.Lock()
	// The host has made the tables already. Only with the shadow gone does it make no more.
	if err := s.noteWindowLocked(addr); err != nil {
		s.endLocked(err)
	}
	s.mapMu.Unlock()
	if s.wasSlow = !s.resolveInTime(chunk); s.wasSlow {
		s.report(errSlow)
		s.refuse(chunk)
	}
	return s.usablePart(chunk)
}

func (s *space) resolveInTime(chunk shadow.Range) bool {
	f, patience := fault{chunk, make(chan struct{})}, faultPatience
	if s.wasSlow {
		// Others may be in line behind this one.
		patience = holeTime
	}
	timeout := time.After(patience)
	select {
	case s.faults <- f:
	case <-timeout:
		return false
	}
	select {
	case <-f.resolved:
		return true
	case <-timeout:
		return false
	}
}

func (s *space) resolve(f fault) {
	defer close(f.resolved)
	chunk := f.chunk
	s.mu.Lock()
	pieces, held := s.chunks[chunk.Start]
	if !held {
		// From here on, a change to the chunk is noted.
		s.chunks[chunk.Start] = nil
	}
	s.mu.Unlock()
	if len(pieces) > 0 {
		return
	}
	pieces, err := s.pinWithin(chunk)
	if len(pieces) > 0 {
		err = s.show(chunk, pieces, false)
	}
	if err != nil {
		s.report(err)
	}
	s.refuse(chunk)
}

// refuse makes a chunk with no pins a hole, for a while.
func (s *space) refuse(chunk shadow.Range) {
	s.mapMu.Lock()
	defer s.mapMu.Unlock()
	s.mu.Lock()
	pinned := len(s.chunks[chunk.Start]) > 0
	s.mu.Unlock()
	if !pinned {
		_ = s.showLocked(chunk, nil, false)
		time.AfterFunc(holeTime, func() { s.changed(chunk) })
	}
}
