package account

import (
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

// DeviceLimit holds the limits of Linux's rdma cgroup. Nil means none.
type DeviceLimit struct {
	Handles, Objects *uint32
}

// Device is one container's use of one device.
type Device struct {
	container *Container
	name      string
	limit     DeviceLimit

	// +checklocks:container.sandbox.mu
	admission Admission
	// +checklocks:container.sandbox.mu
	handles uint32
	// +checklocks:container.sandbox.mu
	objects uint32
	// +checklocks:container.sandbox.mu
	qps map[uint32]int
	// peers counts the queue pairs and address handles that lead to each peer.
	// +checklocks:container.sandbox.mu
	peers map[reach.Peer]int
}

// Device returns the container's use of the device with that name.
func (c *Container) Device(name string) *Device {
	c.sandbox.mu.Lock()
	defer c.sandbox.mu.Unlock()
	if c.devices[name] == nil {
		c.devices[name] = &Device{container: c, name: name, limit: c.config.DeviceLimits[name], qps: make(map[uint32]int), peers: make(map[reach.Peer]int)}
	}
	return c.devices[name]
}

// Name returns the device's.
func (d *Device) Name() string { return d.name }

// Container returns whose use this is.
func (d *Device) Container() *Container { return d.container }

// Checker holds paths on the device against the container's rules.
func (d *Device) Checker() reach.Checker {
	return reach.Checker{Rules: d.container.Rules(), Ports: d.container.config.Ports, Device: d.name}
}

// Open takes one of the container's Contexts, if it may open the device now.
func (d *Device) Open() error {
	most := d.container.sandbox.capOf(Contexts)
	d.container.sandbox.mu.Lock()
	defer d.container.sandbox.mu.Unlock()
	switch {
	case d.container.sandbox.frozen > 0:
		return ErrFrozen
	case d.container.closed:
		return unix.ENXIO
	case d.admission != Admitted:
		return d.admission.check(d.name)
	}
	return d.container.takeLocked(Contexts, 1, most)
}

// TakeHandle counts a file that has a context on the device.
func (d *Device) TakeHandle() error {
	d.container.sandbox.mu.Lock()
	defer d.container.sandbox.mu.Unlock()
	err := d.checkCgroupLimit("hca_handle", d.handles, d.limit.Handles)
	if err == nil {
		d.handles++
	}
	return err
}

// GiveHandle undoes TakeHandle.
func (d *Device) GiveHandle() {
	d.container.sandbox.mu.Lock()
	defer d.container.sandbox.mu.Unlock()
	d.handles--
}

// TakeObject counts an object of some kind, such as "qp".
func (d *Device) TakeObject(kind string) error {
	most := d.container.sandbox.capOf(Objects)
	d.container.sandbox.mu.Lock()
	defer d.container.sandbox.mu.Unlock()
	if err := d.checkCgroupLimit("hca_object", d.objects, d.limit.Objects); err != nil {
		return err
	}
	if err := d.container.takeLocked(Objects, 1, most); err != nil {
		return err
	}
	d.objects++
	d.container.sandbox.counts.byKind[kind]++
	d.container.counts.byKind[kind]++
	return nil
}

// GiveObject undoes TakeObject.
func (d *Device) GiveObject(kind string) {
	d.container.sandbox.mu.Lock()
	defer d.container.sandbox.mu.Unlock()
	d.objects--
	d.container.sandbox.counts.used[Objects]--
	d.container.sandbox.counts.byKind[kind]--
	d.container.counts.used[Objects]--
	d.container.counts.byKind[kind]--
}

func (d *Device) checkCgroupLimit(name string, used uint32, limit *uint32) error {
	if limit == nil || used < *limit {
		return nil
	}
	return refusal.New(refusal.RDMACgroup, "%d of the container's %s limit of %d on %s are in use", used, name, *limit, d.name)
}

// CountQP adds delta to the queue pairs that have a number.
func (d *Device) CountQP(qpn uint32, delta int) {
	d.container.sandbox.mu.Lock()
	defer d.container.sandbox.mu.Unlock()
	addTo(d.qps, qpn, delta)
}

// OwnsQP reports whether the container has a queue pair of that number.
func (d *Device) OwnsQP(qpn uint32) bool {
	d.container.sandbox.mu.Lock()
	defer d.container.sandbox.mu.Unlock()
	return d.qps[qpn] > 0
}

// CountPeer adds delta to the objects that lead to a peer.
func (d *Device) CountPeer(peer reach.Peer, delta int) {
	d.container.sandbox.mu.Lock()
	defer d.container.sandbox.mu.Unlock()
	addTo(d.peers, peer, delta)
}

func addTo[K comparable](counts map[K]int, key K, delta int) {
	if counts[key] += delta; counts[key] == 0 {
		delete(counts, key)
	}
}
