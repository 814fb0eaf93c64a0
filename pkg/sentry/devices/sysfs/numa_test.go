package sysfs

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

func TestEachNodeGetsItsShareOfFewerCPUs(t *testing.T) {
	// The host numbers its two sockets' CPUs in turn.
	host := &topology.NUMA{Nodes: []topology.Node{{ID: 0}, {ID: 1}}}
	var sockets [2][]int
	for id := range 96 {
		sockets[id%2] = append(sockets[id%2], id)
	}
	for id := range 96 {
		host.CPUs = append(host.CPUs, topology.CPU{ID: id, Node: id % 2, Sets: map[string][]int{"cache/index3/shared_cpu_list": sockets[id%2]}})
	}
	for cores, want := range map[int][2]string{4: {"2-3\n", "c\n"}, 36: {"18-35\n", "f,fffc0000\n"}} {
		root, layout := new(node), host.LayOut(cores)
		addLocality(root, &topology.View{Description: new(topology.Description)}, layout, buildCPUs(layout))
		for i, name := range []string{"node/node1/cpulist", "cpu/cpu" + listOf([]int{cores - 1}) + "/cache/index3/shared_cpu_map"} {
			got, err := root.find("devices/system/" + name).read()
			require.NoError(t, err)
			assert.Equal(t, want[i], got, name)
		}
	}
}
