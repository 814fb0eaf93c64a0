//go:build lab

package runtime

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

func TestBadSettingsStopCreate(t *testing.T) {
	rig.OnKernel(t, kernel)
	for want, cfg := range map[string]rig.Config{
		`--rdmaproxy-pin-limit: "120%".*such as 8GiB`:      {Flags: []string{"--rdmaproxy-pin-limit=120%"}},
		`--rdmaproxy-devices: .*such as mlx5_0`:            {Flags: []string{"--rdmaproxy-devices=uverbs0"}},
		`annotation "dev.gvisor.rdmaproxy.pin-limit".*80%`: {Annotations: map[string]string{"dev.gvisor.rdmaproxy.pin-limit": "lots"}},
		`--rdmaproxy-peers: is empty`:                      {Flags: []string{"--rdmaproxy-peers="}},
		`flag override disabled`:                           {Annotations: map[string]string{"dev.gvisor.flag.rdmaproxy-pin-limit": "100%"}},
	} {
		c := rig.New(t, cfg)
		assert.Regexp(t, want, failure(t, c, "create", "--bundle", c.Bundle, c.ID))
	}
}

// filterOptions returns the settings from which a sandbox built its seccomp filter.
func filterOptions(t *testing.T, c *rig.Container) string {
	t.Helper()
	options := regexp.MustCompile(`GOARCH=.* VendorSyscalls="[^"]*"`).FindString(c.Log())
	require.NotEmpty(t, options)
	return options
}

func TestFlags(t *testing.T) {
	rig.OnKernel(t, kernel)
	// With an overlay on each mount, a sandbox needs only to read the host's
	// files. Read-only mounts would get none.
	const overlay = "--overlay2=all:memory"
	writable := func(spec *specs.Spec) {
		for i, mount := range spec.Mounts {
			if mount.Type == "bind" {
				spec.Mounts[i].Options = []string{"rbind", "rw"}
			}
		}
	}
	stock := rig.Start(t, rig.Config{NoProxy: true, Flags: []string{overlay}, Edit: writable})
	c := rig.Start(t, rig.Config{Flags: []string{overlay, "--rdmaproxy-cm=false", "--rdmaproxy-trace"}, Edit: writable}, "holder")
	ask(t, c.Init, "open", "ok")
	ask(t, c.Init, "reg 1", "ok 0")

	t.Run("without --rdmaproxy", func(t *testing.T) {
		out := stock.Shell(t, "! head -c0 /dev/infiniband/uverbs*; ibv_devices || true; ls /sys/class; cat /proc/self/status")
		assert.Contains(t, out, "No such device or address")
		assert.NotContains(t, out, rig.Device())
		assert.NotContains(t, out, "\ninfiniband")
		assert.NotContains(t, out, "VmPin")
		assert.Contains(t, failure(t, stock, "rdma", "stats", stock.ID), "needs --rdmaproxy")
	})
	t.Run("the proxy loosens no other part of the seccomp filter", func(t *testing.T) {
		assert.Regexp(t, "HostFS=readonly .*RDMAProxy=false", filterOptions(t, stock))
		assert.Equal(t, strings.Replace(filterOptions(t, stock), "RDMAProxy=false", "RDMAProxy=true", 1), filterOptions(t, c))
	})
	t.Run("rdma_cm off", func(t *testing.T) {
		assert.Contains(t, c.Shell(t, "! head -c0 /dev/infiniband/rdma_cm"), "Operation not permitted")
	})
	t.Run("trace", func(t *testing.T) {
		line := regexp.MustCompile(`(?i)rdmaproxy: .*reg_mr.*`).FindString(c.Log())
		t.Log(line)
		assert.Regexp(t, `length=0x100000 .* = ok.*mr_handle.* \([\d.]+.?s\)`, line)
		assert.NotRegexp(t, `\b[lr]key=`, c.Log())
	})
	t.Run("no memory limit", func(t *testing.T) {
		meminfo, err := os.ReadFile("/proc/meminfo")
		require.NoError(t, err)
		assert.InEpsilon(t, number(t, string(meminfo), `^MemTotal: +(\d+)`)<<10*8/10, statsOf(t, c).Limit, 0.001)
	})
}

func TestDo(t *testing.T) {
	rig.OnKernel(t, kernel)
	port := rig.Port()
	do := func(args ...string) *rig.Process {
		// Without -F, perftest exits with 1 when it is preempted while it calibrates its clock.
		argv := []string{"--rdmaproxy", "do", "ib_write_bw", "-F", "-d", rig.Device(), "-x", rig.GID(), "-n", "50", "-p", port}
		cmd := exec.Command(rig.RunscPath(), append(argv, args...)...)
		cmd.Dir = "/"
		return rig.Spawn(t, cmd)
	}
	server := do()
	rig.New(t, rig.Config{Runtime: rig.Native}).WaitListening(t, server, port)
	assert.Regexp(t, `(?m)^ *65536 +50 +`, do(rig.Address()).Succeed(t))
	server.Succeed(t)
}

func TestInstallDownloadsNothing(t *testing.T) {
	rig.OnKernel(t, kernel)
	dir := rig.TempDir(t)
	cmd := exec.Command(rig.RunscPath(), "install", "--download-sidecars=ALWAYS", "--config_file="+filepath.Join(dir, "daemon.json"))
	cmd.Env = append(os.Environ(), "GVISOR_SIDECAR_BINARIES_DIR="+dir)
	install := rig.Spawn(t, cmd)
	install.Wait(t)
	assert.Regexp(t, "lacks .*gvisor_sentry.*install rdmaproxy again", install.Output())
}
