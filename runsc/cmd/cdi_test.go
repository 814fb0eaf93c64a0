package cmd

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/runsc/config"
)

func hostWithOddDevices() *topology.Description {
	const rxe, usnic = 14, 13
	return &topology.Description{
		CM: &topology.CharDev{Name: "rdma_cm"},
		Devices: []topology.Device{
			{Name: "rxe0", DriverID: rxe, Uverbs: topology.CharDev{Name: "uverbs0"}},
			{Name: "usnic0", DriverID: usnic, Uverbs: topology.CharDev{Name: "uverbs1"}},
			{Name: "a+b", DriverID: rxe, Uverbs: topology.CharDev{Name: "uverbs2"}},
		},
	}
}

func TestCDISpecLoads(t *testing.T) {
	var warnings strings.Builder
	spec, err := cdiSpec(hostWithOddDevices(), config.Allowlist{"*"}, "example.com/rdma", &warnings)
	require.NoError(t, err)
	assert.Contains(t, warnings.String(), "Leaving out usnic0")

	for _, name := range []string{"rdma.yaml", "rdma.json"} {
		dir := filepath.Join(t.TempDir(), "new")
		for range 2 {
			require.NoError(t, writeCDISpec(spec, filepath.Join(dir, name)))
		}
		files, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.Len(t, files, 1)

		cache, err := cdi.NewCache(cdi.WithSpecDirs(dir), cdi.WithAutoRefresh(false))
		require.NoError(t, err)
		assert.Empty(t, cache.GetErrors())
		assert.Equal(t, []string{"example.com/rdma=all", "example.com/rdma=rxe0", "example.com/rdma=uverbs2"}, cache.ListDevices())
		assert.Len(t, cache.GetDevice("example.com/rdma=all").ContainerEdits.DeviceNodes, 2)
	}

	var printed strings.Builder
	require.NoError(t, printCDISpec(spec, &printed))
	parsed, err := cdi.ParseSpec([]byte(printed.String()))
	require.NoError(t, err)
	assert.Equal(t, spec, parsed)
}

func TestCDIRefusals(t *testing.T) {
	for _, kind := range []string{"", "rdma", "a b/cd", "a/rdma", "example.com/c", "example.com/", "/x", "ab/cd/ef"} {
		_, err := cdiSpec(hostWithOddDevices(), config.Allowlist{"*"}, kind, io.Discard)
		require.ErrorContains(t, err, "VENDOR/CLASS", kind)
	}
	_, err := cdiSpec(new(topology.Description), nil, "example.com/rdma", io.Discard)
	require.ErrorContains(t, err, "no supported RDMA device")
	require.ErrorContains(t, writeCDISpec(nil, filepath.Join(t.TempDir(), "rdma.yml")), ".yaml or .json")
}

func TestCDILeavesOutWhatTheRuntimeForbids(t *testing.T) {
	allowed, err := allowedDevices([]string{"--rdmaproxy=true", "--rdmaproxy-devices=rxe*"})
	require.NoError(t, err)
	spec, err := cdiSpec(hostWithOddDevices(), allowed, "example.com/rdma", io.Discard)
	require.NoError(t, err)
	require.Len(t, spec.Devices, 2)
	assert.Equal(t, "all", spec.Devices[1].Name)
	assert.Equal(t, spec.Devices[0].ContainerEdits, spec.Devices[1].ContainerEdits)
}
