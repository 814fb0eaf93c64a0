//go:build lab

package doctor

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

type finding struct{ Check, Status, Device, Message, Fix string }

// examine runs the doctor, and checks its verdict and exit status. It returns
// the findings that are not "ok", by check.
func examine(t *testing.T, wantOK bool, env []string, flags ...string) map[string]finding {
	t.Helper()
	cmd := exec.Command(rig.RunscPath(), append([]string{"--platform=" + rig.Platform(), "rdma", "doctor", "--json"}, flags...)...)
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.Output()
	if wantOK {
		require.NoError(t, err, "%s", out)
	} else {
		exit, ok := errors.AsType[*exec.ExitError](err)
		require.True(t, ok, "%s", out)
		require.Equal(t, 1, exit.ExitCode(), "%s", exit.Stderr)
	}
	var report struct {
		Version  int
		OK       bool
		Findings []finding
	}
	require.NoError(t, json.Unmarshal(out, &report))
	assert.Equal(t, 1, report.Version)
	assert.Equal(t, wantOK, report.OK)
	problems := make(map[string]finding)
	for _, f := range report.Findings {
		if f.Status != "ok" {
			assert.NotEmpty(t, f.Fix, f)
			if problems[f.Check].Status != "fail" {
				problems[f.Check] = f
			}
		}
	}
	return problems
}

func shell(t *testing.T, script string) string { return rig.Host(t, "sh", "-ec", script) }

// noPingpong hides ibv_rc_pingpong, which saves a sandbox.
var noPingpong = []string{"PATH=/nonexistent"}

func TestHealthyHost(t *testing.T) {
	rig.OnKernel(t, "6.12")
	before := rig.SentPackets(t, rig.Device())
	out := rig.Host(t, rig.RunscPath(), "--platform="+rig.Platform(), "rdma", "doctor", "--device", rig.Device())
	assert.Regexp(t, `OK +transfer +`+rig.Device(), out)
	assert.Contains(t, out, "RDMA works in a sandbox.")
	assert.Greater(t, rig.SentPackets(t, rig.Device()), before+1000)

	assert.Contains(t, examine(t, true, noPingpong)["transfer"].Message, "not installed")
}

func TestBrokenHosts(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, "6.12")
	shell(t, "ip link add sick0 type dummy; rdma link add sick type rxe netdev sick0")
	t.Cleanup(func() { shell(t, "rdma link delete sick; ip link delete sick0") })

	t.Run("port down", func(t *testing.T) {
		assert.Equal(t, "warn", examine(t, true, noPingpong)["ports"].Status, "another device works")
		problem := examine(t, false, nil, "--device", "sick")["ports"]
		assert.Equal(t, "port 1 is DOWN", problem.Message)
		shell(t, "ip link set sick0 addrgenmode none; "+problem.Fix)
	})

	t.Run("no GID", func(t *testing.T) {
		problems := examine(t, false, nil, "--device", "sick")
		assert.NotContains(t, problems, "ports")
		assert.Equal(t, "fail", problems["gids"].Status)
		assert.Equal(t, "ip address add ADDRESS/PREFIX dev sick0", problems["gids"].Fix)
	})

	t.Run("no node", func(t *testing.T) {
		require.NoError(t, os.Remove(rig.Nodes(t, "sick")[0]))
		shell(t, examine(t, false, nil, "--device", "sick")["devices"].Fix)
		assert.NotContains(t, examine(t, true, noPingpong, "--device", "sick"), "devices")
	})

	t.Run("missing sidecar", func(t *testing.T) {
		dir := rig.TempDir(t)
		shell(t, "ln -s $(dirname $(command -v "+rig.RunscPath()+"))/gvisor-bin/* "+dir+"; rm "+dir+"/gvisor_sentry")
		problem := examine(t, false, []string{"GVISOR_SIDECAR_BINARIES_DIR=" + dir})["sidecars"]
		assert.Equal(t, dir+"/gvisor_sentry is missing", problem.Message)
		// Neither a start nor "runsc install" goes to upstream for it.
		for _, command := range []string{"--rdmaproxy do true", "install --config_file=" + dir + "/daemon.json"} {
			out := shell(t, "GVISOR_SIDECAR_BINARIES_DIR="+dir+" "+rig.RunscPath()+" "+command+" 2>&1 || true")
			assert.Contains(t, out, "lacks gvisor_sentry; install rdmaproxy again")
		}
	})

	t.Run("pinning does not work", func(t *testing.T) {
		out := shell(t, "! "+rig.RunscPath()+" --rdmaproxy-pin-limit=1MiB rdma doctor --device "+rig.Device())
		assert.Regexp(t, `(?s)FAIL +transfer.*Couldn't register MR`, out)
	})
}

