package abi

import "slices"

// Methods that the proxy knows by number.
const (
	// MethodInvokeWrite carries a write command. It and MethodGetContext belong to ObjectDevice.
	MethodInvokeWrite = 0
	MethodGetContext  = 3
	// MethodAllocAsyncEvents belongs to ObjectAsyncEvent.
	MethodAllocAsyncEvents = 0
)

const ownQueueBuffers = "no supported provider passes a queue's memory in a core attribute"

// Attributes that are one value. A constant is always a u64.
var (
	u8     = U8("")
	u32    = U32("")
	u64    = U64("")
	key    = U32("").Is(Secret)
	events = U64("").UsesFD(FDEvents)
	pd     = U64("").Handle(UsedHandle, ObjectPD).As(ParamPD)
)

func methods() []Verb {
	return slices.Concat(deviceMethods(), memoryMethods(), queueMethods(), counterMethods(), destroyMethods())
}

func deviceMethods() []Verb {
	return []Verb{
		{Name: "UVERBS_METHOD_INVOKE_WRITE", Object: ObjectDevice, Method: MethodInvokeWrite, Attrs: invokeWriteAttrs()},
		method(ObjectDevice, 1, "INFO_HANDLES", OpListHandles, "INFO_",
			In(0, "OBJECT_ID", u64), Out(1, "TOTAL_HANDLES", u32).Optional(),
			OutBytes(2, "HANDLES_LIST", 4, MaxLength).Optional()),
		method(ObjectDevice, 2, "QUERY_PORT", OpQueryPort, "QUERY_PORT_",
			In(0, "PORT_NUM", u64), OutStruct(1, "RESP", layout("query_port_resp_ex", Skip(48)))),
		method(ObjectDevice, MethodGetContext, "GET_CONTEXT", OpGetContext, "GET_CONTEXT_",
			Out(0, "NUM_COMP_VECTORS", u32.As(ParamVectors)).Optional(), Out(1, "CORE_SUPPORT", u64).Optional(),
			Refused(2, "FD_ARR", "capability fds grant rights over the whole device")).withUHW(),
		method(ObjectDevice, 4, "QUERY_CONTEXT", OpQueryContext, "QUERY_CONTEXT_",
			Out(0, "NUM_COMP_VECTORS", u32).Optional(), Out(1, "CORE_SUPPORT", u64).Optional()),
		method(ObjectDevice, 5, "QUERY_GID_TABLE", OpQueryGID, "QUERY_GID_TABLE_",
			In(0, "ENTRY_SIZE", u64), Flags(1, "FLAGS", 0, 0).Optional(),
			OutBytes(2, "RESP_ENTRIES", 0, MaxLength), Out(3, "RESP_NUM_ENTRIES", u64)),
		method(ObjectDevice, 6, "QUERY_GID_ENTRY", OpQueryGID, "QUERY_GID_ENTRY_",
			In(0, "PORT", u64), In(1, "GID_INDEX", u64), Flags(2, "FLAGS", 0, 0),
			OutStruct(3, "RESP_ENTRY", layout("gid_entry", Skip(32)))),
		method(ObjectDevice, 7, "QUERY_PORT_SPEED", OpQueryPort, "QUERY_PORT_SPEED_",
			In(0, "PORT_NUM", u64), Out(1, "RESP", u64)),
		method(ObjectAsyncEvent, MethodAllocAsyncEvents, "ASYNC_EVENT_ALLOC", OpCreateEvents, "ASYNC_EVENT_ALLOC_",
			Ref(0, "FD_HANDLE", u64.Is(NewFD))),
	}
}

