package cm

import (
	"errors"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/ucma/abi"
)

// Revoke does to the ids on some devices what their removal does on Linux. Each gets
// DEVICE_REMOVAL, and can then only be destroyed.
func (c *Channel) Revoke(taken func(*account.Device) bool) {
	<-c.turn
	defer c.unlock()
	c.removeIDs(func(id *id) bool {
		// A device that the container is being kept out of is a stranger already.
		isStranger := errors.Is(c.findDevice(id), errStranger)
		return isStranger || id.device != nil && taken(id.device.Device.Device)
	})
}

// Detach revokes every id, and closes the host's file, as a checkpoint needs.
func (c *Channel) Detach() {
	<-c.turn
	defer c.unlock()
	c.removeIDs(func(*id) bool { return true })
	c.host.Close()
	c.host = noHost{}
}

// Attach gives a detached or restored channel a host file, which it then owns.
func (c *Channel) Attach(host Host, grant Grant) {
	<-c.turn
	defer c.unlock()
	c.host = host
	c.granted.Store(&grant)
}

func (c *Channel) removeIDs(match func(*id) bool) {
	c.dropHeld(func(e *event) bool { return e.child != nil && match(e.child) })
	for _, number := range slices.Sorted(maps.Keys(c.ids)) {
		// A listener takes its unannounced ids along.
		id := c.ids[number]
		if id == nil || id.lost || !match(id) {
			continue
		}
		c.discard(abi.OpDestroyID, id.host)
		id.lost = true
		c.dropHeld(func(e *event) bool { return e.id == id })
		for g := range id.groups {
			c.forgetGroup(g)
		}
		c.holdRemoval(id)
	}
}

func (c *Channel) holdRemoval(id *id) {
	if id.uid == 0 {
		return
	}
	e := &event{id: id}
	e.label(id.uid, id.number)
	abi.ByteOrder.PutUint32(e.data[abi.EventType:], abi.EventDeviceRemoval)
	c.held = append(c.held, e)
}

// noHost stands in for the file of a detached channel.
type noHost struct{}

func (noHost) Close() {}

func (noHost) Do(r HostRequest) error {
	if r.Op == abi.OpGetEvent {
		return unix.EAGAIN
	}
	return unix.ENXIO
}

// Tombstones is all that a detached channel holds. It maps each id's number to the
// events that were reported for it, and to its cookie if its removal is unread.
type Tombstones map[uint32][2]uint64

// Tombstones returns those of a detached channel.
func (c *Channel) Tombstones() Tombstones {
	<-c.turn
	defer c.unlock()
	tombstones := make(Tombstones)
	for number, id := range c.ids {
		tombstones[number] = [2]uint64{uint64(id.reported)}
	}
	for _, e := range c.held {
		tombstones[e.id.number] = [2]uint64{uint64(e.id.reported), e.id.uid}
	}
	return tombstones
}

// Restore returns a detached channel. It does not call notify.
func (p *Proxy) Restore(tombstones Tombstones, notify func()) *Channel {
	c := p.newChannel(nobody{p.sandbox.Nobody()}, notify)
	p.sandbox.Add(account.CMChannels, 1)
	p.sandbox.Add(account.CMIDs, uint64(len(tombstones)))
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, number := range slices.Sorted(maps.Keys(tombstones)) {
		id := &id{source: source{number: number, reported: uint32(tombstones[number][0]), uid: tombstones[number][1]}, lost: true}
		c.ids[number], p.numbers[number] = id, struct{}{}
		c.holdRemoval(id)
	}
	c.anyHeld.Store(len(c.held) > 0)
	return c
}
