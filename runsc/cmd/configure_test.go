package cmd

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/engineconfig"
)

func TestConfigureDryRunPrintsWhatARealRunWrites(t *testing.T) {
	c := configure{engine: "docker", name: "rdma", path: filepath.Join(t.TempDir(), "daemon.json"), dryRun: true}
	flags := []string{"--network", "host"}
	var printed, notes strings.Builder
	require.NoError(t, c.run("/opt/runsc", flags, &printed, io.Discard))
	assert.JSONEq(t, `{"runtimes": {"rdma": {"path": "/opt/runsc", "runtimeArgs": ["--network=host", "--rdmaproxy"]}}}`, printed.String())
	assert.NoFileExists(t, c.path)

	c.dryRun = false
	require.NoError(t, c.run("/opt/runsc", flags, io.Discard, io.Discard))
	written, err := os.ReadFile(c.path)
	require.NoError(t, err)
	assert.Equal(t, printed.String(), string(written))

	require.NoError(t, c.run("/opt/runsc", nil, io.Discard, &notes))
	assert.Contains(t, notes.String(), "nothing to change")
}

func TestConfigureRefusesMistakes(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct{ engine, flags, want string }{
		{"", "", "--runtime=containerd, docker"},
		{"lxc", "", "--runtime=containerd, docker"},
		{"docker", "--no-such-flag=host", "not defined: -no-such-flag"},
		{"docker", "--network=hots", "hots"},
		{"docker", "host", `"host" is not a flag`},
		{"containerd", "", "needs the shim beside runsc"},
	} {
		cmd := configure{engine: c.engine, name: "rdma", path: filepath.Join(dir, "config")}
		assert.ErrorContains(t, cmd.run(filepath.Join(dir, "runsc"), strings.Fields(c.flags), io.Discard, io.Discard), c.want)
		assert.NoFileExists(t, cmd.path)
	}
}

func TestConfigureChecksTheProxysFlags(t *testing.T) {
	require.NoError(t, checkProxyFlags([]engineconfig.Flag{{Name: "rdmaproxy-pin-limit", Value: "50%"}}))
	for name, value := range map[string]string{"rdmaproxy-pin-limit": "lots", "rdmaproxy-devices": "mlx5_0:1",
		"rdmaproxy-peers": "10.8/16", "rdmaproxy-checkpoint": "yes", "rdmaproxy-node-pin-limit": "most"} {
		assert.ErrorContains(t, checkProxyFlags([]engineconfig.Flag{{Name: name, Value: value}}), "--"+name)
	}
}
