package verbs

import (
	"cmp"
	"math"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/paging"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// transaction is all that a request has taken. Whatever is not handed to an
// object, unwind gives back, so no failure needs a clean-up path of its own.
type transaction struct {
	// subject is the object that the request creates, changes or destroys.
	subject *object
	// locked says that the request has locked subject, until unwind.
	locked bool
	// creating says that the host has yet to create subject, and created that it did.
	creating, created bool
	// badHandle says that the host is certain to refuse the subject's handle.
	badHandle bool

	// hasRoom says that room is set aside for a pin, which other requests may await.
	hasRoom bool
	// holdings go to subject on success.
	holdings []holding
	// undo runs unless the host succeeds, and after runs in any case.
	undo, after []func()
	// rings is what ReserveQueues has set aside.
	rings *pin.Charge
	// paged is the on-demand region that the request registers.
	paged *paging.Region
	// removeFD takes back a new fd.
	removeFD func()

	// staged keeps alive the buffers that only the host's request points to.
	staged    [][]byte
	copies    []pendingCopy
	notDMABuf bool
	scratch   any
}

type pendingCopy struct {
	addr uint64
	data []byte
}

// begin returns the request's transaction, which it starts if need be.
func (r *request) begin() *transaction {
	if r.transaction == nil {
		r.spare = transaction{after: r.spare.after[:0]}
		r.transaction = &r.spare
	}
	return r.transaction
}

func (r *request) hold(h holding)        { r.begin().holdings = append(r.begin().holdings, h) }
func (r *request) onFailure(undo func()) { r.begin().undo = append(r.begin().undo, undo) }
func (r *request) afterwards(do func())  { r.begin().after = append(r.begin().after, do) }

// reserve takes the quotas of what the request will create, and locks the
// object that it will change.
//
// +checklocksignore
func (r *request) reserve() error {
	c := r.file.container
	for _, at := range r.verb.Guarded {
		switch at.Field.Kind {
		case abi.NewFD:
			if err := c.Take(account.EventFDs, 1); err != nil {
				return err
			}
			r.onFailure(func() { c.Give(account.EventFDs, 1) })
		case abi.NewHandle:
			if err := r.file.device.TakeObject(at.Field.Object.String()); err != nil {
				return err
			}
			tx := r.begin()
			tx.subject, tx.creating, tx.locked = &object{typ: at.Field.Object, life: lives[at.Field.Object]}, true, true
			tx.subject.mu.Lock()
		case abi.ChangedHandle, abi.DestroyedHandle:
			if err := r.lockSubject(at); err != nil {
				return err
			}
		}
	}
	return nil
}

// +checklocksignore
func (r *request) lockSubject(at abi.Location) error {
	tx, handle := r.begin(), r.sent(at)
	for !tx.locked {
		if tx.subject = r.file.lookup(handle); tx.subject == nil {
			break
		}
		if !tx.subject.mu.TryLock() {
			r.stepOut()
			tx.subject.mu.Lock()
		}
		tx.locked = true
		if err := r.stepIn(); err != nil {
			return err
		}
		if tx.subject.dead {
			r.unlockSubject()
		}
	}
	tx.badHandle = tx.subject == nil || tx.subject.typ != at.Field.Object && !at.Field.AnyObject
	if tx.subject == nil && handle <= math.MaxUint32 {
		// The host may have such an object, from a create that is still under way.
		r.set(at, noHandle)
	}
	return nil
}

// +checklocksignore
func (r *request) unlockSubject() {
	if r.locked {
		r.locked = false
		r.subject.mu.Unlock()
	}
}

// leaveSubject follows the host call. It ends an endpoint that Stop may have missed, or that
// the call may have revived. Only a new object stays locked, since it may be rolled back.
func (r *request) leaveSubject() {
	if r.transaction == nil || !r.locked || r.creating || !r.inside {
		return
	}
	if o := r.subject; r.file.phase.Load() != live && o.life.Rank == driver.Endpoints && !o.dead && !r.file.stop(o) {
		r.file.tearDownLocked(o)
	}
	if !r.created {
		r.unlockSubject()
	}
}

// commitSubject gives the subject its holdings, and enters or ends its record.
func (r *request) commitSubject() {
	o := r.subject
	if o == nil {
		return
	}
	for _, h := range r.holdings {
		if h.region != nil {
			h.region.Settle()
		}
	}
	o.holdings, r.holdings = append(o.holdings, r.holdings...), nil
	switch at := r.verb.Locate(abi.ParamSubject); at.Field.Kind {
	case abi.NewHandle:
		o.handle, r.creating, r.created = uint32(r.answered(at)), false, true
		o.size, o.qp.Type = max(r.Param(abi.ParamLength), r.Param(abi.ParamEntries)), cmp.Or(o.qp.Type, uint8(r.Param(abi.ParamType)))
		r.file.insert(o)
	case abi.DestroyedHandle:
		r.file.forget(o)
	}
}

func (r *request) unwind() {
	r.stepOut()
	if r.transaction == nil {
		return
	}
	for _, undo := range r.undo {
		undo()
	}
	for _, do := range r.after {
		do()
	}
	dropAll(r.holdings)
	if r.creating {
		r.file.device.GiveObject(r.subject.typ.String())
	}
	r.unlockSubject()
	r.transaction = nil
}
