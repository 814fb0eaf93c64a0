package rdmaproxy

import (
	"cmp"
	"maps"
	"slices"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Totals holds the figures of a sandbox or of a container.
type Totals struct {
	pin.Usage
	Contexts, EventFDs uint64
	// Objects counts live objects by abi.Object's name.
	Objects map[string]uint64
	// QueueMemory is what host drivers have allocated for rings, in bytes.
	QueueMemory uint64
	// DeviceMemory is what is registered from dma-bufs or allocated on a NIC, in bytes.
	DeviceMemory uint64
	Refusals     map[pin.Reason]uint64
}

// ContainerStats holds everything about one container.
type ContainerStats struct {
	ID, Name string
	Totals   Totals
	Regions  []pin.RegionInfo
	Peers    []Peer
}

// Peer is a destination that a container has set up.
type Peer struct {
	Device, Address string
	// Objects counts the queue pairs and address handles that lead there.
	Objects int
}

// Pinned returns the bytes of distinct pages that the sandbox has pinned.
func (s *Sandbox) Pinned() uint64 { return s.ledger.Usage().Pinned }

// Locked returns the VmPin of an address space, as Task.AddressSpace names it.
func (s *Sandbox) Locked(addressSpace any) uint64 { return s.ledger.Locked(addressSpace) }

// Verbs counts the requests of one op that ended in one way.
func (s *Sandbox) Verbs(op abi.Op, result Result) uint64 { return s.verbs[op][result].Load() }

// Totals returns the sandbox's figures. Its cost does not grow with them.
func (s *Sandbox) Totals() Totals { return s.totals(s.ledger.Usage(), &s.counts) }

// Containers returns the figures and the regions of each running container.
func (s *Sandbox) Containers() []ContainerStats {
	s.mu.Lock()
	containers := slices.Clone(s.containers)
	s.mu.Unlock()
	stats := make([]ContainerStats, len(containers))
	for i, c := range containers {
		stats[i] = ContainerStats{
			ID: c.config.ID, Name: c.config.Name,
			Totals: c.Totals(), Regions: c.account.Regions(), Peers: c.peers(),
		}
	}
	return stats
}

// Totals returns the container's figures.
func (c *Container) Totals() Totals { return c.sandbox.totals(c.account.Usage(), &c.counts) }

// Abandoned returns the bytes that stay pinned, since the host would not destroy
// their objects.
func (s *Sandbox) Abandoned() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.abandoned
}

func (c *Container) peers() (peers []Peer) {
	c.sandbox.mu.Lock()
	for name, d := range c.devices {
		for to, objects := range d.peers {
			peers = append(peers, Peer{name, to.String(), objects})
		}
	}
	c.sandbox.mu.Unlock()
	slices.SortFunc(peers, func(a, b Peer) int { return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.Address, b.Address)) })
	return peers
}

func (s *Sandbox) totals(usage pin.Usage, c *counts) Totals {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := Totals{
		Usage: usage, Contexts: c.used[contexts], EventFDs: c.used[eventFDs], Objects: make(map[string]uint64),
		QueueMemory: c.used[queueMemory], DeviceMemory: c.used[deviceMemory], Refusals: maps.Clone(c.refusals),
	}
	for typ, n := range c.byType {
		if n > 0 {
			t.Objects[typ.String()] += n
		}
	}
	return t
}
