package verbs

import (
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

var createQP = rule{
	check: func(r *request) error {
		typ := r.Param(abi.ParamType)
		if typ == abi.QPTypeRawPacket || r.Param(abi.ParamFlags)&abi.QPCreateSourceQPN != 0 || r.Has(abi.ParamSourceQPN) {
			return r.RequireRawAccess()
		}
		if (typ == abi.QPTypeUD || typ == abi.QPTypeDriver) && r.file.traits.AddressesInRing {
			return r.reach().CheckDatagrams()
		}
		return nil
	},
	commit: func(r *request) error {
		r.NoteQP(uint32(r.answered(r.verb.Locate(abi.ParamQPN))))
		return nil
	},
}

var modifyQP = rule{
	check: func(r *request) error {
		if r.modifies(abi.QPAttrQKey) && r.Param(abi.ParamQKey)&abi.QKeyControlled != 0 {
			return r.requireNetRaw()
		}
		return nil
	},
	// These checks need the queue pair's record.
	prepare: func(r *request) error {
		for _, path := range r.newPaths() {
			check := r.Reach().CheckPath
			if r.subject.qp.Type == abi.QPTypeDriver && path.GID.IsUnspecified() {
				// A DC queue pair names no peer here.
				check = r.Reach().CheckSender
			}
			if err := check(path); err != nil {
				return err
			}
		}
		if qp := r.modifiedQP(); r.modifies(abi.QPAttrPort | abi.QPAttrPKeyIndex) {
			if err := r.Reach().CheckPKeyIndex(qp.Port, qp.PKeyIndex); err != nil {
				return err
			}
		}
		if r.modifies(abi.QPAttrAltPath) {
			return r.Reach().CheckPKeyIndex(uint8(r.Param(abi.ParamAltPort)), uint16(r.Param(abi.ParamAltPKeyIndex)))
		}
		return nil
	},
	commit: func(r *request) error {
		o, state := r.subject, r.Param(abi.ParamState)
		o.qp = r.modifiedQP()
		if r.modifies(abi.QPAttrPath) || r.modifies(abi.QPAttrState) && (state == abi.QPStateReset || state == abi.QPStateError) {
			o.dropSlot(driver.PeerSlot)
		}
		for _, path := range r.newPaths() {
			if err := r.Reach().CheckSourceIndex(path); err != nil {
				r.file.stop(o)
				return err
			}
		}
		if r.modifies(abi.QPAttrPath) {
			r.NotePeer(r.path(abi.ParamPath))
		}
		return nil
	},
}

var createAH = rule{
	check: func(r *request) error { return r.Reach().CheckPath(r.path(abi.ParamPath)) },
	commit: func(r *request) error {
		r.NotePeer(r.path(abi.ParamPath))
		return r.Reach().CheckSourceIndex(r.path(abi.ParamPath))
	},
}

var postSend = rule{
	check: func(r *request) error {
		if r.Param(abi.ParamEntries) != 0 {
			return refusal.Unsupported("work requests must be posted through the queue's ring")
		}
		if r.Param(abi.ParamEntrySize) < abi.SendRequestSize {
			return unix.EINVAL
		}
		return nil
	},
	stage: func(r *request) {
		// The host allocates this much even with nothing to post, and a doorbell must not sleep.
		r.set(r.verb.Locate(abi.ParamEntrySize), abi.SendRequestSize)
	},
	call:        (*request).ringDoorbell,
	unthrottled: true,
}

var createFlow = rule{check: (*request).RequireRawAccess}

func (r *request) modifies(attrs uint64) bool { return r.Param(abi.ParamAttrMask)&attrs != 0 }

func (r *request) newPaths() (paths []abi.Path) {
	if r.modifies(abi.QPAttrPath) {
		paths = append(paths, r.path(abi.ParamPath))
	}
	if r.modifies(abi.QPAttrAltPath) {
		paths = append(paths, r.path(abi.ParamAltPath))
	}
	return paths
}

// modifiedQP returns the subject's state once the host has agreed.
func (r *request) modifiedQP() driver.QP {
	qp := r.subject.qp
	if r.modifies(abi.QPAttrState) {
		qp.State = uint8(r.Param(abi.ParamState))
		qp.HasSent = qp.HasSent || qp.State == abi.QPStateRTS
	}
	if r.modifies(abi.QPAttrPort) {
		qp.Port = uint8(r.Param(abi.ParamPort))
	}
	if r.modifies(abi.QPAttrPKeyIndex) {
		qp.PKeyIndex = uint16(r.Param(abi.ParamPKeyIndex))
	}
	return qp
}

// RequireRawAccess implements driver.Call.
func (r *request) RequireRawAccess() error {
	if r.reach().IsSealed() {
		return refusal.New(refusal.Strict, "raw packets and flows could get round the rules")
	}
	return r.requireNetRaw()
}

func (r *request) requireNetRaw() error {
	if !r.task.Capable(unix.CAP_NET_RAW) {
		return unix.EPERM
	}
	return nil
}

func (r *request) path(p abi.Param) abi.Path { return abi.ParsePath(r.verb.Op, r.sentBytes(p)) }

// NoteQP implements driver.Call.
func (r *request) NoteQP(qpn uint32) {
	d := r.file.device
	r.subject.qp.Number = qpn
	d.CountQP(qpn, 1)
	r.hold(holding{slot: driver.NumberSlot, release: func() { d.CountQP(qpn, -1) }})
}

// NotePeer implements driver.Call.
func (r *request) NotePeer(path abi.Path) {
	d, to := r.file.device, reach.PeerOf(path)
	d.CountPeer(to, 1)
	r.hold(holding{slot: driver.PeerSlot, release: func() { d.CountPeer(to, -1) }})
}
