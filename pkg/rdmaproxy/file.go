package rdmaproxy

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
	gsync "gvisor.dev/gvisor/pkg/sync"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// File is one open uverbs file. Its methods may be called concurrently.
type File struct {
	container    *Container
	device       Device
	deviceCounts *deviceCounts
	host         Host
	table        *abi.Table
	driver       driver.Context
	// addressesInRing is the driver's AddressesInRing.
	addressesInRing bool

	// gate lets shutdown wait for running requests, and never makes one wait.
	gate                              gsync.Gate
	gateOnce, shutdownOnce, closeOnce sync.Once
	// revocation is set before the gate closes, if that is for a revoke.
	revocation atomic.Pointer[revocation]
	hasContext atomic.Bool

	// moving is read-locked while a region moves to other pages, and keeps windows
	// from growing meanwhile.
	moving  sync.RWMutex
	windows atomic.Int64

	mu      sync.Mutex
	objects map[uint32]*object       // guarded by mu
	queues  map[uint64]*queue        // guarded by mu
	serial  uint64                   // guarded by mu
	shared  map[sharedKey]*sharedPin // guarded by mu
}

// Open puts the proxy in front of a host file that was just opened. The File
// owns host, and so does a failed Open.
func (c *Container) Open(device Device, host Host) (*File, error) {
	f, err := c.open(device, host)
	if err != nil {
		host.Close()
		return nil, c.Report("open "+device.Name, err)
	}
	return f, nil
}

func (c *Container) open(device Device, host Host) (*File, error) {
	d, ok := driver.Lookup(device.DriverID)
	if !ok {
		return nil, driver.Unsupported("driver %d is not supported", device.DriverID)
	}
	s := c.sandbox
	f := &File{
		container: c, device: device, host: host, driver: d.NewContext(c.driverOptions()), addressesInRing: d.AddressesInRing,
		objects: make(map[uint32]*object), queues: make(map[uint64]*queue),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.frozen > 0:
		return nil, ErrFrozen
	case c.closed:
		return nil, unix.ENXIO
	}
	if err := c.admissionLocked(device.Name).check(device.Name); err != nil {
		return nil, err
	}
	if err := c.takeLocked(contexts, 1, s.config.Caps.Contexts); err != nil {
		return nil, err
	}
	if c.devices[device.Name] == nil {
		c.devices[device.Name] = &deviceCounts{limit: c.config.DeviceLimits[device.Name], qps: make(map[uint32]int), peers: make(map[peer]int)}
	}
	f.table, f.deviceCounts = s.tableLocked(d, c.driverOptions()), c.devices[device.Name]
	c.files[f] = struct{}{}
	return f, nil
}

func (f *File) checkAdmission() error {
	return f.container.Admission(f.device.Name).check(f.device.Name)
}
