// Package cm proxies /dev/infiniband/rdma_cm, the RDMA connection manager.
//
// Each channel that the sandbox opens has a host file of its own. The sandbox
// never names a host object: it sees numbers of ours for ids and multicast
// groups, and the host sees cookies of ours in place of the sandbox's. So every
// event can be traced to its owner, and an id that the host has put on a device
// that was not granted can be replaced without the application losing it.
//
// Errors are unix.Errno values, or whatever the Task returned.
package cm

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/ratelog"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
	"github.com/rdmaproxy/rdmaproxy/pkg/ucma/abi"
)

// Task is the thread that makes a request.
type Task interface {
	CopyIn(addr uint64, dst []byte) error
	CopyOut(addr uint64, src []byte) error
	// Wait receives from c, or fails if the task is killed first.
	Wait(c <-chan struct{}) error
	// MayBindLowPort reports whether the task has CAP_NET_BIND_SERVICE.
	MayBindLowPort() bool
	// InRootNetwork reports whether the task is in the sandbox's first
	// network namespace.
	InRootNetwork() bool
	// Channel returns the channel that fd names, which stays open until
	// release is called. Errors: ENOENT if fd is not open, else EINVAL.
	Channel(fd int32) (c *Channel, release func(), err error)
}

// Device is what the proxy must know about a granted device.
type Device struct {
	IWARP bool
}

// Grant says what the container that opened a channel was given.
type Grant struct {
	Container string
	// Device looks a device up by the host's index, and reports false if the
	// container does not have it.
	Device func(index uint32) (Device, bool)
	// OwnsQP reports whether the container has that queue pair. If it is nil,
	// iWARP connections are refused.
	OwnsQP func(index, qpn uint32) bool

	// The rest may be left out.

	// Rules say whom the container may reach.
	Rules reach.Rules
	// Report counts and logs a refusal by the Rules, and returns its errno.
	Report func(action string, refusal error) error
	// Refused is told of the other refusals, which the Proxy counts and logs.
	Refused func(action, why string)
	// Throttle may delay a command, with a Task's Wait.
	Throttle func(wait func(<-chan struct{}) error) error
	// ShownIndex returns the index under which the sandbox knows a device.
	ShownIndex func(index uint32) uint32
}

// Limits bound what one sandbox may hold on the host. Zero means the default.
type Limits struct {
	Channels int
	IDs      int
	Groups   int // multicast memberships
	Events   int // events that were asked for and not read yet
	Backlog  int // the sum of listeners' backlogs
}

// Config configures a Proxy.
type Config struct {
	Limits Limits
	// Affordable, if set, lowers a limit to one for each memoryEach bytes of the
	// sandbox's memory.
	Affordable func(limit, memoryEach uint64) uint64
	// Observe, if set, is called after each request for a known command.
	Observe func(container, command string, err error, took time.Duration)
}

// Usage is a snapshot of a Proxy's counters.
type Usage struct {
	Channels int
	IDs      int
	Groups   int
	Refusals uint64
}

// Proxy holds what the channels of one sandbox share.
type Proxy struct {
	observe    func(container, command string, err error, took time.Duration)
	affordable func(limit, memoryEach uint64) uint64

	channels, ids, groups, events, backlog quota

	// calls holds a token for each host call in flight, which keeps a thread.
	calls chan struct{}

	refusals    atomic.Uint64
	lastChannel atomic.Uint64
	log         ratelog.Logger

	mu sync.Mutex
	// numbers holds the numbers of live ids and groups. Guarded by mu.
	numbers map[uint32]struct{}
	// lastNumber is guarded by mu.
	lastNumber uint32
}

// New returns the proxy for a sandbox.
func New(conf Config) *Proxy {
	p := &Proxy{observe: conf.Observe, affordable: conf.Affordable, numbers: make(map[uint32]struct{}), calls: make(chan struct{}, maxHostCalls)}
	p.channels.limit = cmp.Or(conf.Limits.Channels, 8192)
	p.ids.limit = cmp.Or(conf.Limits.IDs, 65536)
	p.groups.limit = cmp.Or(conf.Limits.Groups, 4096)
	p.events.limit = cmp.Or(conf.Limits.Events, 65536)
	p.backlog.limit = cmp.Or(conf.Limits.Backlog, 262144)
	return p
}

const maxHostCalls = 64

// memoryPerID is several times what an id takes of the Sentry's heap.
const memoryPerID = 8 << 10

func (p *Proxy) maxIDs() int {
	if p.affordable == nil {
		return p.ids.limit
	}
	return int(p.affordable(uint64(p.ids.limit), memoryPerID))
}

// Usage returns the current counters.
func (p *Proxy) Usage() Usage {
	return Usage{
		Channels: p.channels.inUse(),
		IDs:      p.ids.inUse(),
		Groups:   p.groups.inUse(),
		Refusals: p.refusals.Load(),
	}
}

// refuse records a refusal of the proxy's own, and returns errno.
func (p *Proxy) refuse(g *Grant, what string, errno unix.Errno, format string, args ...any) error {
	p.refusals.Add(1)
	if g.Refused != nil {
		g.Refused(what, fmt.Sprintf(format, args...))
	}
	p.log.Topicf(format, "rdma_cm: refused %s in container %s with %s: %s", what, g.Container, unix.ErrnoName(errno), fmt.Sprintf(format, args...))
	return errno
}

func (c *Channel) refuse(op abi.Op, errno unix.Errno, format string, args ...any) error {
	return c.proxy.refuse(c.grant(), abi.Lookup(op).Name, errno, format, args...)
}

// newNumber returns a number for an id or a group. It is never 0, which as a
// cookie would silence the id, nor negative as an int, which librdmacm's
// tables reserve.
func (p *Proxy) newNumber() uint32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		p.lastNumber = p.lastNumber%maxNumber + 1
		if _, taken := p.numbers[p.lastNumber]; !taken {
			p.numbers[p.lastNumber] = struct{}{}
			return p.lastNumber
		}
	}
}

const maxNumber = 1<<31 - 1

func (p *Proxy) freeNumber(n uint32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.numbers, n)
}

// missing returns Linux's error for a number that a channel does not own.
func (p *Proxy) missing(n uint32) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, elsewhere := p.numbers[n]; elsewhere {
		return unix.EINVAL
	}
	return unix.ENOENT
}

// quota counts one resource against a limit.
type quota struct {
	limit int
	used  atomic.Int64
}

// takeUpTo takes as much of n as is left, and returns how much that was.
func (q *quota) takeUpTo(n int) int { return q.takeBelow(q.limit, n) }

// takeBelow is takeUpTo with a lower limit, which may have been passed already.
func (q *quota) takeBelow(limit, n int) int {
	for {
		used := q.used.Load()
		got := max(0, min(int64(n), int64(limit)-used))
		if q.used.CompareAndSwap(used, used+got) {
			return int(got)
		}
	}
}

func (q *quota) take() bool { return q.takeUpTo(1) == 1 }
func (q *quota) give(n int) { q.used.Add(-int64(n)) }
func (q *quota) inUse() int { return int(q.used.Load()) }
