package paging

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/shadow"
)

// chunkSize is how much is pinned for one fault.
const chunkSize = 2 << 20

func chunkAt(addr uint64) shadow.Range {
	start := addr &^ (chunkSize - 1)
	return shadow.Range{Start: start, End: start + chunkSize}
}

// usable returns the addresses that a shadow has for the program. Linux keeps the lowest unmapped.
func (s *space) usable() [2]shadow.Range {
	own := s.pager.template.Own()
	return [2]shadow.Range{{Start: chunkSize, End: chunkAt(own.Start).Start}, {Start: chunkAt(own.End - 1).End, End: s.pager.template.Top()}}
}

func (s *space) usablePart(chunk shadow.Range) shadow.Range {
	usable := s.usable()
	if part := chunk.Clip(usable[0]); part.Length() > 0 {
		return part
	}
	return chunk.Clip(usable[1])
}

// piece is a pin inside one chunk, and how the shadow shows it.
type piece struct {
	pin      *pin.Region
	mappings []shadow.Mapping
}

func (p piece) extent() shadow.Range {
	return shadow.Range{Start: p.mappings[0].Start, End: p.mappings[len(p.mappings)-1].End}
}

func hullOf(a, b shadow.Range) shadow.Range {
	return shadow.Range{Start: min(a.Start, b.Start), End: max(a.End, b.End)}
}

func release(pieces []piece) {
	for _, p := range pieces {
		p.pin.Release()
	}
}

func mappingsOf(pieces []piece) (all []shadow.Mapping) {
	for _, p := range pieces {
		all = append(all, p.mappings...)
	}
	return all
}

// refresh has the shadow show what the program now maps in a part of one chunk. A refusal leaves the chunk a hole.
func (s *space) refresh(changed shadow.Range) error {
	chunk := chunkAt(changed.Start)
	s.mu.Lock()
	old := s.chunks[chunk.Start]
	s.mu.Unlock()
	if s.lazy && len(old) == 0 {
		return s.show(chunk, nil, true)
	}
	part := s.outdated(old, changed)
	pieces, err := s.pinWithin(part)
	if err != nil && len(old) > 0 {
		// There may be room for the new pages without the old.
		part = chunk
		if err = s.show(chunk, nil, false); err == nil {
			pieces, err = s.pinWithin(chunk)
		}
	}
	if err = cmp.Or(err, s.show(part, pieces, true)); err != nil {
		s.noteRefusal(chunk, err)
	}
	return err
}

// outdated widens a change to the pieces that it touches. An implicit region's chunk may hold dozens of others.
func (s *space) outdated(old []piece, changed shadow.Range) shadow.Range {
	chunk := chunkAt(changed.Start)
	wanted, _ := s.wanted(chunk)
	if len(old) == 0 || old[0].extent().Start < wanted.Start || old[len(old)-1].extent().End > wanted.End {
		return chunk
	}
	for _, p := range old {
		if p.extent().Clip(changed).Length() > 0 {
			changed = hullOf(changed, p.extent())
		}
	}
	return changed
}

func (s *space) noteRefusal(chunk shadow.Range, err error) {
	s.mu.Lock()
	logged := false
	for _, r := range s.regions {
		if r.extent.Clip(chunk).Length() > 0 {
			r.refused, logged = err, logged || r.registered
		}
	}
	s.mu.Unlock()
	if logged {
		s.report(err)
	}
}

// wanted returns the part of a chunk from its first region's start to its last one's end, and one of those.
func (s *space) wanted(chunk shadow.Range) (hull shadow.Range, want pin.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	hull = shadow.Range{Start: chunk.End, End: chunk.Start}
	for _, r := range s.regions {
		if part := r.extent.Clip(chunk); part.Length() > 0 {
			hull = hullOf(hull, part)
			if !want.Writable {
				want = r.want
			}
		}
	}
	return hull.Clip(s.usablePart(chunk)), want
}

// pinWithin pins what the regions want of a part of one chunk.
func (s *space) pinWithin(bounds shadow.Range) (pieces []piece, err error) {
	rest, want := s.wanted(chunkAt(bounds.Start))
	for rest = rest.Clip(bounds); rest.Length() > 0; {
		part, writable := s.memory.NextMapping(rest)
		if part.Length() == 0 {
			break
		}
		if pieces, err = s.pinMapping(pieces, part, want, writable && want.Writable); err != nil {
			release(pieces)
			return nil, err
		}
		rest.Start = part.End
	}
	return pieces, nil
}

