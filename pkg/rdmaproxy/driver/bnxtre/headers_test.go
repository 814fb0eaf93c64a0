//go:build image

package bnxtre

import (
	"testing"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/uapitest"
)

// The table itself is checked with every driver's, in package all.
func TestConstantsMatchKernelHeaders(t *testing.T) {
	facts := uapitest.Facts{
		"BNXT_RE_UCNTX_CMASK_HAVE_MODE": hasMode, "BNXT_RE_UCNTX_CMASK_POW2_DISABLED": exactDepths,
		"BNXT_RE_UCNTX_CMASK_MSN_TABLE_ENABLED": hostMSNTable, "BNXT_QPLIB_WQE_MODE_VARIABLE": modeVariable,
		"BNXT_RE_CQ_FIXED_NUM_CQE_ENABLE": cqFixedDepth, "BNXT_RE_QP_REQ_MASK_FIXED_QUE_ATTR": qpFixedQueues,
		"BNXT_RE_ALLOC_WC_PAGE": pushPage, "BNXT_RE_ALLOC_DBR_BAR_PAGE": pacingBARPage,
		"BNXT_RE_CQ_TOGGLE_MEM": toggleCQ, "BNXT_RE_SRQ_TOGGLE_MEM": toggleSRQ,

		"BNXT_RE_OBJECT_ALLOC_PAGE": uint64(objectPage), "BNXT_RE_OBJECT_NOTIFY_DRV": uint64(objectNotify),
		"BNXT_RE_OBJECT_GET_TOGGLE_MEM": uint64(objectToggle), "BNXT_RE_OBJECT_DBR": uint64(objectDoorbell),
		"BNXT_RE_OBJECT_DEFAULT_DBR": uint64(objectDefaultDoorbell),
	}
	facts.Struct(deviceLimits)
	uapitest.Check(t, facts, uapitest.UverbsHeaders...)
}
