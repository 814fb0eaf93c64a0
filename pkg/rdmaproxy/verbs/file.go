package verbs

import (
	"sync"
	"sync/atomic"

	gsync "gvisor.dev/gvisor/pkg/sync"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// File is one open uverbs file. Its methods may be called concurrently.
type File struct {
	proxy     *Proxy
	container *account.Container
	device    *account.Device
	driverID  uint32
	near      uint64
	host      Host
	table     *abi.Table
	driver    driver.Context
	traits    *driver.Driver

	// phase, gate and advancing are explained in life.go.
	phase     atomic.Uint32
	gate      gsync.Gate
	advancing sync.Mutex
	// emptied is closed in the phase of that name.
	emptied    chan struct{}
	hasContext atomic.Bool

	// moving is read-locked while a region moves to other pages, or a queue pair ends. It keeps
	// the windows from growing meanwhile. qpWindows counts those that bind to a queue pair.
	moving             sync.RWMutex
	windows, qpWindows atomic.Int64

	// ownDomain holds the proxy's own address handles, which are the keys of ownPaths. It is nil until there is one.
	ownDomain atomic.Pointer[uint64]
	ownPaths  sync.Map

	mu sync.Mutex
	// +checklocks:mu
	objects map[uint32]*object
	// +checklocks:mu
	queues map[uint64]*queue
	// +checklocks:mu
	serial uint64
	// +checklocks:mu
	shared map[sharedKey]*sharedPin
	// tombstones is nil unless the file is revoked.
	// +checklocks:mu
	tombstones Tombstones
	// hostRefs counts what keeps the host's file open: its fd, and each mapping.
	// +checklocks:mu
	hostRefs int
	// orphans are pins that the host may reach until its file is closed.
	// +checklocks:mu
	orphans []holding
}

// Open puts the proxy in front of a host file that was just opened. The File
// owns host, and so does a failed Open.
func (p *Proxy) Open(c *account.Container, device Device, host Host) (*File, error) {
	f, err := p.newFile(c, device, host)
	if err == nil {
		err = f.device.Open()
	}
	if err != nil {
		host.Close()
		return nil, c.Report("open "+device.Name, err)
	}
	return f, nil
}

func (p *Proxy) newFile(c *account.Container, device Device, host Host) (*File, error) {
	d, ok := driver.Lookup(device.DriverID)
	if !ok {
		return nil, refusal.Unsupported("driver %d is not supported", device.DriverID)
	}
	options := p.config.Drivers
	if options.DEVX == driver.DEVXFull && c.Rules().IsSealed() {
		options.DEVX = driver.DEVXFiltered
	}
	return &File{
		proxy: p, container: c, device: c.Device(device.Name), driverID: device.DriverID, near: device.Near, host: host,
		table: p.table(d, options), driver: d.NewContext(options), traits: d,
		emptied: make(chan struct{}), objects: make(map[uint32]*object), queues: make(map[uint64]*queue), hostRefs: 1,
	}, nil
}
