package rig

import (
	"encoding/json"
	"fmt"
	"maps"
)

// Resources counts the kernel's objects on the device under test, by the kinds
// of "rdma resource": pd, cq, qp, cm_id, mr, ctx and srq.
func Resources(t T) map[string]int {
	t.Helper()
	var devices []map[string]any
	check(t, json.Unmarshal([]byte(Host(t, "rdma", "-j", "resource", "show", Device())), &devices))
	if len(devices) != 1 {
		t.Fatalf("rdma resource shows %d devices named %s", len(devices), Device())
	}
	counts := make(map[string]int)
	for kind, value := range devices[0] {
		if n, ok := value.(float64); ok && kind != "ifindex" {
			counts[kind] = int(n)
		}
	}
	return counts
}

// WaitResources waits until Resources is back at an earlier reading. The kernel
// keeps some objects of its own, so the counts are never all zero.
func WaitResources(t T, want map[string]int) {
	t.Helper()
	Eventually(t, func() error {
		if got := Resources(t); !maps.Equal(got, want) {
			return fmt.Errorf("the host holds %v, and held %v before", got, want)
		}
		return nil
	})
}
