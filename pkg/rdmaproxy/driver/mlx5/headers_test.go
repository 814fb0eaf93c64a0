//go:build image

package mlx5

import (
	"testing"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/uapitest"
)

// The table itself is checked with every driver's, in package all.
func TestConstantsMatchKernelHeaders(t *testing.T) {
	facts := uapitest.Facts{
		"MLX5_IB_ALLOC_UCTX_DEVX": contextFlagDEVX, "MLX5_QP_FLAG_TYPE_DCT": qpFlagDCT, "MLX5_QP_FLAG_TYPE_DCI": qpFlagDCI,
		"MLX5_IB_UAPI_UAR_ALLOC_TYPE_NC": uarUncached, "MLX5_IB_UAPI_DM_TYPE_MEMIC": dmTypeOnChip,
		"MLX5_IB_UAPI_REG_DMABUF_ACCESS_DATA_DIRECT": dataDirect, "MLX5_IB_UAPI_PP_ALLOC_FLAGS_DEDICATED_INDEX": dedicatedPace,
		"MLX5_IB_UAPI_VAR_ALLOC_FLAG_TLP": varFlagTLP, "MLX5_IB_UAPI_DEVX_CR_EV_CH_FLAGS_OMIT_DATA": omitEventData,

		"MLX5_IB_MMAP_REGULAR_PAGE": mmapRegular, "MLX5_IB_MMAP_WC_PAGE": mmapWC, "MLX5_IB_MMAP_NC_PAGE": mmapNC,
		"MLX5_IB_MMAP_CORE_CLOCK": mmapCoreClock, "MLX5_IB_MMAP_ALLOC_WC": mmapAllocWC, "MLX5_IB_MMAP_CLOCK_INFO": mmapClockInfo,
		"MLX5_IB_MMAP_DEVICE_MEM": mmapDeviceMemory,

		"MLX5_IB_OBJECT_DEVX": uint64(objectDEVX), "MLX5_IB_OBJECT_DEVX_OBJ": uint64(objectDEVXObject),
		"MLX5_IB_OBJECT_DEVX_UMEM": uint64(objectUmem), "MLX5_IB_OBJECT_FLOW_MATCHER": uint64(objectFlowMatcher),
		"MLX5_IB_OBJECT_DEVX_ASYNC_CMD_FD": uint64(objectAsyncCommands), "MLX5_IB_OBJECT_DEVX_ASYNC_EVENT_FD": uint64(objectAsyncEvents),
		"MLX5_IB_OBJECT_VAR": uint64(objectVAR), "MLX5_IB_OBJECT_PP": uint64(objectPacing), "MLX5_IB_OBJECT_UAR": uint64(objectUAR),
		"MLX5_IB_OBJECT_STEERING_ANCHOR": uint64(objectSteeringAnchor),

		uapitest.OffsetOf(createQP.Name, "access_key"): uint64(sqAddrOrKey.Offset),
		uapitest.SizeOf("mlx5_ib_flow_counters_desc"):  flowCounterSize,
		uapitest.SizeOf("mlx5_ib_flow_counters_data"):  uint64(flowWithCounters.Size - createFlow.Size),
	}
	facts.Struct(createRSS)
	uapitest.Check(t, facts, uapitest.UverbsHeaders...)
}
