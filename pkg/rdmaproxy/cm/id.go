package cm

import (
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/ucma/abi"
)

// source is what events are about: an id or a group. It is guarded by the turn
// of the channel that owns it.
type source struct {
	number   uint32 // the sandbox's name for it, and the cookie that the host has
	host     uint32 // the host's name for it
	uid      uint64 // the sandbox's cookie
	reported uint32 // events delivered; librdmacm awaits as many acknowledgements
}

// id is a connection identifier. It is guarded by its channel's turn.
type id struct {
	source
	groups map[*group]struct{}

	// create, options and bound are the requests that rebuild the host's id.
	create  HostRequest
	options [abi.OptionAckTimeout + 1]HostRequest
	bound   HostRequest

	// device is set once the id is known to be on a granted device, which it
	// then never leaves.
	device *grantedDevice

	unannounced bool // its connect request has not been delivered
	listening   bool
	lost        bool // it has no host id

	resolving int // how many ADDR_RESOLVED or ADDR_ERROR the host owes it
	owed      int // its share of Proxy.events, less the events that are held
	backlog   int // its share of Proxy.backlog
}

type grantedDevice struct {
	Device
	index uint32
}

func (c *Channel) lookup(number uint32) (*id, error) {
	id := c.ids[number]
	if id == nil {
		return nil, c.proxy.missing(number)
	}
	if id.unannounced {
		return nil, unix.ENOENT
	}
	return id, nil
}

// newID enters an id in the tables. It has no host id yet.
func (c *Channel) newID(op abi.Op) (*id, error) {
	if err := c.take(op, account.CMIDs); err != nil {
		return nil, err
	}
	id := &id{source: source{number: c.proxy.newNumber()}, lost: true}
	c.ids[id.number] = id
	return id, nil
}

// forget undoes newID, and refunds what the id holds.
func (c *Channel) forget(id *id) {
	for g := range id.groups {
		c.forgetGroup(g)
	}
	delete(c.ids, id.number)
	c.proxy.freeNumber(id.number)
	c.give(account.CMEvents, id.owed)
	c.give(account.CMBacklog, id.backlog)
	c.give(account.CMIDs, 1)
}

func (c *Channel) createID(r *request) error {
	if !r.task.InRootNetwork() {
		// The host would give it the network that the task was cut off from.
		return c.refuse(r.Op, unix.EPERM, "the task is in a nested network namespace")
	}
	id, err := c.newID(r.Op)
	if err != nil {
		return err
	}
	id.uid = r.uid
	id.create = r.host
	id.create.Out = make([]byte, abi.CountSize)
	abi.ByteOrder.PutUint64(id.create.OfKind(abi.Cookie), uint64(id.number))
	if err = c.createOnHost(id); err == nil {
		err = r.replyCount(id.number)
	}
	if err != nil {
		c.destroy(id)
	}
	return err
}

// createOnHost gives id a host id, set up as the sandbox has asked so far.
func (c *Channel) createOnHost(id *id) error {
	if err := c.do(id.create); err != nil {
		return err
	}
	id.host = abi.ByteOrder.Uint32(id.create.Out)
	for _, r := range append(id.options[:], id.bound) {
		if r.Command == nil {
			continue
		}
		abi.ByteOrder.PutUint32(r.OfKind(abi.ID), id.host)
		if err := c.do(r); err != nil {
			c.discard(abi.OpDestroyID, id.host)
			return err
		}
	}
	id.lost = false
	return nil
}

func (c *Channel) destroy(id *id) {
	if !id.lost {
		c.discard(abi.OpDestroyID, id.host)
	}
	c.dropHeld(func(e *event) bool { return e.id == id })
	c.forget(id)
}

// errStranger means that an id is on a device that was not granted.
var errStranger = errors.New("device not granted")

// findDevice sets id.device if the host has put id on a granted device.
func (c *Channel) findDevice(id *id) error {
	if id.device != nil {
		return nil
	}
	r := aboutHostObject(abi.OpQuery, id.host, abi.AddrSize)
	abi.ByteOrder.PutUint32(r.Named("option"), abi.QueryAddr)
	// A kernel that is too old to report the index leaves this, which no grant has.
	abi.ByteOrder.PutUint32(r.Out[abi.AddrDeviceIndex:], ^uint32(0))
	if err := c.do(r); err != nil {
		return err
	}
	if r.Out[abi.AddrPort] == 0 && abi.ByteOrder.Uint64(r.Out[abi.AddrGUID:]) == 0 {
		return nil
	}
	index := abi.ByteOrder.Uint32(r.Out[abi.AddrDeviceIndex:])
	device, granted := c.grant().Device(index, binary.BigEndian.Uint64(r.Out[abi.AddrGUID:]))
	if !granted || device.Admission() != account.Admitted {
		return errStranger
	}
	id.device = &grantedDevice{device, index}
	return nil
}

// vet takes id off a device that was not granted, and then fails as Linux does
// for an address without a device. Address resolution picks a device in the
// background, so vetting must come after whatever could reveal one.
func (c *Channel) vet(op abi.Op, id *id) error {
	err := c.findDevice(id)
	if !errors.Is(err, errStranger) {
		return err
	}
	c.evict(id)
	return c.refuseStranger(op)
}

func (c *Channel) refuseStranger(op abi.Op) error {
	return c.refuse(op, unix.ENODEV, "the address leads to a device that the container was not given")
}

// requireDevice fails unless id is on a granted device. It does not leave an id
// without a device for the host to refuse, as one may arrive in between.
func (c *Channel) requireDevice(op abi.Op, id *id) error {
	if err := c.vet(op, id); err != nil {
		return err
	}
	if id.device == nil {
		return unix.EINVAL
	}
	return nil
}

// evict replaces id's host id, since nothing else takes an id off its device.
// The host drops the old one's events, so a resolution gets its answer here.
func (c *Channel) evict(id *id) {
	c.discard(abi.OpDestroyID, id.host)
	id.lost = true
	_ = c.createOnHost(id) // on failure the id stays lost, and answers ENXIO
	id.listening = false
	if id.resolving > 0 && id.uid != 0 {
		e := &event{id: id}
		e.setAddrError()
		c.claim(e)
		c.held = append(c.held, e)
	}
	c.give(account.CMEvents, id.owed)
	c.give(account.CMBacklog, id.backlog)
	id.resolving, id.owed, id.backlog = 0, 0, 0
}
