// Package topology describes the host's RDMA devices, and the part of them
// that one container may see.
//
// runsc calls probe.Collect on the host when a container starts, and sends the
// Description and its files to the Sentry, which joins them in a View.
package topology

import (
	"fmt"
	"net/netip"
	"path"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/rdma"
)

// Version is the version of Description's JSON form.
const Version = 2

// Description is what one container may see of the host's RDMA stack.
type Description struct {
	Version int `json:"version"`

	// VerbsABI is the version of the kernel's uverbs ABI.
	VerbsABI uint64 `json:"verbs_abi"`

	// Exclusive is whether each device belongs to one network namespace.
	Exclusive bool `json:"exclusive"`

	// Devices are the container's devices, in order of Index.
	Devices []Device `json:"devices"`

	// CM is the rdma_cm node, or nil if the container was not given it.
	CM *CharDev `json:"cm,omitempty"`

	// Interfaces are the network interfaces in the container's network
	// namespace that carry the devices' traffic.
	Interfaces []Interface `json:"interfaces,omitempty"`

	// PCI holds the PCI functions of the devices and of the host's GPUs, and
	// the bridges above them. It is nil if no device has a PCI parent.
	PCI *rdma.Snapshot `json:"pci,omitempty"`

	// NUMA is nil on a host that has no nodes in sysfs.
	NUMA *NUMA `json:"numa,omitempty"`

	// Files holds more of the host's sysfs, by the path under /sys.
	Files map[string]string `json:"files,omitempty"`

	// Live holds directories of it whose files change.
	Live []LiveDir `json:"live,omitempty"`

	// HugePageKiB is the size of the host's hugetlb pages by default, or 0.
	HugePageKiB uint64 `json:"huge_page_kib,omitempty"`
}

// LiveDir is a directory that the Sentry reads on the host.
type LiveDir struct {
	// Path is under /sys, and Files are under Path.
	Path  string   `json:"path"`
	Files []string `json:"files"`
}

// HugePagesDir is the Path of the host's pools of hugetlb pages.
const HugePagesDir = "kernel/mm/hugepages"

// CharDev is a character device under /dev/infiniband.
type CharDev struct {
	// Name is the node's name in the container, such as "uverbs0".
	Name  string `json:"name"`
	Major uint32 `json:"major"`
	Minor uint32 `json:"minor"`

	// ABI is the version of the node's ABI; for uverbs, of the driver's part.
	ABI uint64 `json:"abi"`
}

// Path returns the node's usual path.
func (c CharDev) Path() string { return DevDir + "/" + c.Name }

// DevDir is the directory of RDMA device nodes.
const DevDir = "/dev/infiniband"

// Device is one RDMA device.
type Device struct {
	// Name is the device's name, such as "mlx5_0".
	Name string `json:"name"`

	// Index is the kernel's index of the device. It outlives a renaming and a
	// move to another namespace, and rdma_cm reports it as ibdev_index.
	Index uint32 `json:"index"`

	// Uverbs is the device's verbs node. Its Name is empty if it has none.
	Uverbs CharDev `json:"uverbs"`

	// HostUverbs is that node's name on the host.
	HostUverbs string `json:"host_uverbs,omitempty"`

	// DriverID is the kernel's enum rdma_driver_id.
	DriverID DriverID `json:"driver_id"`

	// NodeGUID and SysImageGUID are numbers: the big-endian GUIDs, decoded.
	NodeGUID     uint64 `json:"node_guid"`
	SysImageGUID uint64 `json:"sys_image_guid"`

	NodeType uint8  `json:"node_type"`
	CapFlags uint64 `json:"cap_flags"`
	Firmware string `json:"firmware,omitempty"`

	// Protocol is "ib", "opa", "iw", "roce" or "usnic", or empty.
	Protocol string `json:"protocol,omitempty"`

	Ports []Port `json:"ports"`

	// Parent is the hardware behind the device, or nil for a software device.
	Parent *Parent `json:"parent,omitempty"`

	// Files are the names of the device's own attributes in sysfs, relative to
	// its directory: "node_guid", "hw_counters/x".
	Files []string `json:"files,omitempty"`
}

