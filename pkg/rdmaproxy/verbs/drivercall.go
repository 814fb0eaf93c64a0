package verbs

import (
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// This file is a request's face towards a driver's rules.
var _ driver.Call = (*request)(nil)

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
	return r.task.Capable(capability) && (capability != unix.CAP_NET_RAW || !r.reach().IsSealed())
}

func (r *request) Reach() reach.Checker { return r.file.device.Checker() }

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

func (r *request) Hold(slot driver.Slot, release func()) {
	r.hold(holding{slot: slot, release: release})
}

func (r *request) CopyIn(addr uint64, length int) (uint64, error) {
	if length < 0 || length > abi.MaxLength {
		return 0, unix.EINVAL
	}
	data := r.stageBuffer(length)
	return addressOf(data), r.outside(func() error { return r.task.CopyIn(addr, data) })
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

func (r *request) Release(slot driver.Slot) { r.subject.dropSlot(slot) }

func (r *request) SetLife(life driver.Life) { r.subject.life = life }

func (r *request) QP() *driver.QP { return &r.subject.qp }

func (r *request) Count(objects uint64) error {
	c := r.file.container
	err := c.Take(account.Objects, objects)
	if err == nil {
		r.hold(holding{slot: driver.NumberSlot, release: func() { c.Give(account.Objects, objects) }})
	}
	return err
}

func (r *request) State() *any {
	if r.transaction == nil || r.subject == nil {
		return nil
	}
	return &r.subject.note
}

func (r *request) Scratch() *any { return &r.begin().scratch }
