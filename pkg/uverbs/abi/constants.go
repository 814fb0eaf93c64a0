package abi

// Object is a type of uverbs object. Drivers number their own from
// DriverNamespace up.
type Object uint16

// The core objects.
const (
	ObjectDevice Object = iota
	ObjectPD
	ObjectCompChannel
	ObjectCQ
	ObjectQP
	ObjectSRQ
	ObjectAH
	ObjectMR
	ObjectMW
	ObjectFlow
	ObjectXRCD
	ObjectIndTable
	ObjectWQ
	ObjectFlowAction
	ObjectDM
	ObjectCounters
	ObjectAsyncEvent
	ObjectDMAH
	ObjectDMABuf
	ObjectCompCounter
)

// DriverNamespace is the first object, method or attribute id that belongs to a
// driver.
const DriverNamespace = 0x1000

var objectNames = [...]string{
	"device", "pd", "comp_channel", "cq", "qp", "srq", "ah", "mr", "mw", "flow", "xrcd", "rwq_ind_tbl", "wq",
	"flow_action", "dm", "counters", "async_event", "dmah", "dmabuf", "comp_cntr",
}

// String returns the kernel's name for a core object, in lower case, and
// "driver" for any other.
func (o Object) String() string {
	if int(o) < len(objectNames) {
		return objectNames[o]
	}
	return "driver"
}

// Access flags of a memory region.
const (
	AccessLocalWrite = 1 << iota
	AccessRemoteWrite
	AccessRemoteRead
	AccessRemoteAtomic
	AccessMWBind
	AccessZeroBased
	AccessOnDemand
	AccessHugeTLB
	AccessFlushGlobal
	AccessFlushPersistent

	AccessRelaxedOrdering = 1 << 20
	// AccessOptional holds the flags that a driver may ignore.
	AccessOptional = 1<<30 - AccessRelaxedOrdering
	// AccessKnown holds every flag that the kernel accepts.
	AccessKnown = AccessFlushPersistent<<1 - 1 | AccessOptional
	// AccessWritable holds the flags that make the kernel pin for writing.
	AccessWritable = AccessLocalWrite | AccessRemoteWrite | AccessRemoteAtomic | AccessMWBind
)

// What REREG_MR changes.
const (
	ReregTranslation = 1 << iota
	ReregPD
	ReregAccess
)

// Types of queue pair.
const (
	QPTypeRC           = 2
	QPTypeUC           = 3
	QPTypeUD           = 4
	QPTypeRawPacket    = 8
	QPTypeXRCInitiator = 9
	QPTypeXRCTarget    = 10
	QPTypeDriver       = 0xff
)

// Flags for creating a queue pair.
const (
	QPCreateBlockMulticastLoopback = 1 << 1
	QPCreateCrossChannel           = 1 << 2
	QPCreateManagedSend            = 1 << 3
	QPCreateManagedRecv            = 1 << 4
	QPCreateScatterFCS             = 1 << 8
	QPCreateCVLANStripping         = 1 << 9
	QPCreateSourceQPN              = 1 << 10
	QPCreatePCIWriteEndPadding     = 1 << 11
	QPCreateSignalAll              = 1 << 12
)

// Other constants that a rule depends on.
const (
	// QPCompMaskIndTable makes EX_CREATE_QP use its indirection table.
	QPCompMaskIndTable = 1 << 0
	// QPAttrQKey makes MODIFY_QP set the Q_Key.
	QPAttrQKey = 1 << 6
	// These make it set the state, the P_Key's index, the port and the two paths.
	QPAttrState     = 1 << 0
	QPAttrPKeyIndex = 1 << 4
	QPAttrPort      = 1 << 5
	QPAttrPath      = 1 << 7
	QPAttrAltPath   = 1 << 14
	// QKeyControlled marks a Q_Key that needs privilege.
	QKeyControlled = 1 << 31
	// SRQAttrMaxWR makes MODIFY_SRQ resize the queue.
	SRQAttrMaxWR = 1 << 0
	// WQFlagDelayDrop is IB_UVERBS_WQ_FLAGS_DELAY_DROP.
	WQFlagDelayDrop = 1 << 2
	// CompletionSize is the size of each record that follows POLL_CQ's response.
	CompletionSize = 48
)

// Values of enum rdma_driver_id.
const (
	DriverMLX5   = 1
	DriverBNXTRE = 6
	DriverIRDMA  = 9
	DriverRXE    = 14
	DriverEFA    = 17
	DriverSIW    = 18
)

const (
	cqFlags          = 1<<2 - 1
	wqFlags          = 1<<4 - 1
	counterAttachOps = 1<<6 - 1
	readCachedFlag   = 1 << 0
	dmabufAccess     = AccessLocalWrite | AccessRemoteWrite | AccessRemoteRead | AccessRemoteAtomic | AccessRelaxedOrdering

	qpFlags        = QPCreateBlockMulticastLoopback | QPCreateScatterFCS | QPCreateCVLANStripping | QPCreatePCIWriteEndPadding
	qpMethodFlags  = qpFlags | QPCreateSignalAll
	qpCommandFlags = qpFlags | QPCreateCrossChannel | QPCreateManagedSend | QPCreateManagedRecv | QPCreateSourceQPN

	// Kernels before 5.18 offer on-demand paging in the device's flags too.
	deviceOnDemandPaging = 1 << 31
)

// SendRequestSize is the size of struct ib_uverbs_send_wr.
const SendRequestSize = 56

// These are for on-demand paging.
const (
	// PagingCaps names a struct ib_uverbs_odp_caps, whose first byte has PagingImplicit.
	PagingCaps     = "odp_caps"
	PagingImplicit = 1 << 1

	AttrAdviceList = 3
	AdviceNoFault  = 2
	adviceFlush    = 1
)
