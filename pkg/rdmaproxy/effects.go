package rdmaproxy

import (
	"math"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// effects is all that a request has taken. Whatever commit does not hand to an
// object, unwind gives back, so no failure needs a clean-up path of its own.
type effects struct {
	// subject is the object that the request creates, changes or destroys. It is
	// locked until unwind.
	subject *object
	// unborn says that the host has yet to create subject, and born that it did.
	unborn, born bool
	// doomed says that the host is certain to refuse the subject's handle.
	doomed bool

	// hasRoom says that room is set aside for a pin, which other requests may await.
	hasRoom bool
	// holdings go to subject on success.
	holdings []holding
	// undo runs unless the host succeeds, and after runs in any case.
	undo, after []func()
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

func (r *request) ensureEffects() *effects {
	if r.effects == nil {
		r.effects = new(effects)
	}
	return r.effects
}

func (r *request) onFailure(undo func()) {
	r.ensureEffects().undo = append(r.ensureEffects().undo, undo)
}

func (r *request) afterwards(do func()) {
	r.ensureEffects().after = append(r.ensureEffects().after, do)
}

// reserve takes the quotas of what the request will create, and locks the
// object that it will change.
func (r *request) reserve() error {
	f := r.file
	c, caps := f.container, &f.container.sandbox.config.Caps
	if r.verb.Op == abi.OpGetContext {
		if err := f.takeHandle(); err != nil {
			return err
		}
		r.onFailure(f.giveHandle)
	}
	for _, at := range r.verb.Guarded {
		switch at.Field.Kind {
		case abi.NewFD:
			if err := c.take(eventFDs, 1, caps.EventFDs); err != nil {
				return err
			}
			r.onFailure(func() { c.give(eventFDs, 1) })
		case abi.NewHandle:
			if err := f.takeObject(at.Field.Object); err != nil {
				return err
			}
			e := r.ensureEffects()
			e.subject, e.unborn = &object{typ: at.Field.Object}, true
			e.subject.mu.Lock()
			if at.Field.Object == abi.ObjectMW {
				r.hold(holding{release: f.addWindow()})
			}
		case abi.ChangedHandle, abi.DestroyedHandle:
			r.lockSubject(at)
		}
	}
	if r.verb.Op == abi.OpAttachMulticast {
		if err := c.take(objects, 1, c.sandbox.maxObjects()); err != nil {
			return err
		}
		r.afterwards(func() { c.give(objects, 1) })
	}
	return nil
}

func (r *request) lockSubject(at abi.Location) {
	e, handle := r.ensureEffects(), r.sent(at)
	e.subject = r.file.lock(handle)
	e.doomed = e.subject == nil || e.subject.typ != at.Field.Object
	if e.subject == nil && handle <= math.MaxUint32 {
		// The host may have such an object, from a create that is still under way.
		r.set(at, noHandle)
	}
}

// commit records what the host has done.
func (r *request) commit() error {
	r.file.rules.Finish(r)
	if r.effects == nil {
		return nil
	}
	r.undo = nil
	if r.verb.Op == abi.OpGetContext {
		r.file.hasContext.Store(true)
	}
	if r.subject != nil {
		r.commitSubject()
	}
	for _, at := range r.verb.Guarded {
		if at.Field.Kind == abi.NewFD {
			return r.installFD(at)
		}
	}
	return nil
}

func (r *request) commitSubject() {
	f, o := r.file, r.subject
	at := r.verb.Locate(abi.ParamSubject)
	switch r.verb.Op {
	case abi.OpRegMR, abi.OpReregMR:
		r.commitRegion()
	case abi.OpCreateQP:
		f.noteQP(o, uint32(r.answered(r.verb.Locate(abi.ParamQPN))))
	case abi.OpAttachMulticast, abi.OpDetachMulticast:
		r.commitMulticast()
	}
	for _, h := range r.holdings {
		if h.region != nil {
			h.region.Settle()
		}
	}
	o.holdings, r.holdings = append(o.holdings, r.holdings...), nil
	switch at.Field.Kind {
	case abi.NewHandle:
		o.handle, r.unborn, r.born = uint32(r.answered(at)), false, true
		f.insert(o)
	case abi.DestroyedHandle:
		f.forget(o)
	}
}

// commitMulticast remembers attachments, since they keep a queue pair from being
// destroyed.
func (r *request) commitMulticast() {
	o, g := r.subject, group(r.args[abi.IndexCoreIn].input)
	before := len(o.groups)
	if r.verb.Op == abi.OpDetachMulticast {
		delete(o.groups, g)
	} else {
		if o.groups == nil {
			o.groups = make(map[group]struct{})
		}
		o.groups[g] = struct{}{}
	}
	r.file.container.add(objects, uint64(len(o.groups)-before))
}

// rollBack takes back what the host created, if the sandbox cannot be told of it.
// An object that the host will not destroy stays on record.
func (r *request) rollBack() {
	if r.effects == nil {
		return
	}
	if r.removeFD != nil {
		r.removeFD()
	}
	if r.born && r.file.destroyOnHost(r.subject) == nil {
		r.file.forget(r.subject)
	}
}

func (r *request) unwind() {
	if r.effects == nil {
		return
	}
	for _, undo := range r.undo {
		undo()
	}
	for _, do := range r.after {
		do()
	}
	dropAll(r.holdings)
	if r.unborn {
		r.file.giveObject(r.subject)
	}
	if r.subject != nil {
		r.subject.mu.Unlock()
	}
}
