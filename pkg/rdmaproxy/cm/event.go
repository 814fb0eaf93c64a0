package cm

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/ucma/abi"
)

// maxSkipped bounds how many events one GET_EVENT throws away, so that a flood
// of refused connections cannot keep a task from its signals.
const maxSkipped = 64

// event is an event that the host has handed over.
type event struct {
	data    [abi.EventSize]byte
	id      *id    // whom it is for; for a connect request, the listener
	group   *group // for a multicast event
	child   *id    // for a connect request
	charged bool   // it holds a share of Proxy.events
}

func (e *event) kind() uint32 { return abi.ByteOrder.Uint32(e.data[abi.EventType:]) }

func (e *event) label(uid uint64, number uint32) {
	abi.ByteOrder.PutUint64(e.data[abi.EventUID:], uid)
	abi.ByteOrder.PutUint32(e.data[abi.EventID:], number)
}

// setAddrError makes e what Linux reports when no device has the address.
func (e *event) setAddrError() {
	status := -int32(unix.ENODEV)
	e.label(e.id.uid, e.id.number)
	abi.ByteOrder.PutUint32(e.data[abi.EventType:], abi.EventAddrError)
	abi.ByteOrder.PutUint32(e.data[abi.EventStatus:], uint32(status))
}

func (c *Channel) getEvent(r *request) error {
	for range maxSkipped {
		if len(c.held) == 0 {
			if err := c.receive(nil); err != nil {
				return err
			}
			if len(c.held) == 0 {
				continue
			}
		}
		// After a fault the event stays first in line, as it does in Linux.
		e := c.held[0]
		if err := r.reply(e.data[:]); err != nil {
			return err
		}
		c.held[0] = nil
		c.held = c.held[1:]
		c.settle(e)
		e.id.reported++
		if e.group != nil {
			e.group.reported++
		}
		if e.child != nil {
			e.child.unannounced = false
		}
		return nil
	}
	c.notify()
	return unix.EAGAIN
}

// receive takes one event from the host, and holds it unless the sandbox must
// not see it. See admit for from.
func (c *Channel) receive(from *Channel) error {
	e := new(event)
	if err := c.do(HostRequest{Message: abi.NewMessage(abi.OpGetEvent), Out: e.data[:]}); err != nil {
		return err
	}
	cookie := uint32(abi.ByteOrder.Uint64(e.data[abi.EventUID:]))
	switch e.kind() {
	case abi.EventConnectRequest:
		e.id = c.ids[cookie]
		if e.child = c.admit(e, from); e.child == nil {
			return nil
		}
		e.label(e.id.uid, e.child.number)

	case abi.EventMulticastJoin, abi.EventMulticastError:
		if e.group = c.groups[cookie]; e.group == nil {
			return nil
		}
		e.id = e.group.id
		e.label(e.group.uid, e.group.number)

	default:
		if e.id = c.ids[cookie]; e.id == nil {
			return nil
		}
		e.label(e.id.uid, e.id.number)
		// An eviction holds ADDR_ERROR in this event's place. After any other
		// error, the next command on the id vets it again.
		if e.kind() == abi.EventAddrResolved && errors.Is(c.vet(abi.OpGetEvent, e.id), unix.ENODEV) {
			return nil
		}
		if e.kind() == abi.EventDeviceRemoval {
			// The host has closed the id, and now says so to a second listen.
			e.id.listening = false
		}
		if e.kind() == abi.EventAddrResolved || e.kind() == abi.EventAddrError {
			e.id.resolving--
		}
		c.claim(e)
		if e.id.uid == 0 {
			// Linux reports nothing about an id without a cookie.
			c.settle(e)
			return nil
		}
	}
	c.held = append(c.held, e)
	return nil
}

// admit adopts the host id that the connect request e brings, or rejects the
// peer and returns nil. If from is not nil, the id may still be on that channel.
func (c *Channel) admit(e *event, from *Channel) *id {
	host := abi.ByteOrder.Uint32(e.data[abi.EventID:])
	if from != nil {
		// This fails for the ids that are here already.
		_ = c.moveOnHost(host, from)
	}
	if e.id == nil {
		c.discard(abi.OpDestroyID, host)
		return nil
	}
	child, err := c.newID(abi.OpGetEvent)
	if err != nil {
		c.discard(abi.OpDestroyID, host)
		return nil
	}
	child.host, child.lost, child.unannounced = host, false, true
	if err := c.findDevice(child); child.device == nil {
		if errors.Is(err, errStranger) {
			_ = c.refuse(abi.OpGetEvent, unix.ENODEV, "a connect request came from a device that the container was not given")
		}
		c.destroy(child)
		return nil
	}
	if c.checkRoute(abi.OpAccept, child) != nil {
		c.destroy(child)
		return nil
	}
	return child
}

// claim moves a charge of doForEvent from e's id to e, if e is such an answer.
func (c *Channel) claim(e *event) {
	switch e.kind() {
	case abi.EventAddrResolved, abi.EventAddrError, abi.EventRouteResolved, abi.EventRouteError,
		abi.EventAddrInfoResolved, abi.EventAddrInfoError, abi.EventUser, abi.EventInternal:
		if e.id.owed > 0 {
			e.id.owed--
			e.charged = true
		}
	}
}

// settle refunds an event that has been delivered or dropped.
func (c *Channel) settle(e *event) {
	if e.charged {
		c.give(account.CMEvents, 1)
	}
}

// takeHeld removes the held events that match, and returns them in order.
func (c *Channel) takeHeld(match func(*event) bool) []*event {
	var taken []*event
	c.held = slices.DeleteFunc(c.held, func(e *event) bool {
		if !match(e) {
			return false
		}
		taken = append(taken, e)
		return true
	})
	return taken
}

// dropHeld drops the held events that match, and the ids that they bring.
func (c *Channel) dropHeld(match func(*event) bool) {
	for _, e := range c.takeHeld(match) {
		c.settle(e)
		if e.child != nil {
			c.discard(abi.OpDestroyID, e.child.host)
			c.forget(e.child)
		}
	}
}
