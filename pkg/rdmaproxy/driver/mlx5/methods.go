package mlx5

import (
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// ns is the first id of the driver's objects, methods and attributes.
const ns = abi.DriverNamespace

const (
	objectDEVX abi.Object = ns + iota
	objectDEVXObject
	objectUmem
	objectFlowMatcher
	objectAsyncCommands
	objectAsyncEvents
	objectVAR
	objectPacing
	objectUAR
	objectSteeringAnchor
)

// The methods and attributes that rules look at.
const (
	// methodAlloc creates each of the driver's objects.
	methodAlloc, methodDestroy = ns, ns + 1

	attrUARType   = ns + 1
	attrUAROffset = ns + 2
	attrVAROffset = ns + 1
	attrDMType    = ns + 2

	uarUncached   = 1
	dmTypeOnChip  = 0
	dataDirect    = 1 << 0
	dedicatedPace = 1 << 0
	varFlagTLP    = 1 << 0

	pacingContextSize = 48
)

var u16, u32, u64 = abi.U16(""), abi.U32(""), abi.U64("")

func extension(options driver.Options) abi.Extension {
	ext := abi.Extension{Data: driverData(), Attrs: coreAttrs(), Methods: append(append(methods(), flowMethods()...), dataDirectPath())}
	for _, verb := range devxMethods(options.DEVX == driver.DEVXFiltered) {
		if options.DEVX == driver.DEVXOff {
			verb = withoutDEVX(verb)
		}
		ext.Methods = append(ext.Methods, verb)
	}
	return ext
}

func coreAttrs() map[abi.Op][]abi.Attr {
	const ownDoorbell = "no supported provider passes a doorbell record in an attribute"
	return map[abi.Op][]abi.Attr{
		abi.OpQueryContext: {abi.OutStruct(ns, "MLX5_IB_ATTR_QUERY_CONTEXT_RESP_UCTX", allocContextResp)},
		abi.OpCreateCQ: {
			abi.In(ns+2, "MLX5_IB_ATTR_CREATE_CQ_UAR_INDEX", u32).Optional(),
			abi.Refused(ns+3, "MLX5_IB_ATTR_CREATE_CQ_DBR_BUF_UMEM", ownDoorbell),
		},
		abi.OpCreateQP:    {abi.Refused(ns+2, "MLX5_IB_ATTR_CREATE_QP_DBR_BUF_UMEM", ownDoorbell)},
		abi.OpCreateSRQ:   {abi.Refused(ns+2, "MLX5_IB_ATTR_CREATE_SRQ_DBR_BUF_UMEM", ownDoorbell)},
		abi.OpRegDMABufMR: {abi.Flags(ns, "MLX5_IB_ATTR_REG_DMABUF_MR_ACCESS_FLAGS", dataDirect, 0).Optional()},
		abi.OpAllocDM: {
			abi.Out(ns, "MLX5_IB_ATTR_ALLOC_DM_RESP_START_OFFSET", u64),
			abi.Out(ns+1, "MLX5_IB_ATTR_ALLOC_DM_RESP_PAGE_INDEX", u16).Optional(),
			abi.In(attrDMType, "MLX5_IB_ATTR_ALLOC_DM_REQ_TYPE", u64).Optional(),
		},
	}
}

func methods() []abi.Verb {
	return []abi.Verb{
		method(objectUAR, methodAlloc, "UAR_OBJ_ALLOC", "UAR_OBJ_ALLOC_", created(objectUAR), abi.In(attrUARType, "TYPE", u64),
			abi.Out(attrUAROffset, "MMAP_OFFSET", u64), abi.Out(ns+3, "MMAP_LENGTH", u32), abi.Out(ns+4, "PAGE_ID", u32)),
		destructor(objectUAR, "UAR_OBJ_DESTROY"),
		method(objectVAR, methodAlloc, "VAR_OBJ_ALLOC", "VAR_OBJ_ALLOC_", created(objectVAR),
			abi.Out(attrVAROffset, "MMAP_OFFSET", u64), abi.Out(ns+2, "MMAP_LENGTH", u32), abi.Out(ns+3, "PAGE_ID", u32),
			abi.Flags(ns+4, "FLAGS", varFlagTLP, 0).Optional()),
		destructor(objectVAR, "VAR_OBJ_DESTROY"),
		method(objectPacing, methodAlloc, "PP_OBJ_ALLOC", "PP_OBJ_ALLOC_", created(objectPacing),
			abi.InBytes(ns+1, "CTX", 1, pacingContextSize), abi.Flags(ns+2, "FLAGS", dedicatedPace, 0), abi.Out(ns+3, "INDEX", u16)),
		destructor(objectPacing, "PP_OBJ_DESTROY"),

		method(abi.ObjectDM, ns, "DM_MAP_OP_ADDR", "DM_MAP_OP_ADDR_", used(ns, "REQ_HANDLE", abi.ObjectDM),
			abi.In(ns+1, "REQ_OP", abi.U8("")), abi.Out(ns+2, "RESP_START_OFFSET", u64), abi.Out(ns+3, "RESP_PAGE_INDEX", u16).Optional()),
		method(abi.ObjectDM, ns+1, "DM_QUERY", "QUERY_DM_", used(ns, "REQ_HANDLE", abi.ObjectDM),
			abi.Out(ns+1, "RESP_START_OFFSET", u64), abi.Out(ns+2, "RESP_PAGE_INDEX", u16), abi.Out(ns+3, "RESP_LENGTH", u64)),
		method(abi.ObjectPD, ns, "PD_QUERY", "QUERY_PD_", used(ns, "HANDLE", abi.ObjectPD), abi.Out(ns+1, "RESP_PDN", u32)),
		method(abi.ObjectDevice, ns, "QUERY_PORT", "QUERY_PORT", abi.In(ns, "_PORT_NUM", u32),
			abi.OutStruct(ns+1, "", layout("uapi_query_port", abi.U64("flags"), abi.Skip(32)))),
	}
}

func refusedMethod(object abi.Object, id uint16, name, reason string) abi.Verb {
	v := method(object, id, name, "")
	v.Refusal = reason
	return v
}

// dataDirectPath has Linux's answer for a card without the function, and the only one that NCCL forgives.
func dataDirectPath() abi.Verb {
	v := refusedMethod(abi.ObjectDevice, ns+1, "GET_DATA_DIRECT_SYSFS_PATH", "the sandbox's sysfs does not show the Data Direct function")
	v.RefusalErrno, v.Probe = unix.ENODEV, true
	return v
}

func method(object abi.Object, id uint16, name, attrPrefix string, attrs ...abi.Attr) abi.Verb {
	return driver.Method(object, id, "MLX5_IB_METHOD_"+name, "MLX5_IB_ATTR_"+attrPrefix, attrs...)
}

func destructor(object abi.Object, name string) abi.Verb {
	return driver.Destructor(object, methodDestroy, "MLX5_IB_METHOD_"+name, "MLX5_IB_ATTR_"+name+"_HANDLE")
}

func created(object abi.Object) abi.Attr { return abi.HandleRef(ns, "HANDLE", abi.NewHandle, object) }

func used(id uint16, name string, object abi.Object) abi.Attr {
	return abi.HandleRef(id, name, abi.UsedHandle, object)
}
