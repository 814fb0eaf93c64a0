package mlx5

import (
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/mlx5/firmware"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

const (
	methodCommand, methodQueryEQN, methodSubscribe = ns, ns + 2, ns + 3
	methodModify                                   = ns + 2

	attrUmemAddr, attrUmemID      = ns + 1, ns + 4
	attrEQN                       = ns + 1
	attrEventFile, attrEventTypes = ns, ns + 2
	eventTypeSize                 = 2

	needsDEVX = "the runtime has --rdmaproxy-devx=off; plain verbs work without it"

	umemAccess    = abi.AccessLocalWrite | abi.AccessRemoteWrite | abi.AccessRemoteRead | abi.AccessRelaxedOrdering
	omitEventData = 1 << 0
)

// devxMethods carry firmware commands. A command names memory only by a umem's id: the
// firmware takes no address from a context of this kind.
func devxMethods(filtered bool) []abi.Verb {
	command := func(id uint16) abi.Attr {
		a := abi.InBytes(id, "CMD_IN", firmware.HeaderSize, abi.MaxLength)
		a.Withheld = filtered
		return a
	}
	answer := func(id uint16) abi.Attr { return abi.OutBytes(id, "CMD_OUT", firmware.HeaderSize, abi.MaxLength) }
	// These methods take the handle of a core object too.
	subject, changed := used(ns, "HANDLE", objectDEVXObject), abi.HandleRef(ns, "HANDLE", abi.ChangedHandle, objectDEVXObject)
	changed.Fields[0].AnyObject = true
	events, newEvents := u64.UsesFD(abi.FDEvents), abi.Ref(ns, "HANDLE", u64.Is(abi.NewFD))

	// A host that skipped this fd would take the offset for an address.
	dmabuf := abi.Ref(ns+6, "DMABUF_FD", u64.UsesFD(abi.FDDMABuf).As(abi.ParamBufferFD)).Optional()
	dmabuf.Vital = true

	return []abi.Verb{
		method(objectDEVX, methodCommand, "DEVX_OTHER", "DEVX_OTHER_", command(ns), answer(ns+1)),
		method(objectDEVX, ns+1, "DEVX_QUERY_UAR", "DEVX_QUERY_UAR_", abi.In(ns, "USER_IDX", u32), abi.Out(ns+1, "DEV_IDX", u32)),
		method(objectDEVX, methodQueryEQN, "DEVX_QUERY_EQN", "DEVX_QUERY_EQN_", abi.In(ns, "USER_VEC", u32), abi.Out(attrEQN, "DEV_EQN", u32)),
		method(objectDEVX, methodSubscribe, "DEVX_SUBSCRIBE_EVENT", "DEVX_SUBSCRIBE_EVENT_", abi.Ref(attrEventFile, "FD_HANDLE", events),
			used(ns+1, "OBJ_HANDLE", objectDEVXObject).Optional(), abi.InBytes(attrEventTypes, "TYPE_NUM_LIST", eventTypeSize, abi.MaxLength),
			abi.In(ns+3, "FD_NUM", u32.UsesFD(abi.FDEventFD)).Optional(), abi.In(ns+4, "COOKIE", u64).Optional()),

		method(objectDEVXObject, methodAlloc, "DEVX_OBJ_CREATE", "DEVX_OBJ_CREATE_", created(objectDEVXObject), command(ns+1), answer(ns+2)),
		destructor(objectDEVXObject, "DEVX_OBJ_DESTROY"),
		method(objectDEVXObject, methodModify, "DEVX_OBJ_MODIFY", "DEVX_OBJ_MODIFY_", changed, command(ns+1), answer(ns+2)),
		method(objectDEVXObject, ns+3, "DEVX_OBJ_QUERY", "DEVX_OBJ_QUERY_", subject, command(ns+1), answer(ns+2)),
		method(objectDEVXObject, ns+4, "DEVX_OBJ_ASYNC_QUERY", "DEVX_OBJ_QUERY_ASYNC_", subject, command(ns+1),
			abi.Ref(ns+2, "FD", events), abi.In(ns+3, "WR_ID", u64), abi.In(ns+4, "OUT_LEN", u64)),

		method(objectUmem, methodAlloc, "DEVX_UMEM_REG", "DEVX_UMEM_REG_", created(objectUmem),
			abi.In(attrUmemAddr, "ADDR", u64.Is(abi.Address).As(abi.ParamStart)), abi.In(ns+2, "LEN", u64.As(abi.ParamLength)),
			abi.Flags(ns+3, "ACCESS", umemAccess, abi.ParamAccess).Optional(), abi.Out(attrUmemID, "OUT_ID", u32),
			abi.In(ns+5, "PGSZ_BITMAP", u64).Optional(), dmabuf),
		destructor(objectUmem, "DEVX_UMEM_DEREG"),

		method(objectAsyncCommands, methodAlloc, "DEVX_ASYNC_CMD_FD_ALLOC", "DEVX_ASYNC_CMD_FD_ALLOC_", newEvents),
		method(objectAsyncEvents, methodAlloc, "DEVX_ASYNC_EVENT_FD_ALLOC", "DEVX_ASYNC_EVENT_FD_ALLOC_", newEvents,
			abi.Flags(ns+1, "FLAGS", omitEventData, 0)),
	}
}

// withoutDEVX gives a method the answer of a kernel that lacks it. The provider
// sends a command of its own whenever it opens or queries a device.
func withoutDEVX(v abi.Verb) abi.Verb {
	v.Attrs, v.Refusal, v.RefusalErrno = nil, needsDEVX, unix.EPROTONOSUPPORT
	v.Probe = v.Object == objectDEVX && v.Method == methodCommand
	return v
}

// checkDEVX judges a new context. The provider asks for DEVX by default, and opens
// the device without it when that fails.
func (x *context) checkDEVX(c driver.Call) error {
	declined := refusal.Unsupported(needsDEVX).Quietly()
	switch {
	case contextFlags.Get(c.Input(abi.AttrDriverIn))&contextFlagDEVX == 0:
		return nil
	case x.options.DEVX == driver.DEVXOff:
	case x.options.DEVX == driver.DEVXFull && x.options.LendsNetRaw && !c.Capable(unix.CAP_NET_RAW):
		declined.Cause = "unfiltered DEVX needs CAP_NET_RAW here, since the context would get the Sentry's right to send raw packets"
	default:
		return nil
	}
	// The provider tries three lengths of the request before it gives up.
	if x.refusedDEVX.Swap(true) {
		return declined.Errno
	}
	return declined
}

// prepareSubscription counts what the host keeps for each event, outside any cgroup.
func prepareSubscription(c driver.Call) error {
	return c.Subscribe(attrEventFile, uint64(len(c.Input(attrEventTypes))/eventTypeSize))
}
