package sysfs

import (
	"cmp"
	"fmt"
	"net"
	"path"
	"strings"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/rdma"
	"gvisor.dev/gvisor/pkg/sentry/inet"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// buildTree adds to root, and returns it, what view adds to /sys, laid out as on the host: libraries
// resolve the links under /sys/class and then walk up from where they lead.
// stack is the sandbox's network stack, and may be nil.
func buildTree(root *node, view *topology.View, stack inet.Stack) *node {
	root.add("class/infiniband", &node{})
	// perftest exits if pcilib finds no bus, even when the device is on none.
	root.add("bus/pci/devices", &node{})
	root.add("class/infiniband_verbs/abi_version", line(view.VerbsABI))
	for i := range view.Devices {
		addDevice(root, view, &view.Devices[i])
	}
	if view.PCI != nil {
		for _, function := range view.PCI.PCINodes {
			addPCIBus(root, function.Path)
		}
	}
	if cm := view.CM; cm != nil {
		addCharDev(root, addClassDevice(root, "misc", cm.Name, ""), cm)
	}
	if stack != nil {
		for index, iface := range stack.Interfaces() {
			addStatistics(root, addInterface(root, view, index, iface), stack, iface.Name)
		}
	}
	for name, contents := range view.Files {
		root.add(name, text(contents))
	}
	for _, dir := range view.Live {
		for _, name := range dir.Files {
			root.add(dir.Path+"/"+name, &node{read: func() (string, error) { return view.ReadLive(dir.Path, name) }})
		}
	}
	for _, iface := range view.Interfaces {
		addLowerLinks(root, iface)
	}
	return root
}

func line(value any) *node { return text(fmt.Sprintln(value)) }

func classDir(class, name, parent string) string {
	return path.Join(cmp.Or(parent, "devices/virtual"), class, name)
}

// addClassDevice adds a member of a class, and returns its directory. parent is
// the directory of its bus device, or empty.
func addClassDevice(root *node, class, name, parent string) string {
	dir := classDir(class, name, parent)
	if parent != "" {
		// libfabric takes the PCI address from the text of this link.
		root.add(dir+"/device", &node{target: "../../../" + path.Base(parent)})
	}
	root.link(dir+"/subsystem", "class/"+class)
	root.link(path.Join("class", class, name), dir)
	return dir
}

// addPCIBus links the bus of a PCI function to the bridge above it, by which
// NVSHMEM finds a GPU. gVisor lays out the rest.
func addPCIBus(root *node, function string) {
	bridge, address := path.Split(function)
	if rdma.IsBDF(address) {
		bus := address[:strings.LastIndexByte(address, ':')]
		root.add(bridge+"pci_bus/"+bus+"/device", &node{target: "../../../" + path.Base(bridge)})
	}
}

func addCharDev(root *node, dir string, dev *topology.CharDev) {
	number := fmt.Sprintf("%d:%d", dev.Major, dev.Minor)
	root.add(dir+"/dev", line(number))
	root.add(dir+"/abi_version", line(dev.ABI))
	root.add(dir+"/uevent", text(fmt.Sprintf("MAJOR=%d\nMINOR=%d\nDEVNAME=infiniband/%s\n", dev.Major, dev.Minor, dev.Name)))
	root.link("dev/char/"+number, dir)
}

func addDevice(root *node, view *topology.View, dev *topology.Device) {
	var parent string
	if dev.Parent != nil {
		parent = dev.Parent.Path
		if dev.Parent.Driver != "" && path.Base(parent) == dev.Parent.PCIAddress {
			driver := "bus/pci/drivers/" + dev.Parent.Driver
			root.link(parent+"/driver", driver)
			root.link(driver+"/"+dev.Parent.PCIAddress, parent)
		}
	}
	uverbs := addClassDevice(root, "infiniband_verbs", dev.Uverbs.Name, parent)
	addCharDev(root, uverbs, &dev.Uverbs)
	root.add(uverbs+"/ibdev", line(dev.Name))

	dir := addClassDevice(root, "infiniband", dev.Name, parent)
	root.add(dir+"/uevent", line("NAME="+dev.Name))
	live := func(name string) *node {
		return &node{read: func() (string, error) { return view.ReadAttr(dev, name) }}
	}
	table := func(name string, length int) {
		if length > 0 {
			root.add(dir+"/"+name, &node{tableLen: length, tableEntry: func(i string) *node { return live(name + "/" + i) }})
		}
	}
	for _, name := range dev.Files {
		root.add(dir+"/"+name, live(name))
	}
	for _, port := range dev.Ports {
		prefix := port.Dir() + "/"
		for _, name := range port.Files {
			root.add(dir+"/"+prefix+name, live(prefix+name))
		}
		table(prefix+"gids", port.GIDs)
		table(prefix+"gid_attrs/types", port.GIDs)
		table(prefix+"gid_attrs/ndevs", port.GIDs)
		table(prefix+"pkeys", port.PKeys)
	}
}

func addInterface(root *node, view *topology.View, index int32, iface inet.Interface) (dir string) {
	host := cmp.Or(view.Interface(iface.Name), new(topology.Interface))
	dir = addClassDevice(root, "net", iface.Name, host.Parent)
	operstate, carrier := "down", 0
	if iface.Flags&linux.IFF_RUNNING != 0 {
		operstate, carrier = "up", 1
	}
	for name, value := range map[string]any{
		"addr_len":  len(iface.Addr),
		"address":   net.HardwareAddr(iface.Addr),
		"carrier":   carrier,
		"flags":     fmt.Sprintf("%#x", iface.Flags),
		"ifindex":   index,
		"mtu":       iface.MTU,
		"operstate": operstate,
		"type":      iface.DeviceType,
		"uevent":    fmt.Sprintf("INTERFACE=%s\nIFINDEX=%d", iface.Name, index),
	} {
		root.add(dir+"/"+name, line(value))
	}
	for name, value := range host.Attrs {
		root.add(dir+"/"+name, text(value))
	}
	return dir
}

// statistics names the columns of /proc/net/dev that sysfs has too.
var statistics = map[string]int{
	"rx_bytes": 0, "rx_packets": 1, "rx_errors": 2, "rx_dropped": 3, "tx_bytes": 8, "tx_packets": 9, "tx_errors": 10, "tx_dropped": 11,
}

// addStatistics adds the stack's own counts. Those of an RDMA interface give way to the host's.
func addStatistics(root *node, dir string, stack inet.Stack, iface string) {
	for name, column := range statistics {
		root.add(dir+"/statistics/"+name, &node{read: func() (string, error) {
			var counts inet.StatDev
			err := stack.Statistics(&counts, iface)
			return fmt.Sprintln(counts[column]), err
		}})
	}
}

// addLowerLinks shows what an interface rests on, by which UCX finds a bond.
func addLowerLinks(root *node, iface topology.Interface) {
	if root.find("class/net/"+iface.Name) == nil {
		return
	}
	for _, lower := range iface.Lower {
		link := classDir("net", iface.Name, iface.Parent) + "/lower_" + lower
		if root.find("class/net/"+lower) != nil {
			root.link(link, "class/net/"+lower)
		} else {
			// The sandbox does not have that interface, and learns only its name.
			root.add(link, &node{})
		}
	}
}
