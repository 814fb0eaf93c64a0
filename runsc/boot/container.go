package boot

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/cm"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/netdev"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/uverbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
)

// deletePatience is how long the end of a container waits for its pins to come back.
const deletePatience = time.Second

// container is what one container was given.
type container struct {
	id, name string
	account  *account.Container
	// topology is empty, not nil, if the container has no devices.
	topology *topology.Description
	refused  []topology.CharDev
	nodes    []specs.LinuxDevice
	// view is nil if the container has no devices.
	view *topology.View

	// mu is held for reading while nodeDir is in use.
	mu sync.RWMutex
	// nodeDir holds the host's nodes for topology. It is -1 if there are none, and
	// once the container is gone. Guarded by mu.
	nodeDir int

	// reloads holds what the last review knew of each device's. Guarded by proxy.reviewMu.
	reloads map[uint32]int
}

// addContainer owns fds, which are the files of args, also when it fails.
func (p *proxy) addContainer(args *api.Container, fds []int) error {
	c := &container{id: args.ID, name: args.Name, topology: new(topology.Description), refused: args.Refused, nodes: args.Nodes, nodeDir: -1,
		reloads: make(map[uint32]int)}
	// An earlier start of this container may have failed.
	p.ContainerDestroyed(c.id)
	rules, err := p.rulesOf(args)
	if err != nil {
		closeAll(fds)
		return err
	}
	if len(fds) > 0 && args.Topology != nil {
		view, err := topology.NewView(args.Topology, fds[1:])
		if err != nil {
			closeAll(fds[:1])
			return err
		}
		c.topology, c.view, c.nodeDir = args.Topology, view, fds[0]
		p.views.Add(c.id, args.Name, view)
		p.account.AllowFor(len(view.Devices))
	} else {
		closeAll(fds)
	}
	limits := make(map[string]account.DeviceLimit)
	for name, limit := range args.Resources {
		limits[name] = account.DeviceLimit{Handles: limit.HcaHandles, Objects: limit.HcaObjects}
	}
	c.account = p.account.NewContainer(account.ContainerConfig{
		ID: c.id, Name: args.Name, MemoryLimit: p.unenforced(c.id, args.MemoryLimit), PinLimit: args.PinLimit, DeviceLimits: limits,
		Rules: rules, Ports: portTables{c.view},
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.containers[c.id] = c
	return nil
}

func (p *proxy) allContainers() []*container {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.containers))
}

// container returns nil for an unknown ID.
func (p *proxy) container(id string) *container {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.containers[id]
}

// ContainerStarting implements boot.Extension.ContainerStarting.
func (p *proxy) ContainerStarting(id string) error {
	p.mu.Lock()
	k, c := p.kernel, p.containers[id]
	p.mu.Unlock()
	if c == nil {
		return nil
	}
	return p.attach(c, k)
}

// ContainerDestroyed implements boot.Extension.ContainerDestroyed.
func (p *proxy) ContainerDestroyed(id string) {
	p.mu.Lock()
	c := p.containers[id]
	delete(p.containers, id)
	closeAll(p.sent[id])
	delete(p.sent, id)
	p.mu.Unlock()
	if c == nil {
		return
	}
	p.views.Remove(id)
	c.closeHostFiles()
	c.account.Close()
	p.awaitOpens()
	// A file that lives on in a sibling must not hold the device.
	p.files.Revoke(func(o uverbs.Owner) bool { return o.Container == c.account }).Wait(deletePatience)
}

// attach makes the container's devices and their network interfaces known to the
// kernel. It may run more than once.
func (p *proxy) attach(c *container, k *kernel.Kernel) error {
	p.attachMu.Lock()
	defer p.attachMu.Unlock()
	var nodes []topology.CharDev
	for _, dev := range c.topology.Devices {
		nodes = append(nodes, dev.Uverbs)
	}
	if c.topology.CM != nil {
		nodes = append(nodes, *c.topology.CM)
	}
	for _, node := range nodes {
		if !p.registerDevice(k.VFS(), node) {
			return fmt.Errorf("rdmaproxy: the numbers of %s (%d:%d) belong to another device in the sandbox", node.Path(), node.Major, node.Minor)
		}
	}
	for _, node := range c.refused {
		p.registerDevice(k.VFS(), node)
	}
	return netdev.AddDummies(k.RootNetworkNamespace().Stack(), c.topology.Interfaces)
}

// openHost opens one of the container's nodes on the host.
func (c *container) openHost(node topology.CharDev, flags int) (int, error) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.nodeDir < 0 {
		return -1, unix.ENXIO
	}
	fd, err := unix.Openat(c.nodeDir, node.Name, flags, 0)
	if err != nil {
		return -1, err
	}
	// Without root, nodeDir is the host's own directory, where a name may stand
	// for other numbers than in the spec.
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFCHR || stat.Rdev != unix.Mkdev(node.Major, node.Minor) {
		_ = unix.Close(fd)
		return -1, unix.ENXIO
	}
	return fd, nil
}

func (c *container) closeHostFiles() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nodeDir >= 0 {
		_ = unix.Close(c.nodeDir)
		c.nodeDir = -1
	}
}

func (c *container) isGone() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.nodeDir < 0
}

// Account implements cm.Grant.Account.
func (c *container) Account() *account.Container { return c.account }

// Device implements cm.Grant.Device. A channel that outlives the container, in the hands of a
// sibling, has none.
func (c *container) Device(index uint32, guid uint64) (cm.Device, bool) {
	if c.isGone() {
		return cm.Device{}, false
	}
	dev := c.view.DeviceOnHost(index, guid)
	if dev == nil {
		return cm.Device{}, false
	}
	return cm.Device{Device: c.account.Device(dev.Name), IWARP: dev.Protocol == "iw", ShownIndex: c.view.ShownIndex(dev.Index)}, true
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
