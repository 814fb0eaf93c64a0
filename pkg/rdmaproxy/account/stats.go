package account

import (
	"cmp"
	"maps"
	"slices"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

// Totals holds the figures of a sandbox or of a container.
type Totals struct {
	pin.Usage
	// Used is indexed by Resource.
	Used [numResources]uint64
	// Objects counts live objects by their kind.
	Objects  map[string]uint64
	Refusals map[refusal.Reason]uint64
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

// Totals returns the sandbox's figures. Its cost does not grow with them.
func (s *Sandbox) Totals() Totals {
	usage := s.ledger.Usage()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts.totals(usage)
}

// Totals returns the container's figures.
func (c *Container) Totals() Totals {
	usage := c.pins.Usage()
	c.sandbox.mu.Lock()
	defer c.sandbox.mu.Unlock()
	return c.counts.totals(usage)
}

func (c *counts) totals(usage pin.Usage) Totals {
	t := Totals{Usage: usage, Used: c.used, Objects: maps.Clone(c.byKind), Refusals: maps.Clone(c.refusals)}
	maps.DeleteFunc(t.Objects, func(_ string, n uint64) bool { return n == 0 })
	return t
}

// Containers returns the figures and the regions of each running container.
func (s *Sandbox) Containers() []ContainerStats {
	s.mu.Lock()
	containers := slices.Clone(s.containers)
	s.mu.Unlock()
	stats := make([]ContainerStats, len(containers))
	for i, c := range containers {
		stats[i] = ContainerStats{ID: c.config.ID, Name: c.config.Name, Totals: c.Totals(), Regions: c.pins.Regions(), Peers: c.peers()}
	}
	return stats
}

func (c *Container) peers() (peers []Peer) {
	c.sandbox.mu.Lock()
	devices := slices.Collect(maps.Values(c.devices))
	c.sandbox.mu.Unlock()
	for _, d := range devices {
		d.container.sandbox.mu.Lock()
		for to, objects := range d.peers {
			peers = append(peers, Peer{d.name, to.String(), objects})
		}
		d.container.sandbox.mu.Unlock()
	}
	slices.SortFunc(peers, func(a, b Peer) int { return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.Address, b.Address)) })
	return peers
}
