package refusal

import (
	"slices"

	"golang.org/x/sys/unix"
)

// Reason names the limit or the rule behind a refusal. Users see it in statistics and metrics.
type Reason string

// The limits on pinned memory.
const (
	Sandbox     Reason = "sandbox"
	Container   Reason = "container"
	Node        Reason = "node"
	Room        Reason = "room"
	Memlock     Reason = "memlock"
	Overlap     Reason = "overlap"
	Scatter     Reason = "scatter"
	QueueMemory Reason = "queue_memory"
)

// The caps on counts.
const (
	Contexts Reason = "contexts"
	EventFDs Reason = "event_fds"
	Objects  Reason = "objects"
	// RDMACgroup is a limit in the spec's linux.resources.rdma.
	RDMACgroup Reason = "rdma_cgroup"
)

// The operator's rules, and the proxy's own.
const (
	// Policy is a request that the proxy never allows.
	Policy Reason = "policy"
	// CM is a limit or a policy of rdma_cm's.
	CM Reason = "rdma_cm"
	// Drain is a device that the operator is draining, or keeps the container out of.
	Drain          Reason = "drain"
	Peers          Reason = "peers"
	Sources        Reason = "sources"
	PKeys          Reason = "pkeys"
	TrafficClasses Reason = "traffic_classes"
	ServiceLevels  Reason = "service_levels"
	Strict         Reason = "strict"
)

type entry struct {
	reason Reason
	errno  unix.Errno
	advice string
}

var entries = []entry{
	{Sandbox, unix.ENOMEM, ""},
	{Container, unix.ENOMEM, ""},
	{Node, unix.ENOMEM, "try later or on another node, or ask its operator"},
	{Room, unix.ENOMEM, "free some memory, or raise the memory limit"},
	{Memlock, unix.ENOMEM, "raise it with ulimit -l, or grant CAP_IPC_LOCK"},
	{Overlap, unix.ENOMEM, "the same pages are registered too many times, so reuse regions"},
	{Scatter, unix.ENOMEM, "register fewer and larger buffers"},
	{QueueMemory, unix.ENOMEM, "make the queues fewer or shorter"},
	{Contexts, unix.ENOMEM, "close some"},
	{EventFDs, unix.ENOMEM, "destroy some completion channels"},
	{Objects, unix.ENOMEM, "destroy some, or raise the memory limit"},
	{RDMACgroup, unix.EAGAIN, "free some, or raise the container's rdma limits"},
	{Policy, unix.EOPNOTSUPP, ""},
	{CM, unix.ENOMEM, ""},
	{Drain, unix.ENXIO, "wait for the operator to resume it, or move to another node"},
	{Peers, unix.EPERM, "ask the operator to allow it"},
	{Sources, unix.EPERM, "choose the GID index of an allowed address"},
	{PKeys, unix.EPERM, "choose the P_Key index of an allowed partition"},
	{TrafficClasses, unix.EPERM, "choose one that the operator allows"},
	{ServiceLevels, unix.EPERM, "choose one that the operator allows"},
	{Strict, unix.EPERM, "use connected queue pairs, as UCX and Open MPI do with UCX_TLS=^ud,ud:aux,dc"},
}

func (r Reason) entry() entry {
	return entries[slices.IndexFunc(entries, func(e entry) bool { return e.reason == r })]
}

// Reasons lists them all.
func Reasons() []Reason {
	reasons := make([]Reason, len(entries))
	for i, e := range entries {
		reasons[i] = e.reason
	}
	return reasons
}
