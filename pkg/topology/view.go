package topology

import (
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// OpenFlags are the flags of every file that a View opens on the host.
const OpenFlags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_CLOEXEC

// maxAttrSize bounds a sysfs attribute, which is at most a page long.
const maxAttrSize = 64 << 10

// View is a Description joined with the host directories from which the
// changing state of its devices is read.
type View struct {
	// Description is immutable.
	*Description

	layOut sync.Once
	layout *Layout

	// mu is held for reading while a descriptor in dirs is in use.
	mu sync.RWMutex

	// dirs maps a device's index to its sysfs directory. Guarded by mu.
	dirs map[uint32]int

	// live holds the directory of each of Live. Guarded by mu.
	live []int

	// anchors maps a device's index to what Anchor gave it. Guarded by mu.
	anchors map[uint32]*anchor

	// generations maps a device's index to what SetGeneration gave it. Guarded by mu.
	generations map[uint32]uint32
}

// NewView returns the view of desc. dirs holds the sysfs directory of each of
// its devices, in order, and then of each of Live. NewView takes ownership of them, also when it fails.
func NewView(desc *Description, dirs []int) (*View, error) {
	var err error
	if desc.Version != Version {
		err = fmt.Errorf("RDMA device description has version %d, want %d: runsc and its sidecars must come from one build", desc.Version, Version)
	} else if len(dirs) != len(desc.Devices)+len(desc.Live) {
		err = fmt.Errorf("got %d sysfs directories for %d RDMA devices", len(dirs), len(desc.Devices))
	}
	if err != nil {
		for _, fd := range dirs {
			_ = unix.Close(fd)
		}
		return nil, err
	}
	v := &View{Description: desc, dirs: make(map[uint32]int, len(dirs)), anchors: make(map[uint32]*anchor)}
	for i, dev := range desc.Devices {
		v.dirs[dev.Index] = dirs[i]
	}
	v.live = dirs[len(desc.Devices):]
	return v, nil
}

// Close releases the host directories. Reads fail with ENODEV afterwards.
func (v *View) Close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, fd := range slices.AppendSeq(v.live, maps.Values(v.dirs)) {
		_ = unix.Close(fd)
	}
	for _, a := range v.anchors {
		a.close()
		a.dir, a.witness = -1, -1
	}
	v.dirs, v.live = nil, nil
}

// Device returns the device with the given index, or nil.
func (d *Description) Device(index uint32) *Device {
	for i := range d.Devices {
		if d.Devices[i].Index == index {
			return &d.Devices[i]
		}
	}
	return nil
}

// Port returns the port with the given number, or nil.
func (d *Device) Port(number uint32) *Port {
	for i := range d.Ports {
		if d.Ports[i].Number == number {
			return &d.Ports[i]
		}
	}
	return nil
}

// Dir returns the port's directory, relative to its device's.
func (p *Port) Dir() string { return fmt.Sprintf("ports/%d", p.Number) }

// reading bounds the threads and fds of this process that wait for a card's firmware.
var reading = make(chan struct{}, 16)

// ReadAttr returns the present contents of the attribute name, a path relative
// to the device's sysfs directory. An error is a bare unix.Errno.
func (v *View) ReadAttr(dev *Device, name string) (string, error) {
	if !fs.ValidPath(name) {
		return "", unix.EINVAL
	}
	reading <- struct{}{}
	defer func() { <-reading }()
	fd, err := v.open(dev, name)
	if err == unix.ENODEV {
		if _, present := v.Presence(dev); present {
			fd, err = v.open(dev, name)
		}
	}
	if err != nil {
		return "", err
	}
	defer func() { _ = unix.Close(fd) }()
	return readAll(fd)
}

// ReadLive returns the present contents of a file in one of Live.
func (v *View) ReadLive(dir, name string) (string, error) {
	reading <- struct{}{}
	defer func() { <-reading }()
	fd, err := v.openLive(dir, name)
	if err != nil {
		return "", err
	}
	defer func() { _ = unix.Close(fd) }()
	return readAll(fd)
}

func (v *View) openLive(dir, name string) (int, error) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	i := slices.IndexFunc(v.Live, func(d LiveDir) bool { return d.Path == dir && slices.Contains(d.Files, name) })
	if i < 0 || v.live == nil {
		return -1, unix.ENODEV
	}
	return unix.Openat(v.live[i], name, OpenFlags, 0)
}

// Interface returns the RDMA interface with that name, or nil.
func (d *Description) Interface(name string) *Interface {
	if i := slices.IndexFunc(d.Interfaces, func(iface Interface) bool { return iface.Name == name }); i >= 0 {
		return &d.Interfaces[i]
	}
	return nil
}

func readAll(fd int) (string, error) {
	var data []byte
	for buf := make([]byte, 512); len(data) < maxAttrSize; {
		n, err := unix.Read(fd, buf)
		if err == unix.EINTR {
			continue
		}
		if err != nil {
			return "", err
		}
		// sysfs fills the buffer if it can.
		if data = append(data, buf[:n]...); n < len(buf) {
			break
		}
	}
	return string(data), nil
}

func (v *View) open(dev *Device, name string) (int, error) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	dir, ok := v.dirs[dev.Index]
	if !ok {
		return -1, unix.ENODEV
	}
	fd, err := unix.Openat(dir, name, OpenFlags, 0)
	if err == unix.ENOENT {
		// The attribute was there when the device was described.
		err = unix.ENODEV
	}
	return fd, err
}

// PortState is enum ib_port_state.
type PortState uint8

// PortActive is the state of a port that can carry traffic.
const PortActive PortState = 4

// String returns the state's name as `rdma link` prints it.
func (s PortState) String() string {
	names := [...]string{"NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER"}
	if int(s) < len(names) {
		return names[s]
	}
	return "UNKNOWN"
}

// PortStatus is the state of a port at one moment.
type PortStatus struct {
	State     PortState
	PhysState uint8

	// The rest is set on InfiniBand only.
	CapFlags uint32
	LID      uint32
	SMLID    uint32
	LMC      uint8
}

// InfiniBand reports whether the port's link layer is InfiniBand.
func (p *Port) InfiniBand() bool { return p.LinkLayer == "InfiniBand" }

// PortStatus reads a port's present state from the host.
func (v *View) PortStatus(dev *Device, port *Port) (PortStatus, error) {
	var firstErr error
	// Each attribute begins with its number: "4: ACTIVE", "0x1".
	number := func(name string) uint64 {
		text, err := v.ReadAttr(dev, port.Dir()+"/"+name)
		text, _, _ = strings.Cut(strings.TrimSpace(text), ":")
		n, parseErr := strconv.ParseUint(text, 0, 32)
		if err == nil && parseErr != nil {
			err = unix.EIO
		}
		if firstErr == nil {
			firstErr = err
		}
		return n
	}
	status := PortStatus{State: PortState(number("state")), PhysState: uint8(number("phys_state"))}
	if port.InfiniBand() {
		status.CapFlags = uint32(number("cap_mask"))
		status.LID = uint32(number("lid"))
		status.SMLID = uint32(number("sm_lid"))
		status.LMC = uint8(number("lid_mask_count"))
	}
	return status, firstErr
}
