package topology

import (
	"cmp"
	"slices"
)

// NUMA describes the host's memory nodes, and the CPUs that the sandbox may use.
type NUMA struct {
	Nodes []Node `json:"nodes"`
	// Allowed is the mask of the nodes whose memory the sandbox may use.
	Allowed uint64 `json:"allowed"`
	CPUs    []CPU  `json:"cpus"`
}

// Node is a memory node, under the host's number.
type Node struct {
	ID int `json:"id"`
	// Distances is as sysfs shows it.
	Distances string `json:"distances"`
}

// CPU is one of the host's.
type CPU struct {
	ID   int `json:"id"`
	Node int `json:"node"`
	// Files holds its attributes, by their paths under its directory. Sets holds those that list CPUs.
	Files map[string]string `json:"files"`
	Sets  map[string][]int  `json:"sets"`
}

// Layout says which of the host's CPUs each of the sandbox's stands for.
type Layout struct {
	*NUMA
	Cores []*CPU
}

// LayOut fits the host's CPUs to the number that gVisor shows. Under a quota that is smaller, and
// each node then gets its share.
func (n *NUMA) LayOut(cores int) *Layout {
	var cpus []*CPU
	for i := range n.CPUs {
		cpus = append(cpus, &n.CPUs[i])
	}
	if cores != len(cpus) {
		slices.SortStableFunc(cpus, func(a, b *CPU) int { return cmp.Compare(a.Node, b.Node) })
	}
	l := &Layout{NUMA: n}
	for i := range cores {
		l.Cores = append(l.Cores, cpus[i*len(cpus)/cores])
	}
	return l
}

// CoresWhere returns the sandbox's CPUs that pass a test.
func (l *Layout) CoresWhere(test func(*CPU) bool) (cores []int) {
	for i, cpu := range l.Cores {
		if test(cpu) {
			cores = append(cores, i)
		}
	}
	return cores
}

// Layout returns nil if the host told nothing of its nodes. cores is the same at each call.
func (v *View) Layout(cores int) *Layout {
	v.layOut.Do(func() {
		if v.NUMA != nil {
			v.layout = v.NUMA.LayOut(cores)
		}
	})
	return v.layout
}
