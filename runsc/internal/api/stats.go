package api

import (
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/orders"
)

// StatsVersion is the version of the JSON form of Stats, which `runsc rdma stats
// --json` prints. Fields may be added within a version.
const StatsVersion = 1

// StatsQuery says what Stats should hold.
type StatsQuery struct {
	// ContainerID, if set, leaves out the other containers.
	ContainerID string
	Regions     bool
}

// Stats is what a sandbox holds.
type Stats struct {
	Version   int    `json:"version"`
	Sandbox   string `json:"sandbox"`
	Pod       string `json:"pod,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	// Error is set, in NodeStats, for a sandbox that did not answer. Only Pinned is known then.
	Error string `json:"error,omitempty"`
	Usage
	Containers []ContainerStats `json:"containers"`
}

// Usage holds the figures of a sandbox or of a container.
type Usage struct {
	// Pinned counts distinct pages. Peak is its highest value, and Limit its budget.
	Pinned uint64 `json:"pinned_bytes"`
	Peak   uint64 `json:"peak_bytes"`
	Limit  uint64 `json:"limit_bytes"`
	// Registered adds up the pinned ranges of each kind, overlapping or not.
	Registered map[string]uint64 `json:"registered_bytes"`
	// QueueMemory and DeviceMemory are not the sandbox's pages, so not in Pinned.
	QueueMemory  uint64 `json:"queue_memory_bytes"`
	DeviceMemory uint64 `json:"device_memory_bytes"`
	// Refusals, by limit, and Objects, by kind, leave out zeros.
	Refusals map[string]uint64 `json:"refusals"`
	Objects  map[string]uint64 `json:"objects"`
}

// ContainerStats is what a container holds.
type ContainerStats struct {
	ID      string   `json:"id"`
	Name    string   `json:"name,omitempty"`
	Devices []string `json:"devices"`
	// States holds the devices that are not open to the container: draining, kept_out or lost.
	States map[string]string `json:"device_states,omitempty"`
	Usage
	Processes []Process `json:"processes"`
	Regions   []Region  `json:"regions,omitempty"`
	Peers     []Peer    `json:"peers,omitempty"`
}

// Peer is a destination of queue pairs or address handles.
type Peer struct {
	Device  string `json:"device"`
	Address string `json:"address"`
	Objects int    `json:"objects"`
}

// NodeStats is what `runsc rdma stats --json` prints without an ID.
type NodeStats struct {
	Version int `json:"version"`
	// Pinned adds up the host's sandboxes. Limit is the lowest node budget that any of
	// them has, or 0 if none has one.
	Pinned uint64 `json:"pinned_bytes"`
	Limit  uint64 `json:"limit_bytes"`
	// Sandboxes has the largest first.
	Sandboxes []*Stats `json:"sandboxes"`
	// Cards and Tenants are the operator's orders.
	Cards   []orders.Order `json:"card_orders"`
	Tenants []orders.Order `json:"tenant_orders"`
	// Error says what is wrong with the node's own state.
	Error string `json:"error,omitempty"`
}

// Process is a process that has pinned memory. It may have exited since.
type Process struct {
	PID     int32  `json:"pid"`
	Command string `json:"command"`
	// Pinned counts each of its regions in full, as VmPin does.
	Pinned  uint64 `json:"pinned_bytes"`
	Regions int    `json:"regions"`
}

// Region is a pinned range.
type Region struct {
	PID     int32    `json:"pid"`
	Kind    string   `json:"kind"`
	Device  string   `json:"device,omitempty"`
	Address uint64   `json:"address"`
	Length  uint64   `json:"length_bytes"`
	Access  []string `json:"access"`
	Age     float64  `json:"age_seconds"`
	// Mapped is false if no process maps any of its pages: the sign of a leak.
	Mapped bool `json:"mapped"`
}
