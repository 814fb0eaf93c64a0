package rdmaproxy

import (
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
)

// ErrFrozen is Open's answer while a checkpoint is being taken.
var ErrFrozen = errors.New("a checkpoint is being taken")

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
	Ports PortTables
}

// DeviceLimit holds the limits of Linux's rdma cgroup. Nil means none.
type DeviceLimit struct {
	Handles, Objects *uint32
}

// Container is one container's share of the proxy. What is done through a file
// is charged to the container that opened it.
type Container struct {
	sandbox *Sandbox
	config  ContainerConfig
	account *pin.Account
	// verbRate is nil without a limit.
	verbRate *rate.Limiter

	files    map[*File]struct{}       // guarded by sandbox.mu
	devices  map[string]*deviceCounts // guarded by sandbox.mu
	counts   counts                   // guarded by sandbox.mu
	closed   bool                     // guarded by sandbox.mu
	refusals []Refusal                // guarded by sandbox.mu; the latest
}

// NewContainer adds a container.
func (s *Sandbox) NewContainer(config ContainerConfig) *Container {
	c := &Container{
		sandbox: s,
		config:  config,
		account: s.ledger.NewAccount(config.MemoryLimit, config.PinLimit),
		files:   make(map[*File]struct{}),
		devices: make(map[string]*deviceCounts),
		counts:  newCounts(),
	}
	if perSecond := config.Rules.VerbRate; perSecond != 0 {
		c.verbRate = rate.NewLimiter(rate.Limit(perSecond), int(perSecond))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.containers = append(s.containers, c)
	return c
}

// SetMemoryLimit follows a change of the container's memory limit. Zero means none.
func (c *Container) SetMemoryLimit(bytes uint64) { c.account.SetMemoryLimit(bytes) }

// Throttle delays a control verb that is past the container's rate. It fails only
// if wait does, which receives from its argument.
func (c *Container) Throttle(wait func(<-chan struct{}) error) error {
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
	err := wait(due)
	if err != nil {
		turn.Cancel()
	}
	return err
}

// driverOptions leaves out what strict rules could not check.
func (c *Container) driverOptions() driver.Options {
	options := c.sandbox.config.Drivers
	options.DEVX = options.DEVX && !c.config.Rules.Strict
	return options
}

// OwnsQP reports whether the container has a queue pair of that number on a device.
func (c *Container) OwnsQP(device string, qpn uint32) bool {
	c.sandbox.mu.Lock()
	defer c.sandbox.mu.Unlock()
	d := c.devices[device]
	return d != nil && d.qps[qpn] > 0
}

// PinForGPU pins and charges sandbox memory that a GPU driver is about to pin.
// The caller settles the region after the host call, and releases it at the end.
func (c *Container) PinForGPU(src pin.Source, start, length uint64, writable bool) (*pin.Region, error) {
	region, err := c.account.Pin(src, pin.Request{Start: start, Length: length, Writable: writable, Purpose: pin.ForGPU})
	return region, c.Report("pinning for a GPU", err)
}

// AdmitForkCopy sets room aside for a child's copy of pinned pages, until done.
func (c *Container) AdmitForkCopy(length uint64) (done func(), err error) {
	done, err = c.sandbox.ledger.AdmitCopy(length)
	return done, c.Report("fork's copy of pinned pages", err)
}
