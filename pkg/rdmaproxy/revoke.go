package rdmaproxy

import (
	"encoding/binary"
	"fmt"
	"maps"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Stop begins a revoke. It waits for the requests that are running, turns away new
// ones, and stops the queue pairs. It reports whether there were any, whose flushed
// work the program may want a moment to see. Revoke must follow.
func (f *File) Stop() (hadQPs bool) {
	if !f.revocation.CompareAndSwap(nil, &revocation{done: make(chan struct{}), tombstones: make(Tombstones)}) {
		return false
	}
	f.closeGate()
	for _, o := range f.liveObjects() {
		o.mu.Lock()
		if o.typ == abi.ObjectQP && !o.dead {
			f.stopQP(o)
			hadQPs = true
		}
		o.mu.Unlock()
	}
	return hadQPs
}

// Revoke destroys the file's objects and returns its pins. Afterwards only destroys
// succeed. The caller takes away the file's mappings, and then closes it. It may be
// called once, after Stop.
func (f *File) Revoke() {
	objects := f.liveObjects()
	f.shutdown()
	revocation := f.revocation.Load()
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, o := range objects {
		revocation.tombstones[tombstoneKey(o.typ, o.handle)] = binary.NativeEndian.Uint64(o.events[:])
	}
	close(revocation.done)
}

// Tombstones returns those of a revoked file that the program has yet to destroy.
func (f *File) Tombstones() Tombstones {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.revocation.Load().tombstones)
}

// RestoreFile returns a file that has been revoked and closed. It is no container's.
func (s *Sandbox) RestoreFile(device Device, tombstones Tombstones) (*File, error) {
	d, ok := driver.Lookup(device.DriverID)
	if !ok {
		return nil, fmt.Errorf("driver %d is not supported", device.DriverID)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	f := &File{
		container: &Container{sandbox: s, config: ContainerConfig{ID: "(restored)"}, counts: newCounts(), closed: true},
		device:    device, table: s.tableLocked(d, s.config.Drivers),
	}
	f.revocation.Store(&revocation{done: make(chan struct{}), tombstones: tombstones})
	f.closeGate()
	f.Revoke()
	f.closeOnce.Do(func() {})
	return f, nil
}

// DeviceIsGone reports whether the host has parted the file from its device.
func (f *File) DeviceIsGone() bool {
	if !f.gate.Enter() {
		return false
	}
	defer f.gate.Leave()
	return f.deviceIsGone()
}