func memoryMethods() []Verb {
	newMR := HandleRef(0, "HANDLE", NewHandle, ObjectMR)
	length, iova := u64.As(ParamLength), u64.As(ParamIOVA)
	return []Verb{
		method(ObjectMR, 0, "DM_MR_REG", OpRegDMMR, "REG_DM_MR_",
			newMR, In(1, "OFFSET", u64), In(2, "LENGTH", length), Ref(3, "PD_HANDLE", pd),
			Flags(4, "ACCESS_FLAGS", AccessKnown, ParamAccess).Optional(), HandleRef(5, "DM_HANDLE", UsedHandle, ObjectDM),
			Out(6, "RESP_LKEY", key), Out(7, "RESP_RKEY", key)),
		method(ObjectMR, 2, "ADVISE_MR", OpAdviseMR, "ADVISE_MR_",
			Ref(0, "PD_HANDLE", pd), In(1, "ADVICE", u64.As(ParamType)), Flags(2, "FLAGS", adviceFlush, 0), InBytes(AttrAdviceList, "SGE_LIST", 16, MaxLength)),
		method(ObjectMR, 3, "QUERY_MR", OpQueryMR, "QUERY_MR_",
			HandleRef(0, "HANDLE", UsedHandle, ObjectMR), Out(1, "RESP_LKEY", key), Out(2, "RESP_RKEY", key),
			Out(3, "RESP_LENGTH", u64), Out(4, "RESP_IOVA", u64).Optional()),
		method(ObjectMR, 4, "REG_DMABUF_MR", OpRegDMABufMR, "REG_DMABUF_MR_",
			newMR, Ref(1, "PD_HANDLE", pd), In(2, "OFFSET", u64), In(3, "LENGTH", length), In(4, "IOVA", iova),
			In(5, "FD", u32.UsesFD(FDDMABuf).As(ParamBufferFD)),
			Flags(6, "ACCESS_FLAGS", dmabufAccess, ParamAccess).Optional(), Out(7, "RESP_LKEY", key), Out(8, "RESP_RKEY", key)),
		method(ObjectMR, 5, "REG_MR", OpRegMR, "REG_MR_",
			newMR, Ref(1, "PD_HANDLE", pd), HandleRef(2, "DMA_HANDLE", UsedHandle, ObjectDMAH).Optional(),
			In(3, "IOVA", iova), In(4, "ADDR", u64.Is(Address).As(ParamStart)).Optional(), In(5, "LENGTH", length),
			Flags(6, "ACCESS_FLAGS", AccessKnown, ParamAccess), Ref(7, "FD", u64.UsesFD(FDDMABuf).As(ParamBufferFD)).Optional(),
			In(8, "FD_OFFSET", u64).Optional(), Out(9, "RESP_LKEY", key), Out(10, "RESP_RKEY", key)).withUHW(),
		method(ObjectDM, 0, "DM_ALLOC", OpAllocDM, "ALLOC_DM_",
			HandleRef(0, "HANDLE", NewHandle, ObjectDM), In(1, "LENGTH", length), In(2, "ALIGNMENT", u32)),
		method(ObjectDMAH, 0, "DMAH_ALLOC", OpAllocDMAH, "ALLOC_DMAH_",
			HandleRef(0, "HANDLE", NewHandle, ObjectDMAH), Refused(1, "CPU_ID", "the sandbox's CPU numbers are not the host's"),
			Attr{ID: 2, Name: "TPH_MEM_TYPE", Form: Enum, Variants: 2}, In(3, "PH", u8).Optional()),
		method(ObjectDMABuf, 0, "DMABUF_ALLOC", OpExportDMABuf, "").refused("a NIC's memory cannot be exported from a sandbox"),
	}
}

