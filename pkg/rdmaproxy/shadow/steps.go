// Package shadow keeps host processes whose address spaces hold only what a device may reach.
// The host ties an on-demand region to the address space of the process that registers it.
//
// A shadow has no stack, no library and no logic. It runs a few instructions that follow a list
// of system calls, which the Sentry writes. Its code is mapped for execution only, and its list
// for writing only. The CPU can read such memory, but the host gives a device no page of a
// mapping that lacks PROT_READ.
package shadow

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// A step is these words: a call's number, its six arguments, its result, and the addresses of the
// steps that follow a negative, a zero and a positive result. The assembly knows them too.
const (
	wordResult = 7 + iota
	wordOnError
	wordOnZero
	wordOnMore
	stepWords
)

// list is steps and their data, for the memory at base.
type list struct {
	base  uint64
	bytes []byte
	// last is the step that leads to the next one added, or 0.
	last uint64
	// onError is where the next steps go if they fail.
	onError uint64
}

// data returns the address of a copy of b.
func (l *list) data(b []byte) uint64 {
	addr := l.base + uint64(len(l.bytes))
	l.bytes = append(append(l.bytes, b...), make([]byte, -len(b)&7)...)
	return addr
}

func (l *list) words(values ...uint64) uint64 {
	b, _ := binary.Append(nil, binary.NativeEndian, values)
	return l.data(b)
}

func (l *list) at(addr uint64) []byte { return l.bytes[addr-l.base:] }

func (l *list) set(addr uint64, word int, value uint64) {
	binary.NativeEndian.PutUint64(l.at(addr)[8*word:], value)
}

// call adds a step, and returns its address.
func (l *list) call(number uint64, args ...uint64) uint64 {
	var words [stepWords]uint64
	words[0], words[wordOnError] = number, l.onError
	copy(words[1:wordResult], args)
	step := l.words(words[:]...)
	l.goTo(step)
	l.last = step
	return step
}

// goTo has the last step's success lead to another.
func (l *list) goTo(step uint64) {
	if l.last != 0 {
		l.set(l.last, wordOnZero, step)
		l.set(l.last, wordOnMore, step)
	}
	l.last = 0
}

// errno returns the failure of a step that has run.
func (l *list) errno(step uint64) error {
	if result := int64(binary.NativeEndian.Uint64(l.at(step)[8*wordResult:])); result < 0 {
		return unix.Errno(-result)
	}
	return nil
}
