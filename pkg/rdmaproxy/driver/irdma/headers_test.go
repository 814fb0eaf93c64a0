//go:build image

package irdma

import (
	"testing"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/uapitest"
)

// The table itself is checked with every driver's, in package all.
func TestConstantsMatchKernelHeaders(t *testing.T) {
	facts := uapitest.Facts{
		"IRDMA_MEMREG_TYPE_MEM": plainMemory, "IRDMA_MEMREG_TYPE_QP": qpRing, "IRDMA_MEMREG_TYPE_CQ": cqRing,
		"IRDMA_MEMREG_TYPE_SRQ": srqRing, "IRDMA_ALLOC_UCTX_USE_RAW_ATTR": rawAttrs,
	}
	uapitest.Check(t, facts, uapitest.UverbsHeaders...)
}
