package topology

import (
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"
)

// anchor is how a view finds a device again after the host has reloaded its driver.
type anchor struct {
	// dir holds the directories infiniband and infiniband_verbs, whenever they exist.
	dir int
	// witness is an attribute of the uverbs node, or -1. It goes first when a device is removed,
	// while the device itself may stay for as long as a file is open.
	witness int
	reloads int
}

func (a *anchor) close() { _, _ = unix.Close(a.dir), unix.Close(a.witness) }

func (a *anchor) isPresent() bool {
	_, err := unix.Pread(a.witness, make([]byte, 1), 0)
	return err == nil
}

// Anchor gives the view one of the results of probe.Anchors, which it then owns.
func (v *View) Anchor(dev *Device, dir int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	a := &anchor{dir: dir, witness: -1}
	v.anchors[dev.Index] = a
	v.findLocked(dev, a)
}

// Presence reports whether the host has a device now, and how often it has come back.
func (v *View) Presence(dev *Device) (reloads int, present bool) {
	v.mu.RLock()
	a := v.anchors[dev.Index]
	if present = a == nil || a.isPresent(); a != nil {
		reloads = a.reloads
	}
	v.mu.RUnlock()
	if present {
		return reloads, true
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.dirs == nil {
		return a.reloads, false
	}
	if present = a.isPresent(); !present && v.findLocked(dev, a) {
		a.reloads, present = a.reloads+1, true
	}
	return a.reloads, present
}

// findLocked takes up a device only if the container's node leads to the same card as before.
func (v *View) findLocked(dev *Device, a *anchor) bool {
	node := "infiniband_verbs/" + dev.HostUverbs
	witness, err := unix.Openat(a.dir, node+"/dev", OpenFlags, 0)
	if err != nil {
		return false
	}
	numbers, _ := readAll(witness)
	name := ""
	if fd, err := unix.Openat(a.dir, node+"/ibdev", OpenFlags, 0); err == nil {
		name, _ = readAll(fd)
		name = strings.TrimSpace(name)
		_ = unix.Close(fd)
	}
	// Software devices share one anchor, so only the name tells them apart.
	dir := -1
	if strings.TrimSpace(numbers) == fmt.Sprintf("%d:%d", dev.Uverbs.Major, dev.Uverbs.Minor) && fs.ValidPath(name) && (dev.BusID() != "" || name == dev.Name) {
		dir, _ = unix.Openat(a.dir, "infiniband/"+name, OpenFlags, 0)
	}
	if dir < 0 {
		_ = unix.Close(witness)
		return false
	}
	_, _ = unix.Close(a.witness), unix.Close(v.dirs[dev.Index])
	a.witness, v.dirs[dev.Index] = witness, dir
	return true
}

// DeviceOnHost returns the device that the host knows by an index and a node GUID, or nil. A
// reload changes the index. Virtual functions often share the GUID zero.
func (v *View) DeviceOnHost(index uint32, guid uint64) *Device {
	if dev := v.Device(index); dev != nil {
		return dev
	}
	for i := range v.Devices {
		if dev := &v.Devices[i]; guid != 0 && dev.NodeGUID == guid {
			if reloads, present := v.Presence(dev); present && reloads > 0 {
				return dev
			}
		}
	}
	return nil
}
