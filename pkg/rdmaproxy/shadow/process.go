package shadow

import (
	"errors"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

const socketType = unix.SOCK_SEQPACKET | unix.SOCK_CLOEXEC

// ErrGone reports a shadow that has ended.
var ErrGone = errors.New("the process for on-demand paging has ended")

// process is the Sentry's end of a template or a shadow.
type process struct {
	layout

	mu sync.Mutex
	// socket is -1 once the process has been left.
	// +checklocks:mu
	socket int
}

// command is a list that a process runs once, up to its first failure, and then sends back.
type command struct {
	list
	// close and reply are its last steps.
	close, reply uint64
	steps        []uint64
}

func (p *process) newCommand() *command {
	c := &command{list: list{base: p.commands}}
	// The first step has to be at the start, and does nothing.
	first := c.list.call(unix.SYS_CLOSE, fdLent)
	c.last = 0
	c.close = c.list.call(unix.SYS_CLOSE, fdLent)
	c.reply = c.list.call(unix.SYS_WRITE, fdCommands, c.base)
	c.goTo(p.receive)
	c.set(c.close, wordOnError, c.reply)
	c.set(c.reply, wordOnError, p.receive)
	c.last, c.onError = first, c.close
	return c
}

// newLending starts a command that gets an fd as fdLent.
func (p *process) newLending() *command {
	c := p.newCommand()
	space := uint64(unix.CmsgSpace(4))
	c.call(unix.SYS_RECVMSG, fdCommands, c.words(0, 0, c.words(c.words(0), 1), 1, c.data(make([]byte, space)), space, 0))
	return c
}

// call adds a step whose failure is the command's.
func (c *command) call(number uint64, args ...uint64) uint64 {
	step := c.list.call(number, args...)
	c.steps = append(c.steps, step)
	return step
}

// run has the process run a command, which then holds what the calls wrote.
func (p *process) run(c *command, lent int) error {
	if len(c.bytes) > commandSize {
		return unix.EINVAL
	}
	c.goTo(c.close)
	c.set(c.base, wordOnError, append(c.steps, c.close)[0])
	c.set(c.reply, 3, uint64(len(c.bytes)))
	if err := p.exchange(c.bytes, lent); err != nil {
		return err
	}
	if i := slices.IndexFunc(c.steps, func(step uint64) bool { return c.errno(step) != nil }); i >= 0 {
		return c.errno(c.steps[i])
	}
	return nil
}

func (p *process) exchange(message []byte, lent int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.socket < 0 {
		return ErrGone
	}
	if send(p.socket, message, nil) && (lent < 0 || send(p.socket, []byte{0}, unix.UnixRights(lent))) && receive(p.socket, message) {
		return nil
	}
	// It may be half way through the command.
	p.hangUpLocked()
	return ErrGone
}

// hangUp has the process unmap everything and exit.
func (p *process) hangUp() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hangUpLocked()
}

// +checklocks:p.mu
func (p *process) hangUpLocked() {
	if p.socket < 0 {
		return
	}
	_ = unix.Shutdown(p.socket, unix.SHUT_WR)
	for receive(p.socket, make([]byte, 1)) {
	}
	_ = unix.Close(p.socket)
	p.socket = -1
}

func socketPair() (ours, theirs int, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, socketType, 0)
	return fds[0], fds[1], err
}

func send(socket int, message, rights []byte) bool {
	return unix.Sendmsg(socket, message, rights, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) == nil
}

func receive(socket int, message []byte) bool {
	for {
		if n, err := unix.Read(socket, message); !errors.Is(err, unix.EINTR) {
			return n == len(message)
		}
	}
}