// BusID returns the name of the hardware behind the device, which outlasts a reload, or "".
func (d *Device) BusID() string {
	if d.Parent == nil || d.Parent.PCIAddress == "" {
		return ""
	}
	return path.Base(d.Parent.Path)
}

// Parent is the bus device behind an RDMA device.
type Parent struct {
	// Path is its directory, relative to /sys.
	Path string `json:"path"`

	// PCIAddress is the address of the nearest PCI function at or above Path,
	// such as "0000:0c:00.0", or empty if there is none.
	PCIAddress string `json:"pci_address,omitempty"`

	// Driver is the name of the bus driver, such as "mlx5_core".
	Driver string `json:"driver,omitempty"`

	// NUMANode is the host's NUMA node, or -1.
	NUMANode int `json:"numa_node"`
}

// Port is one port of a device. Its state is not here, since it changes: see
// View.PortStatus.
type Port struct {
	Number uint32 `json:"number"`

	// LinkLayer is "InfiniBand", "Ethernet" or "Unknown".
	LinkLayer string `json:"link_layer"`

	// SubnetPrefix and GUID are set on InfiniBand only.
	SubnetPrefix uint64 `json:"subnet_prefix,omitempty"`
	GUID         uint64 `json:"guid,omitempty"`

	// Netdev and NetdevIndex name the port's network interface, if it has one
	// in the network namespace that was examined.
	Netdev      string `json:"netdev,omitempty"`
	NetdevIndex uint32 `json:"netdev_index,omitempty"`

	// GIDs and PKeys are the lengths of the port's tables.
	GIDs  int `json:"gids"`
	PKeys int `json:"pkeys"`

	// Files are the names of the port's other attributes in sysfs, relative to
	// its directory: "state", "counters/port_rcv_data".
	Files []string `json:"files,omitempty"`
}

// Interface is a network interface that carries RDMA traffic: a port's own
// interface, or one stacked on it, such as a VLAN.
type Interface struct {
	Name  string `json:"name"`
	Index uint32 `json:"index"`
	MTU   uint32 `json:"mtu"`
	Up    bool   `json:"up"`

	// HardwareAddr has 6 bytes on Ethernet and 20 on IPoIB.
	HardwareAddr []byte `json:"hardware_addr,omitempty"`

	// Addresses have the length of their subnet.
	Addresses []netip.Prefix `json:"addresses,omitempty"`

	// Routes are those of all of the host's tables that lead through the interface.
	Routes []Route `json:"routes,omitempty"`

	// Lower names the interfaces that it rests on, such as a bond's members.
	Lower []string `json:"lower,omitempty"`

	// Parent is the directory of the interface's bus device, relative to /sys,
	// or empty for a virtual interface.
	Parent string `json:"parent,omitempty"`

	// Attrs holds attributes that only the host knows, such as "speed", as
	// sysfs shows them.
	Attrs map[string]string `json:"attrs,omitempty"`
}

// IsEthernet reports whether the interface carries Ethernet frames, as IPoIB does not.
func (i *Interface) IsEthernet() bool { return len(i.HardwareAddr) == 6 }

// Route is one of the host's unicast routes.
type Route struct {
	To netip.Prefix `json:"to"`
	// Via is the gateway, if there is one.
	Via   netip.Addr `json:"via,omitzero"`
	Table uint32     `json:"table"`
}

// IsMain reports whether the route holds for traffic from any source.
func (r Route) IsMain() bool { return r.Table == unix.RT_TABLE_MAIN }

// IsDefault reports whether the route is a default route of the main table.
func (r Route) IsDefault() bool { return r.IsMain() && r.To.Bits() == 0 }

// DriverID is the kernel's enum rdma_driver_id.
type DriverID uint32

var driverNames = [...]string{
	"unknown", "mlx5", "mlx4", "cxgb3", "cxgb4", "mthca", "bnxt_re", "ocrdma", "nes", "irdma", "vmw_pvrdma",
	"qedr", "hns", "usnic", "rxe", "hfi1", "qib", "efa", "siw", "erdma", "mana", "ionic",
}

// String returns the driver's name, such as "mlx5".
func (id DriverID) String() string {
	if int(id) < len(driverNames) {
		return driverNames[id]
	}
	return fmt.Sprintf("driver-%d", uint32(id))
}
