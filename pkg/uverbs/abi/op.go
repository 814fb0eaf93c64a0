package abi

// Op is what a verb does, whatever its encoding. Rules are written for ops.
type Op uint8

// The ops.
const (
	// OpUnknown stands for a request that named no verb.
	OpUnknown Op = iota
	// OpDriver stands for every method of a driver's own.
	OpDriver
	OpGetContext
	OpQueryContext
	OpQueryDevice
	OpQueryPort
	OpQueryGID
	OpListHandles
	OpCreateEvents
	OpDestroy
	OpAllocPD
	OpRegMR
	OpReregMR
	OpRegDMABufMR
	OpRegDMMR
	OpQueryMR
	OpAdviseMR
	OpAllocMW
	OpCreateAH
	OpCreateCQ
	OpResizeCQ
	OpModifyCQ
	OpPollCQ
	OpNotifyCQ
	OpCreateQP
	OpOpenQP
	OpQueryQP
	OpModifyQP
	OpPostSend
	OpPostRecv
	OpAttachMulticast
	OpDetachMulticast
	OpCreateSRQ
	OpModifySRQ
	OpQuerySRQ
	OpOpenXRCD
	OpCreateFlow
	OpCreateWQ
	OpModifyWQ
	OpCreateIndTable
	OpAllocDM
	OpAllocDMAH
	OpExportDMABuf
	OpCreateCounters
	OpReadCounters
	OpCreateCompCounter
	OpUseCompCounter

	// NumOps is one more than the highest op.
	NumOps
)

var opNames = [NumOps]string{
	"unknown", "driver", "get_context", "query_context", "query_device", "query_port", "query_gid", "list_handles",
	"create_events", "destroy", "alloc_pd", "reg_mr", "rereg_mr", "reg_dmabuf_mr", "reg_dm_mr", "query_mr", "advise_mr",
	"alloc_mw", "create_ah", "create_cq", "resize_cq", "modify_cq", "poll_cq", "notify_cq", "create_qp", "open_qp",
	"query_qp", "modify_qp", "post_send", "post_recv", "attach_mcast", "detach_mcast", "create_srq", "modify_srq",
	"query_srq", "open_xrcd", "create_flow", "create_wq", "modify_wq", "create_ind_table", "alloc_dm", "alloc_dmah",
	"export_dmabuf", "create_counters", "read_counters", "create_comp_cntr", "use_comp_cntr",
}

// String returns the op's name in metrics.
func (o Op) String() string { return opNames[o] }

// Param names a value that a rule needs, so that the rule finds it in any
// encoding.
type Param uint8

// The params. The zero Param names nothing.
const (
	_ Param = iota
	// ParamSubject is the handle that the verb creates, changes or destroys.
	ParamSubject
	ParamStart
	ParamLength
	ParamIOVA
	ParamAccess
	ParamBufferFD
	ParamPD
	ParamFlags
	ParamCompMask
	ParamAttrMask
	// ParamType is the type of a queue pair, a shared receive queue, a memory window or an advice.
	ParamType
	// ParamEntries counts a completion queue's entries, or those to poll or post.
	ParamEntries
	ParamMaxSendWR
	ParamMaxSendSGE
	ParamMaxInline
	// ParamMaxRecvWR and ParamMaxRecvSGE also size an SRQ or a work queue.
	ParamMaxRecvWR
	ParamMaxRecvSGE
	ParamSRQ
	ParamIsSRQ
	ParamIndTable
	ParamSourceQPN
	ParamQKey
	// ParamVectors is the number of a new context's completion vectors.
	ParamVectors
	// ParamQPN is the number of a new queue pair.
	ParamQPN
	// ParamEntrySize is the size of each work request that is posted.
	ParamEntrySize
	// ParamPath and ParamAltPath hold a Path, and ParamGroup a multicast GID.
	ParamPath
	ParamAltPath
	ParamGroup
	ParamPKeyIndex
	ParamAltPKeyIndex
	ParamPort
	ParamAltPort
	ParamState

	numParams
)
