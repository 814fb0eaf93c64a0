package sysfs

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// olderNames are those that Linux keeps beside the present names of a CPU's sets.
var olderNames = map[string]string{"topology/core_cpus_list": "topology/thread_siblings_list", "topology/package_cpus_list": "topology/core_siblings_list"}

// addLocality puts the host's nodes and CPUs in the place of gVisor's one node.
func addLocality(root *node, view *topology.View, layout *topology.Layout, cpus *node) {
	root.add("devices/system/cpu", cpus)
	nodes := &node{replaces: true}
	root.add("devices/system/node", nodes)
	var all, withCPUs []int
	for _, n := range layout.Nodes {
		dir, cores := fmt.Sprint("node", n.ID), layout.CoresWhere(func(cpu *topology.CPU) bool { return cpu.Node == n.ID })
		nodes.add(dir+"/distance", line(n.Distances))
		addSet(nodes, dir+"/cpulist", dir+"/cpumap", cores, layout)
		for _, core := range cores {
			nodes.add(fmt.Sprint(dir, "/cpu", core), &node{target: fmt.Sprint("../../cpu/cpu", core)})
		}
		if all = append(all, n.ID); cores != nil {
			withCPUs = append(withCPUs, n.ID)
		}
	}
	for name, list := range map[string][]int{"online": all, "possible": all, "has_memory": all, "has_normal_memory": all, "has_cpu": withCPUs} {
		nodes.add(name, line(listOf(list)))
	}
	if view.PCI == nil {
		return
	}
	for _, function := range view.PCI.PCINodes {
		id, err := strconv.Atoi(strings.TrimSpace(function.Attrs["numa_node"]))
		if err == nil && id >= 0 {
			root.add(function.Path+"/numa_node", replacing(line(id)))
			cores := layout.CoresWhere(func(cpu *topology.CPU) bool { return cpu.Node == id })
			addSet(root, function.Path+"/local_cpulist", function.Path+"/local_cpus", cores, layout)
		}
	}
}

// buildCPUs returns /sys/devices/system/cpu, which never changes.
func buildCPUs(layout *topology.Layout) *node {
	root, all := &node{replaces: true}, layout.CoresWhere(func(*topology.CPU) bool { return true })
	for name, value := range map[string]any{"online": listOf(all), "possible": listOf(all), "present": listOf(all), "offline": "", "kernel_max": len(all) - 1} {
		root.add(name, line(value))
	}
	for i, cpu := range layout.Cores {
		dir := fmt.Sprint("cpu", i, "/")
		root.add(fmt.Sprint(dir, "node", cpu.Node), &node{target: fmt.Sprint("../../node/node", cpu.Node)})
		for name, contents := range cpu.Files {
			root.add(dir+name, text(contents))
		}
		for list, members := range cpu.Sets {
			cores := layout.CoresWhere(func(other *topology.CPU) bool { _, found := slices.BinarySearch(members, other.ID); return found })
			for _, name := range slices.Compact([]string{list, cmp.Or(olderNames[list], list)}) {
				addSet(root, dir+name, dir+strings.Replace(strings.TrimSuffix(name, "_list"), "shared_cpu", "shared_cpu_map", 1), cores, layout)
			}
		}
	}
	return root
}

func replacing(n *node) *node {
	n.replaces = true
	return n
}

// addSet adds a set of CPUs in both of Linux's forms.
func addSet(root *node, list, mask string, cores []int, layout *topology.Layout) {
	root.add(list, &node{replaces: true, read: func() (string, error) { return listOf(cores) + "\n", nil }})
	root.add(mask, &node{replaces: true, read: func() (string, error) { return maskOf(cores, len(layout.Cores)) + "\n", nil }})
}

// listOf writes ascending numbers as "0-3,8".
func listOf(numbers []int) string {
	var ranges []string
	for first := 0; first < len(numbers); {
		last := first
		for last+1 < len(numbers) && numbers[last+1] == numbers[last]+1 {
			last++
		}
		if ranges = append(ranges, strconv.Itoa(numbers[first])); last > first {
			ranges[len(ranges)-1] += "-" + strconv.Itoa(numbers[last])
		}
		first = last + 1
	}
	return strings.Join(ranges, ",")
}

// maskOf writes them as so many bits, in words of 32 with the highest first.
func maskOf(numbers []int, bits int) string {
	words := make([]uint32, (bits+31)/32)
	for _, n := range numbers {
		words[n/32] |= 1 << (n % 32)
	}
	var parts []string
	for i, word := range slices.Backward(words) {
		parts = append(parts, fmt.Sprintf("%0*x", (min(32, bits-32*i)+3)/4, word))
	}
	return strings.Join(parts, ",")
}
