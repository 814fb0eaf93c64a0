package cm

import (
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/ucma/abi"
)

// maxDrained is more events than the default limits let a channel have queued.
// It keeps a peer that never stops connecting from holding a migration for ever.
const maxDrained = 1 << 20

// migrate moves an id to c from the channel that the request names.
func (c *Channel) migrate(r *request) error {
	from, release, err := r.task.Channel(r.fd)
	if err != nil {
		return err
	}
	defer release()
	if from.container() != c.container() {
		return c.refuse(r.Op, unix.EPERM, "the channels were opened by different containers")
	}

	first, second := c, from
	if first.serial > second.serial {
		first, second = second, first
	}
	if err := first.lock(r.task); err != nil {
		return err
	}
	defer first.unlock()
	if second != first {
		if err := second.lock(r.task); err != nil {
			return err
		}
		defer second.unlock()
	}

	id, err := from.lookup(r.number)
	if err != nil {
		return err
	}
	if id.lost {
		return unix.ENXIO
	}
	if from != c {
		if err := c.adopt(id, from); err != nil {
			return err
		}
	}
	return r.replyCount(id.reported)
}

// adopt moves id, its groups and its events to c. It needs both channels' turns.
func (c *Channel) adopt(id *id, from *Channel) error {
	if err := c.moveOnHost(id.host, from); err != nil {
		return err
	}
	c.moveEntries(id, from)
	for _, e := range from.takeHeld(func(e *event) bool { return e.id == id }) {
		if e.child != nil {
			if c.moveOnHost(e.child.host, from) != nil {
				from.destroy(e.child)
				continue
			}
			c.moveEntries(e.child, from)
		}
		c.held = append(c.held, e)
	}
	if id.listening {
		// Linux moves a listener's waiting requests but leaves their ids on the
		// old file, where nothing would count or reach them. Fetch them now,
		// while that file is sure to be open.
		c.drain(from)
	}
	// Linux wakes nobody for the events that it has moved.
	c.notify()
	return nil
}

func (c *Channel) moveOnHost(host uint32, from *Channel) error {
	r := aboutHostObject(abi.OpMigrateID, host, abi.CountSize)
	r.From = from.host
	return c.do(r)
}

func (c *Channel) moveEntries(id *id, from *Channel) {
	delete(from.ids, id.number)
	c.ids[id.number] = id
	for g := range id.groups {
		delete(from.groups, g.number)
		c.groups[g.number] = g
	}
}

// drain receives events until the host has no more.
func (c *Channel) drain(from *Channel) {
	for range maxDrained {
		if c.receive(from) != nil {
			return
		}
	}
}
