// Package api defines the calls that runsc makes to the proxy in the Sentry.
package api

import (
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"gvisor.dev/gvisor/pkg/urpc"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/memcg"
)

// Methods of the Sentry's control server. It has them only if the sandbox can
// have RDMA devices.
const (
	// SetCgroups takes Cgroups. It comes before the first AddContainer.
	SetCgroups = "RDMA.SetCgroups"
	// GetTerms returns nodebudget.Terms.
	GetTerms = "RDMA.GetTerms"
	// JoinNode takes a Node. It follows SetCgroups.
	JoinNode = "RDMA.JoinNode"
	// AddContainer takes a Container that is about to start or be restored.
	AddContainer = "RDMA.AddContainer"
	// SendFiles takes Files, where one call cannot carry all of a Container's.
	SendFiles = "RDMA.SendFiles"
	// WatchDevices takes Files: for each of a container's devices, a file that cannot be
	// read once the host is removing it. It follows AddContainer.
	WatchDevices = "RDMA.WatchDevices"
	// UpdateContainer takes an Update.
	UpdateContainer = "RDMA.UpdateContainer"
	// GetStats takes a StatsQuery, and returns Stats.
	GetStats = "RDMA.GetStats"
	// Withdraw takes a Withdrawal, and returns Withdrawn.
	Withdraw = "RDMA.Withdraw"
)

// Cgroups holds the results of memcg.Open.
type Cgroups struct {
	urpc.FilePayload
	memcg.Layout
}

// Node holds a read-only mount of nodebudget.Dir, and then the files of Registry.Add.
type Node struct {
	urpc.FilePayload
	Record string
}

// MaxFiles is how many files one call can carry.
const MaxFiles = 128

// Files holds a part of a container's files.
type Files struct {
	urpc.FilePayload
	ID string
	// Sent counts those that came before.
	Sent int
}

// Container is what one container is given. If it has devices, the first file
// is the directory of their nodes, and the rest are for topology.NewView.
type Container struct {
	urpc.FilePayload
	ID   string
	Name string
	// Sent counts the files that came before, by SendFiles.
	Sent int

	// Topology is nil if the container has no devices.
	Topology *topology.Description
	// Nodes holds the spec's entries for the RDMA nodes.
	Nodes []specs.LinuxDevice
	// Refused holds the nodes that the container has but may not open.
	Refused []topology.CharDev

	// HasGPU says that its spec asks for one.
	HasGPU bool

	// MemoryLimit is 0 if the container has none of its own.
	MemoryLimit uint64
	// PinLimit, unless it is zero, lowers its budget.
	PinLimit pin.Limit
	// Resources is linux.resources.rdma, by device name.
	Resources map[string]specs.LinuxRdma
	// Annotations holds the proxy's.
	Annotations map[string]string
}

// Withdrawal changes who has which devices.
type Withdrawal struct {
	// ContainerID and Device are empty for all.
	ContainerID, Device string
	// Admission is set first, if it is not nil.
	Admission *account.Admission
	Revoke    bool
}

// Withdrawn says how things stand in a Withdrawal's scope.
type Withdrawn struct {
	// Devices names those in the scope. If Device is unknown, it is empty and nothing has changed.
	Devices []string
	// Given names all that the containers have.
	Given []string
	// Revoked and Open count device files.
	Revoked, Open int
	// Pinned adds up the regions and queues that are left.
	Pinned uint64
	// Abandoned is what the host would not let go of, in the whole sandbox.
	Abandoned uint64
}

// Update announces that the memory limit of a container, or of the sandbox, may
// have changed.
type Update struct {
	ID          string
	MemoryLimit uint64
}
