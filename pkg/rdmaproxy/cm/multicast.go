package cm

import (
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/ucma/abi"
)

// group is one id's membership of a multicast group. It is guarded by the turn
// of that id's channel.
type group struct {
	source
	id *id
}

func (c *Channel) join(r *request, id *id) error {
	if err := c.checkRoute(r.Op, id); err != nil {
		return err
	}
	if err := c.take(r.Op, account.CMGroups); err != nil {
		return err
	}
	g := &group{source: source{number: c.proxy.newNumber(), uid: r.uid}, id: id}
	if id.groups == nil {
		id.groups = make(map[*group]struct{})
	}
	id.groups[g] = struct{}{}
	c.groups[g.number] = g

	r.host.Out = make([]byte, abi.CountSize)
	abi.ByteOrder.PutUint64(r.host.OfKind(abi.Cookie), uint64(g.number))
	if err := c.do(r.host); err != nil {
		c.forgetGroup(g)
		return err
	}
	g.host = abi.ByteOrder.Uint32(r.host.Out)
	if err := r.replyCount(g.number); err != nil {
		c.discard(abi.OpLeaveMcast, g.host)
		c.forgetGroup(g)
		return err
	}
	return nil
}

func (c *Channel) leave(r *request) error {
	g := c.groups[r.number]
	if g == nil {
		return c.proxy.missing(r.number)
	}
	if err := c.do(aboutHostObject(r.Op, g.host, abi.CountSize)); err != nil {
		return err
	}
	c.dropHeld(func(e *event) bool { return e.group == g })
	c.forgetGroup(g)
	return r.replyCount(g.reported)
}

func (c *Channel) forgetGroup(g *group) {
	delete(g.id.groups, g)
	delete(c.groups, g.number)
	c.proxy.freeNumber(g.number)
	c.give(account.CMGroups, 1)
}
