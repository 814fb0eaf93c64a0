package rdmaproxy

import (
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
)

// Result is how a request ended.
type Result uint8

// The results.
const (
	ResultOK Result = iota
	// ResultError is an error that Linux gives too.
	ResultError
	// ResultRefused is a limit or a rule of the proxy's own.
	ResultRefused

	// NumResults is one more than the highest result.
	NumResults
)

func (r Result) String() string { return [NumResults]string{"ok", "error", "refused"}[r] }

// The reasons for a refusal, besides those of package pin.
const (
	ReasonContexts    pin.Reason = "contexts"
	ReasonEventFDs    pin.Reason = "event_fds"
	ReasonObjects     pin.Reason = "objects"
	ReasonQueueMemory pin.Reason = "queue_memory"
	// ReasonRDMACgroup is a limit in the spec's linux.resources.rdma.
	ReasonRDMACgroup pin.Reason = "rdma_cgroup"
	// ReasonPolicy is a request that the proxy never allows.
	ReasonPolicy pin.Reason = "policy"
	// ReasonDrain is a device that the operator is draining, or keeps the container out of.
	ReasonDrain pin.Reason = "drain"
)

// Reasons lists every reason for a refusal.
func Reasons() []pin.Reason {
	return append([]pin.Reason{
		pin.ReasonSandbox, pin.ReasonContainer, pin.ReasonRoom, pin.ReasonMemlock, pin.ReasonOverlap, pin.ReasonScatter, pin.ReasonNode,
		ReasonContexts, ReasonEventFDs, ReasonObjects, ReasonQueueMemory, ReasonRDMACgroup, ReasonPolicy, ReasonDrain,
	}, reach.Reasons()...)
}
