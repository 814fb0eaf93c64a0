package shadow

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	sysClone    = unix.SYS_CLONE
	forkFlags   = uint64(unix.SIGCHLD)
	threadFlags = unix.CLONE_VM | unix.CLONE_FILES | unix.CLONE_SIGHAND | unix.CLONE_THREAD

	// followSize is more than the length of follow.
	followSize = 128
	// The list starts with the steps that stay, and has each command after them.
	fixedSize, commandSize = 8 << 10, 56 << 10
	// ownHint is below what programs use.
	ownHint = 128 << 10
)

// A shadow's fds. The host gives out the lowest that is free.
const (
	fdCommands = iota
	// fdLent comes with a command, and is closed at its end.
	fdLent
	fdFaults
	fdReports
	fdFaultDevice
)

var pageSize = uint64(os.Getpagesize())

func addressOfFollow() *[followSize]byte
func fork(code, step uint64) (result int64)

// layout is the same in a template and in its shadows.
type layout struct {
	// own holds the code and the list, and top ends the address space.
	own Range
	top uint64
	// commands is where a command is put. The rest are steps that stay.
	commands, receive, listen uint64
}

// Start forks the template. It must come before any seccomp filter, and any sealed mapping.
func Start() (*Template, error) {
	// The hint is an address for the host, and points to nothing.
	memory, err := unix.MmapPtr(-1, 0, unsafe.Add(nil, ownHint), uintptr(pageSize+fixedSize+commandSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, err
	}
	own := unsafe.Slice((*byte)(memory), pageSize+fixedSize+commandSize)
	defer func() { _ = unix.MunmapPtr(memory, uintptr(len(own))) }()
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	start := uint64(uintptr(memory))
	t := &Template{process: process{socket: ours, layout: layout{own: Range{start, start + uint64(len(own))}, top: top()}}}
	fixed := &list{base: start + pageSize}
	first, err := t.writeFixed(fixed, theirs)
	copy(own, addressOfFollow()[:])
	copy(own[pageSize:][:fixedSize], fixed.bytes)
	if err = errors.Join(err, unix.Mprotect(own[:pageSize], unix.PROT_READ|unix.PROT_EXEC)); err == nil {
		err = forkWithoutSignals(start, first)
	}
	if _ = unix.Close(theirs); err == nil {
		err = t.run(t.newCommand(), -1)
	}
	if err != nil {
		t.hangUp()
		return nil, fmt.Errorf("starting the process for on-demand paging, which needs Linux 5.9: %w", err)
	}
	return t, nil
}

// forkWithoutSignals leaves them blocked in the child, which has no handlers' code.
func forkWithoutSignals(code, step uint64) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	all, old := unix.Sigset_t{Val: [16]uint64{math.MaxUint64}}, unix.Sigset_t{}
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &old); err != nil {
		return err
	}
	result := fork(code, step)
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &old, nil); err != nil || result > 0 {
		return err
	}
	return unix.Errno(-result)
}

// top returns the end of the host's addresses for programs.
func top() uint64 {
	bits := 56
	for ; bits > 36; bits-- {
		probe := unsafe.Add(nil, 1<<bits-2*pageSize)
		mapped, err := unix.MmapPtr(-1, 0, probe, uintptr(pageSize), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_FIXED_NOREPLACE)
		if err == nil {
			_ = unix.MunmapPtr(mapped, uintptr(pageSize))
		}
		if !errors.Is(err, unix.ENOMEM) {
			break
		}
	}
	if runtime.GOARCH == "amd64" {
		return 1<<bits - pageSize
	}
	return 1 << bits
}

// writeFixed writes the steps that stay, and returns the template's first.
func (t *Template) writeFixed(l *list, socket int) (first uint64, err error) {
	t.commands = l.base + fixedSize
	exit := l.call(unix.SYS_EXIT_GROUP)
	l.last, l.onError = 0, exit
	// A fault that outlived its watcher would get a fresh page, in which a write would be lost.
	end := t.unmapOthers(l)
	l.goTo(exit)
	l.onError = end

	t.receive = l.call(unix.SYS_READ, fdCommands, t.commands, commandSize)
	l.goTo(t.commands)
	l.set(t.receive, wordOnZero, end)
	t.listen = writeListener(l, end)

	first = l.call(unix.SYS_DUP3, uint64(socket), fdCommands)
	l.call(unix.SYS_CLOSE_RANGE, fdCommands+1, math.MaxUint32)
	l.call(unix.SYS_MPROTECT, t.own.Start, pageSize, unix.PROT_EXEC)
	l.call(unix.SYS_MPROTECT, l.base, fixedSize+commandSize, unix.PROT_WRITE)
	t.unmapOthers(l)
	const ignore, signalSetSize = 1, 8
	l.call(unix.SYS_RT_SIGACTION, uint64(unix.SIGCHLD), l.words(ignore, 0, 0, 0), 0, signalSetSize)
	l.call(unix.SYS_PRCTL, unix.PR_SET_NAME, l.data([]byte("rdma-shadow\x00")))
	l.call(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	program, err := ownFilter()
	l.call(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, l.words(uint64(len(program)/unix.SizeofSockFilter), l.data(program)))
	l.goTo(t.receive)
	return first, err
}

func (p *layout) unmapOthers(l *list) (first uint64) {
	first = l.call(unix.SYS_MUNMAP, 0, p.own.Start)
	l.call(unix.SYS_MUNMAP, p.own.End, p.top-p.own.End)
	return first
}
