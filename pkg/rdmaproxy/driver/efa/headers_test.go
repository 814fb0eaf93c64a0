//go:build image

package efa

import (
	"testing"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/uapitest"
)

// The table itself is checked with every driver's, in package all.
func TestConstantsMatchKernelHeaders(t *testing.T) {
	facts := uapitest.Facts{
		"EFA_CREATE_CQ_RESP_DB_OFF": cqHasDoorbell,
	}
	uapitest.Check(t, facts, uapitest.UverbsHeaders...)
}
