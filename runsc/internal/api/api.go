// Package api defines the calls that runsc makes to the proxy in the Sentry.
package api

import (
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"gvisor.dev/gvisor/pkg/urpc"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/memcg"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/nodebudget"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/orders"
)

// Methods of the Sentry's control server. It has them only if the sandbox can
// have RDMA devices.
const (
	// SetCgroups takes Cgroups. It comes before the first AddContainer.
	SetCgroups = "RDMA.SetCgroups"
	// GetTerms returns a Standing.
	GetTerms = "RDMA.GetTerms"
	// JoinNode takes a Node. It follows SetCgroups, and comes again with a repair.
	JoinNode = "RDMA.JoinNode"
	// AddContainer takes a Container that is about to start or be restored.
	AddContainer = "RDMA.AddContainer"
	// SendFiles takes Files, where one call cannot carry all of a Container's.
	SendFiles = "RDMA.SendFiles"
	// WatchDevices takes Files: the results of probe.Anchors. It follows AddContainer.
	WatchDevices = "RDMA.WatchDevices"
	// UpdateContainer takes an Update.
	UpdateContainer = "RDMA.UpdateContainer"
	// GetStats takes a StatsQuery, and returns Stats.
	GetStats = "RDMA.GetStats"
	// Obey takes an Obedience, and returns Obeyed.
	Obey = "RDMA.Obey"
	// GetOrders returns the last orders.Book that the sandbox could read.
	GetOrders = "RDMA.GetOrders"
	// PageLazily takes Files, with the host's /dev/userfaultfd.
	PageLazily = "RDMA.PageLazily"
	// SetOutlet takes an Outlet.
	SetOutlet = "RDMA.SetOutlet"
)

// Cgroups holds the results of memcg.Open.
type Cgroups struct {
	urpc.FilePayload
	memcg.Layout
	// MaxMapCount is the host's vm.max_map_count.
	MaxMapCount int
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

// Outlet holds the file of a ratelog.Outlet.
type Outlet struct {
	urpc.FilePayload
	IsJournal bool
}

// Standing is a sandbox's place in the node's budget.
type Standing struct {
	nodebudget.Terms
	Joined bool
}

// Obedience has a sandbox read the node's orders again, and revoke what they keep out. Its file, if
// it has one, is a read-only mount of orders.Dir.
type Obedience struct {
	urpc.FilePayload
	// ContainerID is empty for all.
	ContainerID string
	Card        orders.Card
	// Revoke takes back all that is in this scope, whatever the orders say.
	Revoke bool
}

// Obeyed says how things stand in an Obedience's scope.
type Obeyed struct {
	// States holds the worst of each device.
	States map[string]account.Admission
	// Given names all that the containers have, whichever Card was asked about.
	Given []orders.Card
	// Revoked and Open count device files. One that is revoked is open until the host has freed all of it.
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