// TestNoModule unloads the RDMA modules one layer at a time.
func TestNoModule(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, "6.12")
	const loader = "/proc/sys/kernel/modprobe"
	iface := shell(t, "cat /sys/class/infiniband/"+rig.Device()+"/parent")
	modprobe := shell(t, "cat "+loader)
	t.Cleanup(func() {
		shell(t, "echo >"+loader+" "+modprobe+"modprobe -a rdma_rxe rdma_ucm; rdma link add "+rig.Device()+" type rxe netdev "+iface)
	})
	// Otherwise the kernel would load what the doctor asks about.
	shell(t, "echo /bin/false >"+loader+"; rdma link delete "+rig.Device()+"; rmmod rdma_rxe")
	assert.Contains(t, examine(t, false, nil)["devices"].Fix, "modprobe -a ib_uverbs rdma_ucm rdma_rxe")

	// A module stays in use for a moment after its last user has gone.
	rig.Eventually(t, func() error {
		if left := shell(t, "cd /sys/module; rmmod $(ls ib_core/holders) ib_core 2>/dev/null || true; ls -d ib_core/holders/* ib_core 2>/dev/null || true"); left != "" {
			return fmt.Errorf("still loaded: %s", left)
		}
		return nil
	})
	problem := examine(t, false, nil)["modules"]
	assert.Contains(t, problem.Message, "no RDMA support loaded")
	assert.Contains(t, problem.Fix, "modprobe -a ib_uverbs")
	assert.Contains(t, shell(t, "! "+rig.RunscPath()+" rdma devices 2>&1"), "modprobe ib_uverbs")
}

func TestDevices(t *testing.T) {
	rig.LabOnly(t)
	node := rig.Nodes(t, rig.Device())[0]
	assert.Regexp(t, `(?m)^rxe0 +`+node+` +rxe +1 +ACTIVE +Ethernet +d0 +- +- +yes$`, rig.Host(t, rig.RunscPath(), "rdma", "devices"))
	assert.Equal(t, shell(t, "cat /sys/class/infiniband/rxe0/node_guid"),
		shell(t, rig.RunscPath()+" rdma devices --json | jq -r '.devices[0].node_guid'"))
}

// TestCDI has the CDI library put a device in a spec, as an engine does.
func TestCDI(t *testing.T) {
	rig.OnKernel(t, "6.12")
	dir := rig.TempDir(t)
	rig.Host(t, rig.RunscPath(), "rdma", "cdi", "--output", dir+"/rdma.yaml")
	cache, err := cdi.NewCache(cdi.WithSpecDirs(dir), cdi.WithAutoRefresh(false))
	require.NoError(t, err)
	cfg := rig.Config{Devices: []string{}, Edit: func(spec *specs.Spec) {
		_, err := cache.InjectDevices(spec, "rdmaproxy/device="+rig.Device())
		require.NoError(t, err)
	}}
	assert.Contains(t, rig.Run(t, cfg, "sh", "-ec", "test -c /dev/infiniband/rdma_cm; ibv_devinfo"), rig.Device())
}
