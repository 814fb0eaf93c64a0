package account

import (
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
)

// ContainerConfig describes a container.
type ContainerConfig struct {
	ID, Name string
	// MemoryLimit is the container's own, or zero.
	MemoryLimit uint64
	// PinLimit, if set, can lower the container's pin budget.
	PinLimit pin.Limit
	// DeviceLimits holds the spec's linux.resources.rdma, by device name.
	DeviceLimits map[string]DeviceLimit
	// Rules say whom the container may reach. Those for sources and partitions need Ports.
	Rules reach.Rules
	Ports reach.Ports
}

// Container is one container's share. What is done through a file is charged to the
// container that opened it.
type Container struct {
	sandbox *Sandbox
	config  ContainerConfig
	pins    *pin.Account
	// verbRate is nil without a limit.
	verbRate *rate.Limiter

	// +checklocks:sandbox.mu
	devices map[string]*Device
	// +checklocks:sandbox.mu
	counts counts
	// +checklocks:sandbox.mu
	closed bool
	// +checklocks:sandbox.mu
	refusals []Refusal
}

// NewContainer adds a container.
func (s *Sandbox) NewContainer(config ContainerConfig) *Container {
	c := &Container{
		sandbox: s, config: config, pins: s.ledger.NewAccount(config.MemoryLimit, config.PinLimit),
		devices: make(map[string]*Device), counts: newCounts(),
	}
	if perSecond := config.Rules.VerbRate; perSecond != 0 {
		c.verbRate = rate.NewLimiter(rate.Limit(perSecond), int(perSecond))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.containers = append(s.containers, c)
	return c
}

// Nobody returns a closed container, to own the files that a checkpoint has brought back.
func (s *Sandbox) Nobody() *Container {
	c := s.NewContainer(ContainerConfig{ID: "(restored)"})
	c.Close()
	return c
}

// Close lets the container open nothing more. What it holds stays counted until it is given back.
func (c *Container) Close() {
	c.sandbox.mu.Lock()
	defer c.sandbox.mu.Unlock()
	c.closed = true
	c.sandbox.containers = slices.DeleteFunc(c.sandbox.containers, func(other *Container) bool { return other == c })
}

// ID returns the container's.
func (c *Container) ID() string { return c.config.ID }

// Pins returns the container's part of the ledger.
func (c *Container) Pins() *pin.Account { return c.pins }

// Rules returns whom the container may reach.
func (c *Container) Rules() *reach.Rules { return &c.config.Rules }

// Throttle delays a control verb that is past the container's rate. It fails only if w does.
func (c *Container) Throttle(w interface{ Wait(<-chan struct{}) error }) error {
	if c.verbRate == nil {
		return nil
	}
	turn := c.verbRate.Reserve()
	delay := turn.Delay()
	if delay == 0 {
		return nil
	}
	due := make(chan struct{})
	defer time.AfterFunc(delay, func() { close(due) }).Stop()
	err := w.Wait(due)
	if err != nil {
		turn.Cancel()
	}
	return err
}