func queueMethods() []Verb {
	uses := func(id uint16, name string, object Object, param Param) Attr {
		return Ref(id, name, u64.Handle(UsedHandle, object).As(param)).Optional()
	}
	return []Verb{
		method(ObjectCQ, 0, "CQ_CREATE", OpCreateCQ, "CREATE_CQ_",
			HandleRef(0, "HANDLE", NewHandle, ObjectCQ), In(1, "CQE", u32.As(ParamEntries)), In(2, "USER_HANDLE", u64),
			Ref(3, "COMP_CHANNEL", events).Optional(), In(4, "COMP_VECTOR", u32),
			Flags(5, "FLAGS", cqFlags, ParamFlags).Optional(), Out(6, "RESP_CQE", u32), Ref(7, "EVENT_FD", events).Optional(),
			Refused(8, "BUFFER_VA", ownQueueBuffers), Refused(9, "BUFFER_LENGTH", ownQueueBuffers),
			Refused(10, "BUFFER_FD", ownQueueBuffers), Refused(11, "BUFFER_OFFSET", ownQueueBuffers),
			Refused(12, "BUF_UMEM", ownQueueBuffers)).withUHW(),
		method(ObjectQP, 0, "QP_CREATE", OpCreateQP, "CREATE_QP_",
			HandleRef(0, "HANDLE", NewHandle, ObjectQP), uses(1, "XRCD_HANDLE", ObjectXRCD, 0), Ref(2, "PD_HANDLE", pd).Optional(),
			uses(3, "SRQ_HANDLE", ObjectSRQ, ParamSRQ), uses(4, "SEND_CQ_HANDLE", ObjectCQ, 0),
			uses(5, "RECV_CQ_HANDLE", ObjectCQ, 0), uses(6, "IND_TABLE_HANDLE", ObjectIndTable, ParamIndTable),
			In(7, "USER_HANDLE", u64), InStruct(8, "CAP", qpCap), In(9, "TYPE", u64.As(ParamType)),
			Flags(10, "FLAGS", qpMethodFlags, ParamFlags).Optional(), In(11, "SOURCE_QPN", u32.As(ParamSourceQPN)).Optional(),
			Ref(12, "EVENT_FD", events).Optional(), OutStruct(13, "RESP_CAP", layout("qp_cap", Skip(qpCap.Size))),
			Out(14, "RESP_QP_NUM", u32.As(ParamQPN)), Refused(15, "BUF_UMEM", ownQueueBuffers),
			Refused(16, "RQ_BUF_UMEM", ownQueueBuffers), Refused(17, "SQ_BUF_UMEM", ownQueueBuffers)).withUHW(),
		method(ObjectSRQ, 0, "SRQ_CREATE", OpCreateSRQ, "CREATE_SRQ_",
			HandleRef(0, "HANDLE", NewHandle, ObjectSRQ), Ref(1, "PD_HANDLE", pd), uses(2, "XRCD_HANDLE", ObjectXRCD, 0),
			uses(3, "CQ_HANDLE", ObjectCQ, 0), In(4, "USER_HANDLE", u64), In(5, "MAX_WR", u32.As(ParamMaxRecvWR)),
			In(6, "MAX_SGE", u32.As(ParamMaxRecvSGE)), In(7, "LIMIT", u32), In(8, "MAX_NUM_TAGS", u32).Optional(),
			In(9, "TYPE", u64.As(ParamType)), Ref(10, "EVENT_FD", events).Optional(), Out(11, "RESP_MAX_WR", u32),
			Out(12, "RESP_MAX_SGE", u32), Out(13, "RESP_SRQ_NUM", u32).Optional(),
			Refused(14, "BUF_UMEM", ownQueueBuffers)).withUHW(),
		method(ObjectWQ, 0, "WQ_CREATE", OpCreateWQ, "CREATE_WQ_",
			HandleRef(0, "HANDLE", NewHandle, ObjectWQ), Ref(1, "PD_HANDLE", pd), HandleRef(2, "CQ_HANDLE", UsedHandle, ObjectCQ),
			In(3, "USER_HANDLE", u64), In(4, "TYPE", u64), Ref(5, "EVENT_FD", events).Optional(),
			In(6, "MAX_WR", u32.As(ParamMaxRecvWR)), In(7, "MAX_SGE", u32.As(ParamMaxRecvSGE)),
			Flags(8, "FLAGS", wqFlags, ParamFlags), Out(9, "RESP_MAX_WR", u32), Out(10, "RESP_MAX_SGE", u32),
			Out(11, "RESP_WQ_NUM", u32).Optional()).withUHW(),
	}
}

