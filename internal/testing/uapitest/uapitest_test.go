//go:build image

package uapitest

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaproxy/rdmaproxy/test/lab"
)

func TestContradictions(t *testing.T) {
	oldest, newest := lab.Kernels[0], lab.Kernels[len(lab.Kernels)-1]
	for name, c := range map[string]struct {
		facts              Facts
		onOldest, onNewest bool
	}{
		"true":           {Facts{SizeOf("ib_uverbs_cmd_hdr"): 8}, false, false},
		"wrong offset":   {Facts{OffsetOf("ib_uverbs_cmd_hdr", "in_words"): 2}, true, true},
		"short struct":   {Facts{SizeOf("ib_uverbs_cmd_hdr"): 4}, true, true},
		"long struct":    {Facts{SizeOf("ib_uverbs_cmd_hdr"): 12}, false, true},
		"unknown name":   {Facts{"IB_USER_VERBS_CMD_NONE": 1}, false, true},
		"unknown member": {Facts{OffsetOf("ib_uverbs_cmd_hdr", "none"): 0}, false, true},
	} {
		assert.Equal(t, c.onOldest, len(Contradictions(t, oldest, c.facts, "rdma/ib_user_verbs.h")) > 0, name)
		assert.Equal(t, c.onNewest, len(Contradictions(t, newest, c.facts, "rdma/ib_user_verbs.h")) > 0, name)
	}
}
