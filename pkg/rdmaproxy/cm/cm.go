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
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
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
	*account.Device
	IWARP bool
	// ShownIndex is the index under which the sandbox knows it.
	ShownIndex uint32
}

// Grant is the container that opened a channel.
type Grant interface {
	Account() *account.Container
	// Device looks a device up by the host's index and its node GUID, and reports false if the
	// container does not have it.
	Device(index uint32, guid uint64) (Device, bool)
}

// nobody is the Grant of a channel that a checkpoint has brought back.
type nobody struct{ container *account.Container }

func (n nobody) Account() *account.Container        { return n.container }
func (nobody) Device(uint32, uint64) (Device, bool) { return Device{}, false }

// Observer is called after each request for a known command.
type Observer func(container, command string, err error, took time.Duration)

// Proxy holds what the channels of one sandbox share.
type Proxy struct {
	sandbox *account.Sandbox
	observe Observer

	// calls holds a token for each host call in flight, which keeps a thread.
	calls       chan struct{}
	lastChannel atomic.Uint64

	mu sync.Mutex
	// numbers holds the numbers of live ids and groups.
	// +checklocks:mu
	numbers map[uint32]struct{}
	// +checklocks:mu
	lastNumber uint32
}

// New returns the proxy for a sandbox. observe may be nil.
func New(sandbox *account.Sandbox, observe Observer) *Proxy {
	return &Proxy{sandbox: sandbox, observe: observe, numbers: make(map[uint32]struct{}), calls: make(chan struct{}, maxHostCalls)}
}

const maxHostCalls = 64

func (c *Channel) refuse(op abi.Op, errno unix.Errno, format string, args ...any) error {
	return c.check(op, refusal.New(refusal.CM, format, args...).Giving(errno))
}

// take counts one more of a resource against the sandbox's cap.
func (c *Channel) take(op abi.Op, r account.Resource) error {
	return c.check(op, c.proxy.sandbox.Take(r, 1))
}

func (c *Channel) give(r account.Resource, n int) { c.proxy.sandbox.Give(r, uint64(n)) }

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
