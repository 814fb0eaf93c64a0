package host

import (
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology/probe"
	"github.com/rdmaproxy/rdmaproxy/runsc/config"
)

func node(name string, major, minor int64) specs.LinuxDevice {
	return specs.LinuxDevice{Path: topology.DevDir + "/" + name, Type: "c", Major: major, Minor: minor}
}

func specWith(devices ...specs.LinuxDevice) *specs.Spec {
	return &specs.Spec{Linux: &specs.Linux{Devices: devices}}
}

func TestSortNodes(t *testing.T) {
	verbs, cm, umad := node("uverbs40", 511, 8), node("rdma_cm", 10, 121), node("umad0", 231, 0)
	spec := specWith(verbs, cm, umad, verbs, specs.LinuxDevice{Path: "/dev/fuse", Type: "c", Major: 10, Minor: 229})

	nodes, err := sortNodes(config.Config{CM: true}, spec)
	require.NoError(t, err)
	require.Equal(t, []probe.Node{{Path: verbs.Path, Major: 511, Minor: 8}, {Path: cm.Path, Major: 10, Minor: 121}}, nodes.proxied)
	require.Equal(t, []topology.CharDev{{Name: "umad0", Major: 231}}, nodes.refused)

	nodes, err = sortNodes(config.Config{CM: false}, spec)
	require.NoError(t, err)
	require.Len(t, nodes.proxied, 1)
	require.Equal(t, "rdma_cm", nodes.refused[0].Name)

	for _, spec := range []*specs.Spec{{}, specWith(cm, umad)} {
		nodes, err = sortNodes(config.Config{CM: true}, spec)
		require.NoError(t, err)
		require.Empty(t, nodes.proxied)
	}
}

func TestSortNodesRefuses(t *testing.T) {
	block := node("uverbs0", 231, 192)
	block.Type = "b"
	for _, bad := range []specs.LinuxDevice{block, node("uverbs0", 1<<32+231, 192), node("uverbs0", 231, -1)} {
		_, err := sortNodes(config.Config{}, specWith(bad))
		require.ErrorContains(t, err, "is not an RDMA device")
	}
	_, err := sortNodes(config.Config{}, specWith(node("uverbs0", 231, 192), node("uverbs0", 231, 193)))
	require.ErrorContains(t, err, "twice")
}

func TestUsableNodes(t *testing.T) {
	const rxe, siw = 14, 18
	host := &topology.Description{
		CM: &topology.CharDev{Name: "rdma_cm", Major: 10, Minor: 121},
		Devices: []topology.Device{
			{Name: "siw0", DriverID: siw, Uverbs: topology.CharDev{Name: "uverbs0", Major: 231, Minor: 192}},
			{Name: "rxe0", DriverID: rxe, Uverbs: topology.CharDev{Name: "uverbs1", Major: 231, Minor: 193}},
		},
	}
	nodes, err := usableNodes(config.Config{CM: true, Devices: config.Allowlist{"*"}}, host)
	require.NoError(t, err)
	require.Equal(t, []specs.LinuxDevice{node("uverbs1", 231, 193), node("rdma_cm", 10, 121)}, nodes)

	_, err = usableNodes(config.Config{Devices: config.Allowlist{"siw0"}}, host)
	require.ErrorContains(t, err, "siw0 (/dev/infiniband/uverbs0): driver siw is not supported: it reads and writes by")
	require.ErrorContains(t, err, "rxe0 (/dev/infiniband/uverbs1) is not allowed")
}

func TestEveryOtherDriverIsRefusedByName(t *testing.T) {
	var allowed []string
	for id := range topology.DriverID(32) {
		if err := checkDevice(config.Config{Devices: config.Allowlist{"*"}}, &topology.Device{Name: "nic0", DriverID: id}); err != nil {
			require.Regexp(t, "nic0 .*: driver "+id.String()+` is not supported: .+ \(supported: bnxt_re, efa, irdma, mlx5, rxe\)`, err)
		} else {
			allowed = append(allowed, id.String())
		}
	}
	require.ElementsMatch(t, []string{"bnxt_re", "efa", "irdma", "mlx5", "rxe"}, allowed)
}
