package shadow

import (
	"encoding/binary"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Range is a range of addresses.
type Range struct{ Start, End uint64 }

// Length returns 0 if the range ends before its start.
func (r Range) Length() uint64 { return max(r.End, r.Start) - r.Start }

// Clip returns the part of r in another range.
func (r Range) Clip(to Range) Range { return Range{max(r.Start, to.Start), min(r.End, to.End)} }

// Template is the process from which shadows are forked, since the Sentry's filter lets it start none.
type Template struct {
	process
	hasFaultDevice atomic.Bool
}

// Own returns the addresses that a shadow needs itself.
func (t *Template) Own() Range { return t.own }

// Top returns the end of a shadow's addresses.
func (t *Template) Top() uint64 { return t.top }

// Shadow is an address space that starts empty.
type Shadow struct {
	process
	// PID is its number in the Sentry's namespace.
	PID int
}

// Fork makes a shadow.
func (t *Template) Fork() (*Shadow, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	c := t.newLending()
	clone := c.call(unix.SYS_CLONE, forkFlags)
	c.goTo(c.close)
	c.set(clone, wordOnZero, c.call(unix.SYS_DUP3, fdLent, fdCommands))
	err = t.run(c, theirs)
	_ = unix.Close(theirs)
	s := &Shadow{process{layout: t.layout, socket: ours}, int(binary.NativeEndian.Uint64(c.at(clone)[8*wordResult:]))}
	// The child has answered the same command, on its own socket.
	if err == nil && !receive(ours, c.bytes) {
		err = ErrGone
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close returns once the shadow maps nothing.
func (s *Shadow) Close() { s.hangUp() }

// Mapping is a range that shows a part of a file.
type Mapping struct {
	Range
	FD       int
	Offset   uint64
	Writable bool
}

// Map replaces what each range held, with no moment in between, and then empties the holes.
func (s *Shadow) Map(mappings []Mapping, holes []Range) error {
	const maxSteps = 512
	for len(mappings)+len(holes) > 0 {
		c, fd := s.newCommand(), -1
		if len(mappings) > 0 {
			c, fd = s.newLending(), mappings[0].FD
		}
		for ; len(mappings) > 0 && mappings[0].FD == fd && len(c.steps) < maxSteps; mappings = mappings[1:] {
			m, protection := mappings[0], uint64(unix.PROT_READ)
			if m.Writable {
				protection |= unix.PROT_WRITE
			}
			c.call(unix.SYS_MMAP, m.Start, m.Length(), protection, unix.MAP_SHARED|unix.MAP_FIXED, fdLent, m.Offset)
		}
		for ; len(mappings) == 0 && len(holes) > 0 && len(c.steps) < maxSteps; holes = holes[1:] {
			c.call(unix.SYS_MUNMAP, holes[0].Start, holes[0].Length())
		}
		if err := s.run(c, fd); err != nil {
			return err
		}
	}
	return nil
}

// Buffer is memory to which a request points.
type Buffer struct {
	// PointerAt is where the request has its address.
	PointerAt int
	// Bytes has the slack that a driver may touch, up to its capacity.
	Bytes []byte
}

// Verb has the shadow make a request on a uverbs file, and copies back what the host wrote.
func (s *Shadow) Verb(fd int, request []byte, buffers []Buffer) error {
	c, copies := s.newLending(), make([]uint64, len(buffers))
	theirs := slices.Clone(request[:cap(request)])
	for i, b := range buffers {
		copies[i] = c.data(b.Bytes[:cap(b.Bytes)])
		abi.ByteOrder.PutUint64(theirs[b.PointerAt:], copies[i])
	}
	header := c.data(theirs)
	c.call(unix.SYS_IOCTL, fdLent, abi.VerbsIoctl, header)
	err := s.run(c, fd)
	for i, b := range buffers {
		copy(b.Bytes, c.at(copies[i]))
		copy(c.at(header)[b.PointerAt:][:8], request[b.PointerAt:])
	}
	copy(request, c.at(header))
	return err
}
