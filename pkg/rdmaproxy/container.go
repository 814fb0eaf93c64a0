package rdmaproxy

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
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

	files   map[*File]struct{}       // guarded by sandbox.mu
	devices map[string]*deviceCounts // guarded by sandbox.mu
	counts  counts                   // guarded by sandbox.mu
	closed  bool                     // guarded by sandbox.mu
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
	s.mu.Lock()
	defer s.mu.Unlock()
	s.containers = append(s.containers, c)
	return c
}

// SetMemoryLimit follows a change of the container's memory limit. Zero means none.
func (c *Container) SetMemoryLimit(bytes uint64) { c.account.SetMemoryLimit(bytes) }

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
	return region, c.report("pinning for a GPU", err)
}

// AdmitForkCopy sets room aside for a child's copy of pinned pages, until done.
func (c *Container) AdmitForkCopy(length uint64) (done func(), err error) {
	done, err = c.sandbox.ledger.AdmitCopy(length)
	return done, c.report("fork's copy of pinned pages", err)
}

// report logs and counts an answer of the proxy's own, and returns its errno.
// Other errors pass through.
func (c *Container) report(action string, err error) error {
	if limit, ok := errors.AsType[*pin.LimitError](err); ok {
		c.countRefusal(limit.Reason)
		c.sandbox.log.Topicf(string(limit.Reason), "container %s: refused %s: %v", c.config.ID, action, limit)
		if limit.Reason == ReasonRDMACgroup {
			return unix.EAGAIN
		}
		return unix.ENOMEM
	}
	if refusal, ok := errors.AsType[*driver.Refusal](err); ok {
		c.countRefusal(ReasonPolicy)
		c.sandbox.log.Topicf(action, "container %s: refused %s: %v", c.config.ID, action, refusal)
		return refusal.Errno
	}
	if declined, ok := errors.AsType[*driver.Declined](err); ok {
		c.sandbox.log.Notef(action, "container %s: declined %s: %v", c.config.ID, action, declined)
		return declined.Errno
	}
	return err
}
