package probe

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"gvisor.dev/gvisor/pkg/bitmap"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

const (
	nodeDir = "devices/system/node"
	// maxNodes is the width of gVisor's masks of nodes.
	maxNodes, maxCPUs = 64, 8192
)

// cpuSets are the lists of a CPU's neighbours, each with the attributes that all of those share.
var cpuSets = map[string][]string{
	"topology/core_cpus_list":    {"core_id"},
	"topology/cluster_cpus_list": {"cluster_id"},
	"topology/die_cpus_list":     {"die_id"},
	"topology/package_cpus_list": {"physical_package_id"},
}

var cacheAttrs = []string{"coherency_line_size", "id", "level", "number_of_sets", "physical_line_partition", "size", "type", "ways_of_associativity"}

func parseList(text string, limit uint32) (list []int) {
	if set, err := bitmap.ParseList(text, limit); err == nil {
		for _, i := range set.ToSlice() {
			list = append(list, int(i))
		}
	}
	return list
}

// numa describes what the process with that status file may use.
func (s sysfs) numa(status string) *topology.NUMA {
	allowed := func(what string, limit uint32) []int {
		match := regexp.MustCompile(what + `_allowed_list:\s*(\S+)`).FindStringSubmatch(status)
		return parseList(append(match, "", "")[1], limit)
	}
	n, cpus, shared := new(topology.NUMA), allowed("Cpus", maxCPUs), make(map[string]map[string]string)
	for _, id := range allowed("Mems", maxNodes) {
		n.Allowed |= 1 << id
	}
	for _, id := range parseList(readAttr(s.path(nodeDir), "online"), maxNodes) {
		dir := s.path(fmt.Sprint(nodeDir, "/node", id))
		n.Nodes = append(n.Nodes, topology.Node{ID: id, Distances: readAttr(dir, "distance")})
		for _, cpu := range parseList(readAttr(dir, "cpulist"), maxCPUs) {
			if slices.Contains(cpus, cpu) {
				n.CPUs = append(n.CPUs, s.describeCPU(cpu, id, shared))
			}
		}
	}
	if n.Allowed == 0 || n.CPUs == nil {
		return nil
	}
	slices.SortFunc(n.CPUs, func(a, b topology.CPU) int { return a.ID - b.ID })
	return n
}

// describeCPU reads once what several CPUs have in common, and keeps it in shared.
func (s sysfs) describeCPU(id, node int, shared map[string]map[string]string) topology.CPU {
	cpu := topology.CPU{ID: id, Node: node, Files: make(map[string]string), Sets: make(map[string][]int)}
	dir := s.path(fmt.Sprint("devices/system/cpu/cpu", id))
	add := func(set string, attrs []string) {
		list := readAttr(dir, set)
		if list == "" {
			return
		}
		if key := set + list; shared[key] == nil {
			shared[key] = make(map[string]string)
			for _, name := range attrs {
				if value := readAttr(dir, path.Dir(set)+"/"+name); value != "" {
					shared[key][path.Dir(set)+"/"+name] = value + "\n"
				}
			}
		}
		cpu.Sets[set] = parseList(list, maxCPUs)
		maps.Copy(cpu.Files, shared[set+list])
	}
	for set, attrs := range cpuSets {
		add(set, attrs)
	}
	for _, cache := range entries(dir + "/cache") {
		if strings.HasPrefix(cache, "index") {
			add("cache/"+cache+"/shared_cpu_list", cacheAttrs)
		}
	}
	return cpu
}