func counterMethods() []Verb {
	counter := HandleRef(0, "HANDLE", UsedHandle, ObjectCompCounter)
	return []Verb{
		method(ObjectCounters, 0, "COUNTERS_CREATE", OpCreateCounters, "CREATE_COUNTERS_",
			HandleRef(0, "HANDLE", NewHandle, ObjectCounters)),
		method(ObjectCounters, 2, "COUNTERS_READ", OpReadCounters, "READ_COUNTERS_",
			HandleRef(0, "HANDLE", UsedHandle, ObjectCounters), OutBytes(1, "BUFF", 0, MaxLength),
			Flags(2, "FLAGS", readCachedFlag, 0).Optional()),
		method(ObjectDevice, 8, "QUERY_COMP_CNTR_CAPS", OpUseCompCounter, "QUERY_COMP_CNTR_CAPS_",
			Out(0, "MAX_COUNTERS", u32).Optional(), Out(1, "MAX_VALUE", u64).Optional(),
			Out(2, "SUPPORTED_QP_ATTACH_OPS", u32).Optional()),
		method(ObjectCompCounter, 0, "COMP_CNTR_CREATE", OpCreateCompCounter, "CREATE_COMP_CNTR_",
			HandleRef(0, "HANDLE", NewHandle, ObjectCompCounter)),
		method(ObjectCompCounter, 2, "COMP_CNTR_MODIFY", OpUseCompCounter, "MODIFY_COMP_CNTR_",
			counter, In(1, "ENTRY", u64), In(2, "OP", u64), In(3, "VALUE", u64)),
		method(ObjectCompCounter, 3, "COMP_CNTR_READ", OpUseCompCounter, "READ_COMP_CNTR_",
			counter, In(1, "ENTRY", u64), Out(2, "RESP_VALUE", u64)),
		method(ObjectQP, 2, "QP_ATTACH_COMP_CNTR", OpUseCompCounter, "QP_ATTACH_COMP_CNTR_",
			HandleRef(0, "HANDLE", UsedHandle, ObjectQP), HandleRef(1, "CNTR_HANDLE", UsedHandle, ObjectCompCounter),
			Flags(2, "OP_MASK", counterAttachOps, 0)),
	}
}

func destroyMethods() []Verb {
	destroy := func(object Object, id uint16, name, attrPrefix string, outputs ...Attr) Verb {
		handle := HandleRef(0, "HANDLE", DestroyedHandle, object)
		return method(object, id, name, OpDestroy, attrPrefix, append([]Attr{handle}, outputs...)...)
	}
	return []Verb{
		destroy(ObjectPD, 0, "PD_DESTROY", "DESTROY_PD_"),
		destroy(ObjectCQ, 1, "CQ_DESTROY", "DESTROY_CQ_", OutStruct(1, "RESP", destroyCQResp).fixed()),
		destroy(ObjectQP, 1, "QP_DESTROY", "DESTROY_QP_", OutStruct(1, "RESP", destroyQPResp).fixed()),
		destroy(ObjectSRQ, 1, "SRQ_DESTROY", "DESTROY_SRQ_", OutStruct(1, "RESP", destroySRQResp).fixed()),
		destroy(ObjectAH, 0, "AH_DESTROY", "DESTROY_AH_"),
		destroy(ObjectMR, 1, "MR_DESTROY", "DESTROY_MR_"),
		destroy(ObjectMW, 0, "MW_DESTROY", "DESTROY_MW_"),
		destroy(ObjectFlow, 0, "FLOW_DESTROY", "DESTROY_FLOW_"),
		destroy(ObjectXRCD, 0, "XRCD_DESTROY", "DESTROY_XRCD_"),
		destroy(ObjectIndTable, 0, "RWQ_IND_TBL_DESTROY", "DESTROY_RWQ_IND_TBL_"),
		destroy(ObjectWQ, 1, "WQ_DESTROY", "DESTROY_WQ_", Out(1, "RESP", u32)),
		destroy(ObjectFlowAction, 1, "FLOW_ACTION_DESTROY", "DESTROY_FLOW_ACTION_"),
		destroy(ObjectDM, 1, "DM_FREE", "FREE_DM_"),
		destroy(ObjectCounters, 1, "COUNTERS_DESTROY", "DESTROY_COUNTERS_"),
		destroy(ObjectDMAH, 1, "DMAH_FREE", "FREE_DMA_"),
		destroy(ObjectCompCounter, 1, "COMP_CNTR_DESTROY", "DESTROY_COMP_CNTR_"),
	}
}

// method spells out the names of a core method and of its attributes.
func method(object Object, id uint16, name string, op Op, attrPrefix string, attrs ...Attr) Verb {
	for i := range attrs {
		attrs[i].Name = "UVERBS_ATTR_" + attrPrefix + attrs[i].Name
	}
	return Verb{Name: "UVERBS_METHOD_" + name, Op: op, Object: object, Method: id, Attrs: attrs}
}

func (v Verb) withUHW() Verb { v.Attrs = append(v.Attrs, DriverData()...); return v }
