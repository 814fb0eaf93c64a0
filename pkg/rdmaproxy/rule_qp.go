package rdmaproxy

import (
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

var createQP = rule{
	check: func(r *request) error {
		isRaw := r.Param(abi.ParamType) == abi.QPTypeRawPacket
		if isRaw || r.Param(abi.ParamFlags)&abi.QPCreateSourceQPN != 0 || r.Has(abi.ParamSourceQPN) {
			return r.requireNetRaw()
		}
		return nil
	},
	commit: func(r *request) error {
		r.file.noteQP(r.subject, uint32(r.answered(r.verb.Locate(abi.ParamQPN))))
		return nil
	},
}

var modifyQP = rule{
	check: func(r *request) error {
		if r.Param(abi.ParamAttrMask)&abi.QPAttrQKey != 0 && r.Param(abi.ParamQKey)&abi.QKeyControlled != 0 {
			return r.requireNetRaw()
		}
		return nil
	},
}

var postSend = rule{
	check: func(r *request) error {
		if r.Param(abi.ParamEntries) != 0 {
			return driver.Unsupported("work requests must be posted through the queue's ring")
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
	call: (*request).ringDoorbell,
}

var createFlow = rule{check: (*request).requireNetRaw}

func (r *request) requireNetRaw() error {
	if !r.task.Capable(unix.CAP_NET_RAW) {
		return unix.EPERM
	}
	return nil
}
