package probe

import (
	"maps"
	"os"
	"slices"
	"strings"

	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/rdma"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// localityAttrs is what libraries read of a PCI function to identify it and to
// judge its distance from others.
var localityAttrs = []string{
	"class", "current_link_speed", "current_link_width", "device", "local_cpulist", "local_cpus", "max_link_speed", "max_link_width",
	"modalias", "numa_node", "resource", "revision", "subsystem_device", "subsystem_vendor", "uevent", "vendor",
}

// pciTopology returns the PCI functions of devices and of the host's GPUs, with
// the bridges above them, or nil if no device is on PCI.
func (s sysfs) pciTopology(devices []topology.Device) *rdma.Snapshot {
	var (
		nodes   []rdma.UverbsSpec
		parents []string
	)
	for _, dev := range devices {
		if dev.Parent != nil && dev.Parent.PCIAddress != "" {
			nodes = append(nodes, rdma.UverbsSpec{Name: dev.Uverbs.Name, Major: int64(dev.Uverbs.Major), Minor: int64(dev.Uverbs.Minor)})
			parents = append(parents, dev.Parent.Path)
		}
	}
	if len(nodes) == 0 {
		return nil
	}
	snapshot, err := rdma.Collect(string(s), nodes)
	if err != nil {
		// gVisor takes only PCI functions under /sys/devices/pci*: neither
		// sub-functions, nor the buses of Hyper-V and VMD.
		log.Infof("rdmaproxy: showing a reduced PCI topology: %v", err)
		return s.reducedTopology(slices.Concat(parents, s.firstFunctions(parents), s.gpus()))
	}
	// The devices themselves are shown from the Description.
	snapshot.Devices = nil
	return snapshot
}

// firstFunctions returns what NCCL reads in the place of a second port or of a virtual function:
// function 0 of the same slot, and of slot 0.
func (s sysfs) firstFunctions(parents []string) (dirs []string) {
	for _, parent := range parents {
		chain := pciChain(parent)
		own := chain[len(chain)-1]
		for _, end := range []string{"0", "00.0"} {
			if dir := s.resolve(s.path(own[:len(own)-len(end)] + end)); dir != "" {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs
}

// gpus returns the directories of the host's display controllers and NVSwitches.
func (s sysfs) gpus() []string {
	var dirs []string
	for _, address := range entries(s.path("bus/pci/devices")) {
		link := s.path("bus/pci/devices/" + address)
		class := readAttr(link, "class")
		if dir := s.resolve(link); dir != "" && (strings.HasPrefix(class, "0x03") || strings.HasPrefix(class, "0x0680")) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// reducedTopology returns the PCI functions at and above leaves, whatever else
// lies on the way to them.
func (s sysfs) reducedTopology(leaves []string) *rdma.Snapshot {
	functions := make(map[string]bool)
	for _, leaf := range leaves {
		for _, function := range pciChain(leaf) {
			// gVisor would refuse to mount sysfs over a name that it distrusts.
			if !slices.ContainsFunc(strings.Split(function, "/"), func(name string) bool { return !rdma.SafeName(name) }) {
				functions[function] = true
			}
		}
	}
	if len(functions) == 0 {
		return nil
	}
	snapshot := &rdma.Snapshot{
		NUMA: &rdma.NUMA{Aggregate: map[string]string{"has_cpu": readAttr(s.path("devices/system/node"), "has_cpu")}},
	}
	for _, function := range slices.Sorted(maps.Keys(functions)) {
		node := rdma.PCINode{Path: function, Attrs: make(map[string]string)}
		for _, name := range localityAttrs {
			if data, err := os.ReadFile(s.path(function + "/" + name)); err == nil {
				node.Attrs[name] = string(data)
			}
		}
		// hwloc tells bridges by this. Not every function has it.
		node.Config, _ = os.ReadFile(s.path(function + "/config"))
		snapshot.PCINodes = append(snapshot.PCINodes, node)
	}
	return snapshot
}
