package verbs

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

var rules = [abi.NumOps]rule{
	abi.OpGetContext:      getContext,
	abi.OpDriver:          driverMethod,
	abi.OpRegMR:           regMR,
	abi.OpReregMR:         reregMR,
	abi.OpRegDMABufMR:     regDMABufMR,
	abi.OpAdviseMR:        adviseMR,
	abi.OpAllocDM:         allocDM,
	abi.OpRegDMMR:         regDMMR,
	abi.OpDestroy:         destroyAfterWindows,
	abi.OpAllocMW:         allocMW,
	abi.OpPollCQ:          pollCQ,
	abi.OpNotifyCQ:        notifyCQ,
	abi.OpCreateQP:        createQP,
	abi.OpModifyQP:        modifyQP,
	abi.OpCreateAH:        createAH,
	abi.OpPostRecv:        {unthrottled: true},
	abi.OpPostSend:        postSend,
	abi.OpAttachMulticast: attachMulticast,
	abi.OpDetachMulticast: detachMulticast,
	abi.OpCreateFlow:      createFlow,
}

// Ioctl serves RDMA_VERBS_IOCTL, whose header is at addr.
func (f *File) Ioctl(t Task, addr uint64) error {
	r := newRequest(f, t)
	return r.finish(r.decodeIoctl(addr))
}

// Write serves a write(2) of count bytes at addr, whole or not at all.
func (f *File) Write(t Task, addr, count uint64) error {
	r := newRequest(f, t)
	return r.finish(r.decodeWrite(addr, count))
}

// serve is the path of every request of the sandbox's.
func (r *request) serve(rule *rule) error {
	if err := r.throttle(rule); err != nil {
		return err
	}
	if r.file.phase.Load() == live {
		if err := r.serveOnDevice(rule); err == nil || !errors.Is(err, errStopped) {
			return err
		}
	}
	return r.serveWithoutDevice()
}

func (r *request) serveOnDevice(rule *rule) error {
	defer r.unwind()
	if err := r.validate(); err != nil {
		return err
	}
	if err := r.apply(rule.check); err != nil {
		return err
	}
	r.stage()
	if rule.stage != nil {
		rule.stage(r)
	}
	if err := r.stepIn(); err != nil {
		return err
	}
	if err := r.reserve(); err != nil {
		return err
	}
	if err := r.prepare(rule); err != nil {
		return err
	}
	err := r.execute(rule)
	if err != nil && errors.Is(err, errStopped) {
		return err
	}
	r.leaveSubject()
	r.stepOut()
	if fault := r.copyOut(err == nil); fault != nil {
		err = fault
	}
	if err != nil {
		r.rollBack()
	}
	return err
}

func (r *request) throttle(rule *rule) error {
	if rule.unthrottled || r.reach().VerbRate == 0 || r.destroys() {
		return nil
	}
	return r.file.container.Throttle(r.task)
}

// prepare fills in the addresses and fds that stage left void.
func (r *request) prepare(rule *rule) error {
	if r.transaction != nil && r.badHandle {
		return nil
	}
	if err := r.translateFDs(); err != nil {
		return err
	}
	if err := r.apply(rule.prepare); err != nil {
		return err
	}
	return r.file.driver.Prepare(r)
}

// execute calls the host, and records what it has done.
func (r *request) execute(rule *rule) error {
	call := rule.call
	if call == nil {
		call = (*request).callHost
	}
	if err := call(r); err != nil {
		return err
	}
	r.file.driver.Finish(r)
	if r.transaction == nil {
		return nil
	}
	r.undo = nil
	err := r.apply(rule.commit)
	r.commitSubject()
	if err != nil {
		return err
	}
	return r.installNewFD()
}

// rollBack takes back what the host created, if the sandbox cannot be told of it.
// An object that the host will not destroy stays on record.
func (r *request) rollBack() {
	if r.transaction == nil {
		return
	}
	if r.removeFD != nil {
		r.removeFD()
	}
	if r.created && r.stepIn() == nil && !r.subject.dead {
		_ = r.file.destroy(r.subject)
	}
}

// destroy puts a locked record's object through the steps of the sandbox's own
// destroy, since a driver's rules may know of a use that the host would overlook.
func (f *File) destroy(o *object) error {
	f.detachAll(o)
	verb := f.table.Destructor(o.typ)
	if verb == nil {
		return unix.EOPNOTSUPP
	}
	r := f.internalRequest(verb)
	defer r.free()
	defer r.unwind()
	r.put(abi.ParamSubject, uint64(o.handle))
	r.stage()
	r.begin().subject = o
	if err := r.prepare(&rules[verb.Op]); err != nil {
		return err
	}
	err := r.execute(&rules[verb.Op])
	if i := r.eventsAttr(); i >= 0 {
		copy(o.events[:], r.args[i].host)
	}
	return err
}

// finish serves a request that has been decoded, or failed to be. It counts the
// request and frees it.
func (r *request) finish(err error) error {
	p := r.file.proxy
	op := abi.OpUnknown
	if r.verb != nil {
		op = r.verb.Op
	}
	rule := &rules[op]
	var start time.Time
	if p.config.Trace != nil || rule.timed {
		start = time.Now()
	}
	if err == nil {
		err = r.serve(rule)
	}
	result := ResultOK
	if err != nil {
		result, err = r.classify(err)
	} else if rule.timed && p.config.Registered != nil {
		p.config.Registered(time.Since(start))
	}
	p.counts[op][result].Add(1)
	if p.config.Trace != nil {
		p.config.Trace(r.describe(err, time.Since(start)))
	}
	r.free()
	return err
}

func (r *request) classify(err error) (Result, error) {
	if _, ok := err.(unix.Errno); ok { //nolint:errorlint // Only a bare errno is Linux's own answer.
		return ResultError, err
	}
	if refused := refusal.From(err); refused != nil && !refused.Probe {
		return ResultRefused, r.file.container.Report(r.name(), err)
	}
	return ResultError, r.file.container.Report(r.name(), err)
}
