package bnxtre

import (
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// ns is the first id of the driver's objects, methods and attributes.
const ns = abi.DriverNamespace

const (
	objectPage abi.Object = ns + iota
	objectNotify
	objectToggle
	objectDoorbell
	objectDefaultDoorbell
)

// The methods and attributes that rules look at.
const (
	// methodAlloc creates each of the driver's objects.
	methodAlloc = ns

	attrPageType       = ns + 1
	attrPageOffset     = ns + 3
	attrToggleType     = ns + 1
	attrToggleQueue    = ns + 2
	attrToggleOffset   = ns + 3
	attrToggleCQ       = ns + 6
	attrToggleSRQ      = ns + 7
	attrDoorbellOffset = ns + 2
)

const (
	// These are in the comp_mask of a new context's response.
	hasMode       = 0x02
	exactDepths   = 0x10
	hostMSNTable  = 0x40
	modeVariable  = 1
	cqFixedDepth  = 1 << 0
	qpFixedQueues = 1 << 0

	pushPage      = 0
	pacingBARPage = 1

	toggleCQ  = 0
	toggleSRQ = 1
)

// Each *_handle is a cookie that comes back in completions.
var (
	contextResp = layout("uctx_resp", abi.U32("dev_id"), abi.Skip(20), abi.U64("comp_mask"), abi.U32("chip_id0"),
		abi.U32("chip_id1"), abi.U32("mode"))
	allocPDResp   = layout("pd_resp", abi.U32("pdid"), abi.U32("dpi"), abi.U64("dbr"))
	createCQ      = layout("cq_req", address("cq_va"), abi.U64("cq_handle"), abi.U64("comp_mask"))
	createCQResp  = layout("cq_resp", abi.U32("cqid"), abi.U32("tail"), abi.U32("phase"), abi.U64("comp_mask"))
	resizeCQ      = layout("resize_cq_req", address("cq_va"))
	createSRQ     = layout("srq_req", address("srqva"), abi.U64("srq_handle"))
	createSRQResp = layout("srq_resp", abi.U32("srqid"), abi.U64("comp_mask"))
	createQP      = layout("qp_req", address("qpsva"), address("qprva"), abi.U64("qp_handle"), abi.U64("comp_mask"),
		abi.U32("sq_slots"), abi.U32("sq_npsn"))
	doorbellRegion = layout("db_region", abi.U32("dpi"), abi.Skip(12))

	deviceLimits = abi.NewStruct("ib_uverbs_query_device_resp", abi.U64("fw_ver"), abi.Skip(48), abi.U32("max_qp_wr"), abi.Skip(4),
		abi.U32("max_sge"), abi.Skip(8), abi.U32("max_cqe"), abi.Skip(80), abi.U32("max_srq_wr"), abi.U32("max_srq_sge"), abi.Skip(8))
)

// The members that rules read.
var (
	contextFeatures, chipID, queueMode = contextResp.Field("comp_mask"), contextResp.Field("chip_id0"), contextResp.Field("mode")

	doorbellKey = allocPDResp.Field("dbr")
	// ringAddr and queueID are the first members of each queue's structs.
	ringAddr, queueID  = createCQ.Field("cq_va"), createCQResp.Field("cqid")
	cqWishes, qpWishes = createCQ.Field("comp_mask"), createQP.Field("comp_mask")
	recvRingAddr       = createQP.Field("qprva")
	sendSlots, psnRows = createQP.Field("sq_slots"), createQP.Field("sq_npsn")

	maxQPDepth, maxQPSGEs   = deviceLimits.Field("max_qp_wr"), deviceLimits.Field("max_sge")
	maxSRQDepth, maxSRQSGEs = deviceLimits.Field("max_srq_wr"), deviceLimits.Field("max_srq_sge")
	maxCQDepth              = deviceLimits.Field("max_cqe")
)

var u32, u64 = abi.U32(""), abi.U64("")

var extension = abi.Extension{
	// Linux 6.12 copies some of these structs whole, whatever length is declared.
	Data: map[abi.Op]abi.Data{
		abi.OpGetContext: {In: layout("uctx_req", abi.U64("comp_mask")), Out: contextResp, MinOut: contextResp.Through("chip_id0")},
		abi.OpAllocPD:    {Out: allocPDResp, MinOut: allocPDResp.Size},
		abi.OpCreateCQ:   {In: createCQ, MinIn: createCQ.Through("cq_handle"), Out: createCQResp, MinOut: createCQResp.Through("cqid")},
		abi.OpResizeCQ:   {In: resizeCQ, MinIn: resizeCQ.Size},
		abi.OpCreateSRQ:  {In: createSRQ, MinIn: createSRQ.Size, Out: createSRQResp, MinOut: createSRQResp.Through("srqid")},
		abi.OpCreateQP: {
			In: createQP, MinIn: createQP.Through("qp_handle"), Out: layout("qp_resp", abi.U32("qpid"), abi.Skip(4)), MinOut: 8,
		},
	},
	Attrs: map[abi.Op][]abi.Attr{
		abi.OpCreateQP: {abi.HandleRef(ns+2, "BNXT_RE_CREATE_QP_ATTR_DBR_HANDLE", abi.UsedHandle, objectDoorbell).Optional()},
	},
	Methods: []abi.Verb{
		method(objectPage, methodAlloc, "ALLOC_PAGE", "ALLOC_PAGE_", created(objectPage), abi.In(attrPageType, "TYPE", u64),
			abi.Out(ns+2, "DPI", u32), abi.Out(attrPageOffset, "MMAP_OFFSET", u64), abi.Out(ns+4, "MMAP_LENGTH", u32)),
		driver.Destructor(objectPage, ns+1, "BNXT_RE_METHOD_DESTROY_PAGE", "BNXT_RE_DESTROY_PAGE_HANDLE"),
		method(objectNotify, ns, "NOTIFY_DRV", ""),

		method(objectToggle, methodAlloc, "GET_TOGGLE_MEM", "TOGGLE_MEM_", created(objectToggle),
			abi.In(attrToggleType, "TYPE", u64).Optional(), abi.In(attrToggleQueue, "RES_ID", u32).Optional(),
			abi.Out(attrToggleOffset, "MMAP_PAGE", u64), abi.Out(ns+4, "MMAP_OFFSET", u32), abi.Out(ns+5, "MMAP_LENGTH", u32),
			abi.HandleRef(attrToggleCQ, "CQ_HANDLE", abi.UsedHandle, abi.ObjectCQ).Optional(),
			abi.HandleRef(attrToggleSRQ, "SRQ_HANDLE", abi.UsedHandle, abi.ObjectSRQ).Optional()),
		driver.Destructor(objectToggle, ns+1, "BNXT_RE_METHOD_RELEASE_TOGGLE_MEM", "BNXT_RE_RELEASE_TOGGLE_MEM_HANDLE"),

		method(objectDoorbell, methodAlloc, "DBR_ALLOC", "ALLOC_DBR_", created(objectDoorbell),
			abi.OutStruct(ns+1, "ATTR", doorbellRegion), abi.Out(attrDoorbellOffset, "OFFSET", u64)),
		driver.Destructor(objectDoorbell, ns+1, "BNXT_RE_METHOD_DBR_FREE", "BNXT_RE_FREE_DBR_HANDLE"),
		method(objectDefaultDoorbell, ns+2, "GET_DEFAULT_DBR", "DEFAULT_DBR_", abi.OutStruct(ns, "ATTR", doorbellRegion)),
	},
}

func layout(name string, fields ...abi.Field) *abi.Struct {
	return abi.NewStruct("bnxt_re_"+name, fields...)
}

func address(name string) abi.Field { return abi.U64(name).Is(abi.Address) }

func method(object abi.Object, id uint16, name, attrPrefix string, attrs ...abi.Attr) abi.Verb {
	return driver.Method(object, id, "BNXT_RE_METHOD_"+name, "BNXT_RE_"+attrPrefix, attrs...)
}

func created(object abi.Object) abi.Attr { return abi.HandleRef(ns, "HANDLE", abi.NewHandle, object) }
