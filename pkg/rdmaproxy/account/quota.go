package account

import (
	"cmp"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

// Resource is something that a sandbox can make the Sentry or the host hold.
type Resource uint8

// The resources. Those of rdma_cm are counted for the sandbox alone.
const (
	// Contexts counts open device files.
	Contexts Resource = iota
	EventFDs
	// Objects counts handles, multicast attachments and subscriptions to events.
	Objects
	// DeviceMemory is in bytes, and only reported: the device limits it.
	DeviceMemory

	CMChannels
	CMIDs
	// CMGroups counts multicast memberships.
	CMGroups
	// CMEvents counts events that were asked for and not read yet.
	CMEvents
	// CMBacklog adds up the listeners' backlogs.
	CMBacklog
	// cmFiles counts the channels that have a host file.
	cmFiles

	numResources
)

var quotas = [numResources]struct {
	plural string
	reason refusal.Reason
	most   uint64
	// memoryEach lowers the cap to one for so many bytes of the sandbox's memory limit. It is
	// several times what the largest record takes of the Sentry's heap.
	memoryEach uint64
}{
	Contexts:   {"open device files", refusal.Contexts, 2048, 0},
	EventFDs:   {"event files", refusal.EventFDs, 8192, 0},
	Objects:    {"objects", refusal.Objects, 1 << 19, 4 << 10},
	CMChannels: {"channels", refusal.CM, 8192, 0},
	CMIDs:      {"ids", refusal.CM, 1 << 16, 8 << 10},
	CMGroups:   {"multicast groups", refusal.CM, 4096, 0},
	CMEvents:   {"unread events", refusal.CM, 1 << 16, 0},
	CMBacklog:  {"waiting connections", refusal.CM, 1 << 18, 0},
}

// counts is what the sandbox and each container keep track of.
type counts struct {
	used     [numResources]uint64
	byKind   map[string]uint64
	refusals map[refusal.Reason]uint64
}

func newCounts() counts {
	return counts{byKind: make(map[string]uint64), refusals: make(map[refusal.Reason]uint64)}
}

// usualDevices is how many devices the caps on files are for.
const usualDevices = 8

// AllowFor raises the caps on files for a container with more devices. libfabric keeps every
// EFA device open in each process.
func (s *Sandbox) AllowFor(devices int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.devices.Store(max(s.devices.Load(), uint64(devices)))
}

// capOf takes the ledger's lock, and so comes before the sandbox's.
func (s *Sandbox) capOf(r Resource) uint64 {
	most := quotas[r].most
	if r == Contexts || r == EventFDs {
		most = most * max(s.devices.Load(), usualDevices) / usualDevices
	}
	most = cmp.Or(s.caps[r], most)
	if quotas[r].memoryEach == 0 {
		return most
	}
	return s.ledger.Affordable(most, quotas[r].memoryEach)
}

// +checklocks:s.mu
func (s *Sandbox) takeLocked(r Resource, n, most uint64) error {
	if used := s.counts.used[r]; n > most-min(most, used) {
		return refusal.New(quotas[r].reason, "needs %d more of the sandbox's %d %s", n, most, quotas[r].plural).Using("%d are in use", used)
	}
	s.counts.used[r] += n
	return nil
}

// Take counts something for the sandbox alone, or refuses.
func (s *Sandbox) Take(r Resource, n uint64) error {
	most := s.capOf(r)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.takeLocked(r, n, most)
}

// TakeUpTo takes as much of n as is left, and returns how much that was.
func (s *Sandbox) TakeUpTo(r Resource, n uint64) uint64 {
	most := s.capOf(r)
	s.mu.Lock()
	defer s.mu.Unlock()
	n = min(n, most-min(most, s.counts.used[r]))
	s.counts.used[r] += n
	return n
}

// Add counts something that exists already, and so cannot be refused.
func (s *Sandbox) Add(r Resource, n uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts.used[r] += n
}

// Give undoes Take or Add.
func (s *Sandbox) Give(r Resource, n uint64) { s.Add(r, -n) }

// Take counts something for the container and its sandbox, or refuses.
func (c *Container) Take(r Resource, n uint64) error {
	most := c.sandbox.capOf(r)
	c.sandbox.mu.Lock()
	defer c.sandbox.mu.Unlock()
	return c.takeLocked(r, n, most)
}

// +checklocks:c.sandbox.mu
func (c *Container) takeLocked(r Resource, n, most uint64) error {
	err := c.sandbox.takeLocked(r, n, most)
	if err == nil {
		c.counts.used[r] += n
	}
	return err
}

// Add counts something that exists already, and so cannot be refused.
func (c *Container) Add(r Resource, n uint64) {
	c.sandbox.mu.Lock()
	defer c.sandbox.mu.Unlock()
	c.sandbox.counts.used[r] += n
	c.counts.used[r] += n
}

// Give undoes Take or Add.
func (c *Container) Give(r Resource, n uint64) { c.Add(r, -n) }
