package rdmaproxy

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// This file is a request's face towards a driver's rules.
var _ driver.Subscriber = (*request)(nil)

func (r *request) Verb() *abi.Verb { return r.verb }

func (r *request) Has(p abi.Param) bool { return r.holds(r.verb.Locate(p)) }

func (r *request) Param(p abi.Param) uint64 {
	if at := r.verb.Locate(p); at.Field != nil {
		return r.sent(at)
	}
	return 0
}

func (r *request) Capable(capability int) bool {
	// Raw packets and flows could get round the rules.
	return r.task.Capable(capability) && (capability != unix.CAP_NET_RAW || !r.reach().Strict)
}

func (r *request) Input(attr uint16) []byte {
	if i := r.verb.Index(attr); i >= 0 {
		return r.args[i].input
	}
	return nil
}

func (r *request) Host(attr uint16) []byte {
	if i := r.verb.Index(attr); i >= 0 {
		return r.args[i].host
	}
	return nil
}

func (r *request) Pin(b driver.Buffer) (uint64, error) {
	if r.State() == nil {
		return 0, driver.Unsupported("no object would own the pinned buffer")
	}
	want := pin.Request{Start: b.Addr, Length: b.Length, Writable: b.Writable, Purpose: pin.ForQueue}
	if b.Shared {
		return r.pinShared(b.Slot, want)
	}
	region, err := r.pin(want)
	if errors.Is(err, unix.EFAULT) && b.Spare > 0 {
		want.Length -= b.Spare
		region, err = r.pin(want)
	}
	if err != nil {
		return 0, r.explainFault(want, err)
	}
	r.hold(holding{slot: b.Slot, region: region})
	mirror, err := region.GuardedMirror()
	if err != nil {
		return 0, r.explainFault(want, err)
	}
	r.afterwards(mirror.Close)
	return mirror.Addr(), nil
}

func (r *request) pinShared(slot driver.Slot, want pin.Request) (uint64, error) {
	f, key := r.file, sharedKey{r.task.AddressSpace(), want}
	p := f.joinShared(key)
	if p == nil {
		region, err := r.pin(want)
		if err != nil {
			return 0, r.explainFault(want, err)
		}
		mirror, err := region.GuardedMirror()
		if err != nil {
			region.Release()
			return 0, r.explainFault(want, err)
		}
		// Another request may keep the pin, even if this one fails.
		r.afterwards(region.Settle)
		p = &sharedPin{file: f, key: key, region: region, mirror: mirror, users: 1}
		f.offerShared(p)
	}
	r.hold(holding{slot: slot, shared: p})
	return p.mirror.Addr(), nil
}

func (r *request) Hold(slot driver.Slot, release func()) {
	r.hold(holding{slot: slot, release: release})
}

func (r *request) CopyIn(addr uint64, length int) (uint64, error) {
	if length < 0 || length > abi.MaxLength {
		return 0, unix.EINVAL
	}
	data := r.stageBuffer(length)
	return addressOf(data), r.task.CopyIn(addr, data)
}

func (r *request) CopyOut(addr uint64, length int) (uint64, []byte) {
	data := r.stageBuffer(length)
	if addr != 0 {
		r.copies = append(r.copies, pendingCopy{addr, data})
	}
	return addressOf(data), data
}

func (r *request) stageBuffer(length int) []byte {
	data := r.alloc(length + driverSlack)[:length]
	r.begin().staged = append(r.begin().staged, data)
	return data
}

func (r *request) ReserveQueues(bytes uint64) error {
	c := r.file.container
	if err := c.take(queueMemory, bytes, max(c.sandbox.config.Caps.QueueMemory, c.sandbox.ledger.Usage().Limit)); err != nil {
		return err
	}
	r.afterwards(func() { c.give(queueMemory, bytes) })
	return nil
}

func (r *request) Queue(slot driver.Slot, offset, bytes uint64) {
	if bytes > 0 {
		r.hold(holding{slot: slot, release: r.file.addQueue(offset, bytes).release})
	}
}

func (r *request) Release(slot driver.Slot) { r.subject.dropSlot(slot) }

func (r *request) State() *any {
	if r.transaction == nil || r.subject == nil {
		return nil
	}
	return &r.subject.note
}

func (r *request) Scratch() *any { return &r.begin().scratch }

// Subscribe implements driver.Subscriber. The request has borrowed the file, so
// that stays open meanwhile.
func (r *request) Subscribe(attr uint16, records uint64) error {
	s := r.file.container.sandbox
	limit := s.maxObjects()
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.eventFiles[abi.U64("").Get(r.Host(attr))]
	if e == nil {
		// The host refuses the fd.
		return nil
	}
	if err := e.container.takeLocked(objects, records, limit); err != nil {
		return err
	}
	e.subscriptions += records
	r.onFailure(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		e.subscriptions -= records
		e.container.addLocked(objects, -records)
	})
	return nil
}
