package rdmaproxy

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// refusalOf returns the answer to a verb that never reaches the host.
func refusalOf(verb *abi.Verb) error {
	refusal := &driver.Refusal{Errno: cmp.Or(verb.RefusalErrno, unix.EOPNOTSUPP), Reason: verb.Refusal}
	if verb.Probe {
		return (*driver.Declined)(refusal)
	}
	return refusal
}

// authorise repeats Linux's checks on the caller, since the host sees only the
// Sentry, and refuses what the proxy never allows.
func (r *request) authorise() error {
	if r.needsNetRaw() && !r.task.Capable(unix.CAP_NET_RAW) {
		return unix.EPERM
	}
	switch r.verb.Op {
	case abi.OpPostSend:
		if r.Param(abi.ParamEntries) != 0 {
			return driver.Unsupported("work requests must be posted through the queue's ring")
		}
		if r.Param(abi.ParamEntrySize) < abi.SendRequestSize {
			return unix.EINVAL
		}
	case abi.OpRegMR, abi.OpRegDMMR:
		return checkAccess(r.Param(abi.ParamAccess))
	case abi.OpReregMR:
		if r.Param(abi.ParamFlags)&abi.ReregAccess != 0 {
			return checkAccess(r.Param(abi.ParamAccess))
		}
	}
	return nil
}

func (r *request) needsNetRaw() bool {
	switch r.verb.Op {
	case abi.OpCreateQP:
		return r.Param(abi.ParamType) == abi.QPTypeRawPacket ||
			r.Param(abi.ParamFlags)&abi.QPCreateSourceQPN != 0 || r.Has(abi.ParamSourceQPN)
	case abi.OpModifyQP:
		return r.Param(abi.ParamAttrMask)&abi.QPAttrQKey != 0 && r.Param(abi.ParamQKey)&abi.QKeyControlled != 0
	case abi.OpCreateFlow:
		return true
	}
	return false
}

func checkAccess(access uint64) error {
	remoteWrites := access&(abi.AccessRemoteWrite|abi.AccessRemoteAtomic) != 0
	if access&^abi.AccessKnown != 0 || (remoteWrites && access&abi.AccessLocalWrite == 0) {
		return unix.EINVAL
	}
	if access&abi.AccessOnDemand != 0 {
		return driver.Unsupported("on-demand paging would give the device the Sentry's address space")
	}
	return nil
}