// pinMapping leaves out what cannot be pinned, which is all of a mapping or what is past its file's end.
func (s *space) pinMapping(pieces []piece, part shadow.Range, want pin.Request, writable bool) ([]piece, error) {
	for want.Paged, want.Length = true, part.Length(); want.Length > 0 && part.Length() > 0; {
		want.Start, want.Length, want.Writable = part.Start, min(want.Length, part.Length()), writable
		p, err := s.pinPiece(want)
		if isFault(err) && writable {
			want.Writable = false
			p, err = s.pinPiece(want)
		}
		switch {
		case isFault(err):
			want.Length = want.Length / 2 &^ (pageSize - 1)
		case err != nil:
			return pieces, err
		default:
			pieces, part.Start = append(pieces, p), part.Start+want.Length
		}
	}
	return pieces, nil
}

func isFault(err error) bool {
	_, ok := errors.AsType[pin.Fault](err)
	return ok
}

func (s *space) pinPiece(want pin.Request) (piece, error) {
	region, err := s.container.Pins().Pin(source{s.memory, time.Now().Add(faultPatience)}, want)
	if err != nil {
		return piece{}, err
	}
	p, at := piece{pin: region}, want.Start
	for _, run := range region.Runs() {
		m := shadow.Mapping{Range: shadow.Range{Start: at, End: at + run.Length}, FD: run.Store.FD(), Offset: run.Offset, Writable: want.Writable}
		switch kind := run.Store.Kind(); {
		case kind == pin.DriverFile, kind == pin.HugeTLBFile && run.HugePage != chunkSize:
			err = pin.DeviceMemory
		case kind == pin.HugeTLBFile:
			// The host maps only a whole page, which the pin holds.
			m.Range, m.Offset = chunkAt(at), chunkAt(run.Offset).Start
		}
		p.mappings, at = append(p.mappings, m), at+run.Length
	}
	// A card's own fault would commit the page with no regard for room.
	if err == nil {
		err = region.Commit()
	}
	if err != nil {
		region.Release()
		return piece{}, err
	}
	return p, nil
}

// show replaces the pins in a part of one chunk, and owns the new ones. It arms a lazy chunk that is left with none, if asked to.
func (s *space) show(part shadow.Range, fresh []piece, arm bool) error {
	s.mapMu.Lock()
	defer s.mapMu.Unlock()
	return s.showLocked(part, fresh, arm)
}

// +checklocks:s.mapMu
func (s *space) showLocked(part shadow.Range, fresh []piece, arm bool) error {
	chunk := chunkAt(part.Start)
	usable := s.usablePart(chunk)
	if s.ended || usable.Length() == 0 {
		release(fresh)
		return nil
	}
	s.mu.Lock()
	before := s.chunks[chunk.Start]
	s.mu.Unlock()
	pieces, old := splice(before, part, fresh)
	refused := s.replace(usable, mappingsOf(before), mappingsOf(pieces))
	if refused != nil {
		// The shadow may now have some of each. A page of hugetlbfs also goes only as a whole.
		if refused = s.replace(usable, nil, nil); refused == nil {
			refused = s.replace(usable, nil, mappingsOf(pieces))
		}
	}
	var lost error
	if refused != nil {
		lost = s.replace(usable, nil, nil)
		old, pieces = append(old, pieces...), nil
	}
	arm = arm && len(pieces) == 0
	if arm && s.lazy && lost == nil {
		lost = s.shadow.Arm(usable)
	}
	s.mu.Lock()
	if s.chunks[chunk.Start] = pieces; arm {
		delete(s.chunks, chunk.Start)
	}
	s.mu.Unlock()
	if lost != nil {
		s.endLocked(lost)
	}
	release(old)
	return refused
}

// splice puts fresh pieces in the place of those that lie in a part.
func splice(before []piece, part shadow.Range, fresh []piece) (after, dropped []piece) {
	var above []piece
	for _, p := range before {
		switch extent := p.extent(); {
		case extent.End <= part.Start:
			after = append(after, p)
		case extent.Start >= part.End:
			above = append(above, p)
		default:
			dropped = append(dropped, p)
		}
	}
	return slices.Concat(after, fresh, above), dropped
}

// replace leaves alone the mappings that stay, so that the card keeps them.
func (s *space) replace(chunk shadow.Range, old, mappings []shadow.Mapping) error {
	var holes []shadow.Range
	at := chunk.Start
	for _, m := range append(slices.Clone(mappings), shadow.Mapping{Range: shadow.Range{Start: chunk.End}}) {
		if m.Start > at {
			holes = append(holes, shadow.Range{Start: at, End: m.Start})
		}
		at = m.End
	}
	return s.shadow.Map(slices.DeleteFunc(mappings, func(m shadow.Mapping) bool { return slices.Contains(old, m) }), holes)
}

// source pins with no task, and waits for room until a deadline.
type source struct {
	Memory
	deadline time.Time
}

var errNoRoom = errors.New("other registrations kept the room for too long")

func (s source) Wait(wake <-chan struct{}) error {
	select {
	case <-wake:
		return nil
	case <-time.After(time.Until(s.deadline)):
		return errNoRoom
	}
}

func (source) Memlock() uint64 { return pin.Unlimited }
func (source) Sleep()          {}
func (source) Wake()           {}
