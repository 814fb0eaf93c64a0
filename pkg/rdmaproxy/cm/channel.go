package cm

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/ucma/abi"
)

// Channel is one open rdma_cm file of the sandbox.
type Channel struct {
	proxy *Proxy
	// granted changes only when a detached channel is attached.
	granted atomic.Pointer[Grant]
	host    Host // guarded by turn
	notify  func()
	// serial orders the turns of two channels.
	serial uint64

	// turn is a lock that a killed task stops waiting for: its holder may be
	// asleep on the host, or in a fault on the sandbox's memory. It holds a
	// token while it is free.
	turn chan struct{}

	// ids and groups are keyed by the sandbox's numbers. Guarded by turn.
	ids    map[uint32]*id
	groups map[uint32]*group
	// held lists events that have left the host's queue and have not reached
	// the sandbox yet, oldest first. Guarded by turn.
	held []*event
	// anyHeld follows len(held) != 0, for poll, which must not wait for turn.
	anyHeld atomic.Bool
}

// Open returns a channel that owns host; after an error the caller still does.
// The channel calls notify when GET_EVENT is worth a try although the host file
// may not have signalled.
func (p *Proxy) Open(host Host, grant Grant, notify func()) (*Channel, error) {
	if err := p.sandbox.Take(account.CMChannels, 1); err != nil {
		return nil, grant.Account().Report("rdma_cm open", refusal.From(err).Giving(unix.ENFILE))
	}
	c := p.newChannel(grant, notify)
	c.Attach(host, grant)
	return c, nil
}

func (p *Proxy) newChannel(grant Grant, notify func()) *Channel {
	c := &Channel{
		proxy:  p,
		host:   noHost{},
		notify: notify,
		serial: p.lastChannel.Add(1),
		turn:   make(chan struct{}, 1),
		ids:    make(map[uint32]*id),
		groups: make(map[uint32]*group),
	}
	c.granted.Store(&grant)
	c.unlock()
	return c
}

func (c *Channel) grant() Grant { return *c.granted.Load() }

func (c *Channel) container() *account.Container { return c.grant().Account() }

// Close destroys the channel and its ids. No other call may run or follow.
func (c *Channel) Close() {
	c.proxy.calls <- struct{}{}
	c.host.Close()
	<-c.proxy.calls
	for _, e := range c.held {
		c.settle(e)
	}
	c.held = nil
	for _, id := range c.ids {
		c.forget(id)
	}
	c.give(account.CMChannels, 1)
}

// HoldsEvent reports whether an event is ready besides those on the host file.
func (c *Channel) HoldsEvent() bool { return c.anyHeld.Load() }

func (c *Channel) lock(t Task) error {
	select {
	case <-c.turn:
		return nil
	default:
		return t.Wait(c.turn)
	}
}

func (c *Channel) unlock() {
	now := len(c.held) != 0
	before := c.anyHeld.Swap(now)
	c.turn <- struct{}{}
	if now && !before {
		c.notify()
	}
}

// Write carries out the request in data, which holds the first MaxRequest
// bytes of a write(2) of size bytes. It never waits for an event: EAGAIN means
// that there is none yet.
func (c *Channel) Write(t Task, data []byte, size int64) error {
	cmd, err := commandOf(data, size)
	if err != nil {
		return err
	}
	if c.proxy.observe == nil {
		return c.run(t, cmd, data)
	}
	start := time.Now()
	err = c.run(t, cmd, data)
	c.proxy.observe(c.container().ID(), cmd.Name, err, time.Since(start))
	return err
}

func (c *Channel) run(t Task, cmd *abi.Command, data []byte) error {
	r, err := decode(t, cmd, data)
	if err != nil {
		return err
	}
	if err := c.throttle(r); err != nil {
		return err
	}
	if r.Op == abi.OpMigrateID {
		return c.migrate(r)
	}
	if err := c.lock(t); err != nil {
		return err
	}
	defer c.unlock()

	switch r.Op {
	case abi.OpCreateID:
		return c.createID(r)
	case abi.OpGetEvent:
		return c.getEvent(r)
	case abi.OpLeaveMcast:
		return c.leave(r)
	default:
	}

	id, err := c.lookup(r.number)
	if err != nil {
		return err
	}
	if r.Op == abi.OpDestroyID {
		c.destroy(id)
		return r.replyCount(id.reported)
	}
	if id.lost {
		return unix.ENXIO
	}
	if r.Flags&abi.NeedsDevice != 0 {
		if err := c.requireDevice(r.Op, id); err != nil {
			return err
		}
	}
	if err := c.checkAddresses(r); err != nil {
		return err
	}
	abi.ByteOrder.PutUint32(r.host.OfKind(abi.ID), id.host)

	switch r.Op {
	case abi.OpBind, abi.OpBindIP:
		return c.bind(r, id)
	case abi.OpResolveAddr, abi.OpResolveIP:
		return c.resolve(r, id)
	case abi.OpListen:
		return c.listen(r, id)
	case abi.OpConnect, abi.OpAccept:
		return c.connect(r, id)
	case abi.OpQuery, abi.OpQueryRoute:
		return c.query(r, id)
	case abi.OpInitQPAttr:
		return c.initQPAttr(r)
	case abi.OpSetOption:
		return c.setOption(r, id)
	case abi.OpJoinMcast, abi.OpJoinIPMcast:
		return c.join(r, id)
	case abi.OpWriteCMEvent:
		if id.uid == 0 {
			return unix.EINVAL
		}
		return c.doForEvent(r.host, id)
	case abi.OpResolveRoute, abi.OpResolveIBService:
		return c.doForEvent(r.host, id)
	case abi.OpReject, abi.OpDisconnect, abi.OpNotify:
		return c.do(r.host)
	default:
		return c.refuse(r.Op, unix.EOPNOTSUPP, "no handler")
	}
}
