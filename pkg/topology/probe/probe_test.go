package probe

import (
	"maps"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

func TestChoose(t *testing.T) {
	all := &topology.Description{
		CM: &topology.CharDev{Name: "rdma_cm", Major: 10, Minor: 121},
		Devices: []topology.Device{
			{Name: "fixed", Uverbs: topology.CharDev{Name: "uverbs0", Major: 231, Minor: 192}},
			{Name: "kernel-only"},
			{Name: "dynamic", Uverbs: topology.CharDev{Name: "uverbs40", Major: 511, Minor: 8}},
		},
	}
	nodes := []Node{
		{"/dev/infiniband/uverbs0", 511, 8}, {"/dev/infiniband/uverbs0", 511, 8},
		{"/dev/infiniband/umad0", 231, 192}, {"/dev/infiniband/rdma_cm", 10, 121},
	}
	desc := new(topology.Description)
	require.NoError(t, choose(desc, all, Request{Nodes: nodes}))
	nameAsInSpec(desc, nodes)
	assert.Equal(t, []topology.Device{{Name: "dynamic", Uverbs: topology.CharDev{Name: "uverbs0", Major: 511, Minor: 8}}}, desc.Devices)
	assert.Equal(t, all.CM, desc.CM)

	assert.ErrorContains(t, choose(desc, all, Request{Nodes: []Node{{"/dev/infiniband/rdma_cm", 10, 1}}}), "modprobe rdma_ucm")
	assert.ErrorContains(t, choose(desc, all, Request{Nodes: []Node{{"/dev/infiniband/uverbs1", 0, 0}}}), "does not exist on the host")
}

func TestWhyAbsent(t *testing.T) {
	host := newFakeHost(t)
	host.link("dev/char/1:3/subsystem", "class/mem")
	host.link("dev/char/231:192/subsystem", "class/infiniband_verbs")
	host.write("dev/char/231:192", "ibdev", "mlx5_0")
	assert.ErrorContains(t, host.whyAbsent(Node{"uverbs0", 1, 3}, false), "is not an RDMA device")
	assert.ErrorContains(t, host.whyAbsent(Node{"uverbs0", 231, 193}, true), "does not exist")
	assert.ErrorContains(t, host.whyAbsent(Node{"uverbs0", 231, 192}, true), "rdma dev set mlx5_0 netns")
}

func TestCarriers(t *testing.T) {
	const hostNS, otherNS, here = 0, 1, -1
	link := func(kind string, index, parent, nsID, master int, addr ...byte) netlink.Link {
		attrs := netlink.LinkAttrs{Index: index, ParentIndex: parent, NetNsID: nsID, MasterIndex: master, HardwareAddr: addr}
		return &netlink.GenericLink{LinkType: kind, LinkAttrs: attrs}
	}
	links := []netlink.Link{
		link("macvlan", 1, 3, here, 0), // on a VLAN that comes later
		link("device", 2, 0, here, 4),
		link("vlan", 3, 2, here, 0),
		link("bond", 4, 0, here, 0),
		link("macvlan", 5, 50, hostNS, 0),
		link("ipoib", 6, 0, here, 0, append(make([]byte, 19), 0x42)...),

		link("veth", 10, 2, here, 0),
		link("veth", 11, 50, hostNS, 0),
		link("macvlan", 12, 2, hostNS, 0),
		link("macvlan", 13, 50, otherNS, 0),
		link("vlan", 14, 10, here, 0),
		link("ipoib", 15, 0, here, 0, append(make([]byte, 19), 0x43)...),
		link("bond", 16, 0, here, 0),
	}
	devices := []topology.Device{{Ports: []topology.Port{{NetdevIndex: 2}, {GUID: 0x42}}}}
	found := carriers(links, devices, lowerLinks{nsID: hostNS, indexes: map[int]bool{50: true}})
	assert.Equal(t, []int{1, 2, 3, 4, 5, 6}, slices.Sorted(maps.Keys(found)))
}

func TestSpareThreadIsNeverTheMainOne(t *testing.T) {
	for range 200 {
		require.NoError(t, onSpareThread(func() error {
			assert.NotEqual(t, unix.Getpid(), unix.Gettid())
			return nil
		}))
	}
}

// `runsc run` starts the Sentry in this way, on any thread.
func TestSpareThreadKeepsItsChildren(t *testing.T) {
	child := exec.Command("cat")
	child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	stdin, err := child.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, onSpareThread(child.Start))
	for range 200 {
		require.NoError(t, onSpareThread(func() error { return nil }))
	}
	require.NoError(t, stdin.Close())
	assert.NoError(t, child.Wait())
}
