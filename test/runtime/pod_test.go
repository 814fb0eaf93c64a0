//go:build lab

package runtime

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// addDevice adds a Soft-RoCE device, and returns its uverbs node.
func addDevice(t *testing.T, name string) string {
	t.Helper()
	rig.Host(t, "sh", "-ec", fmt.Sprintf("ip link add d-%s up type dummy; rdma link add %[1]s type rxe netdev d-%[1]s", name))
	t.Cleanup(func() { rig.Host(t, "sh", "-ec", fmt.Sprintf("rdma link del %s; ip link del d-%[1]s", name)) })
	return rig.Nodes(t, name)[0]
}

// forge is a script that makes a node with the numbers of the host's, and opens it.
func forge(t *testing.T, node string) string {
	numbers := strings.TrimSpace(rig.Host(t, "stat", "-c", "%Hr %Lr", node))
	return fmt.Sprintf("mknod /dev/forged-%s c %s; head -c0 /dev/forged-%[1]s || true;", filepath.Base(node), numbers)
}

func TestPodIsolation(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, kernel)
	p := startPod(t, 1024*mib, rig.Config{Flags: []string{"--rdmaproxy-devices=rxe0,late"}})
	// These come after the sandbox is sealed.
	late, banned := addDevice(t, "late"), addDevice(t, "banned")
	nodes := rig.Nodes(t, rig.Device())
	first := p.launch(t, "first", rig.Config{}, "holder")
	ask(t, first.Init, "open", "ok")

	t.Run("a sibling without devices sees none", func(t *testing.T) {
		script := "ls /dev/infiniband /sys/class/infiniband/* || true; ibv_devices || true; rdma dev show || true;" + forge(t, nodes[0]) + forge(t, nodes[1])
		out := p.launch(t, "bare", rig.Config{Devices: []string{}}, "sh", "-ec", script).Init.Succeed(t)
		assert.NotContains(t, out, rig.Device())
		assert.Equal(t, 2, strings.Count(out, "Operation not permitted"), out)
	})

	t.Run("a sibling sees only its own", func(t *testing.T) {
		cfg := rig.Config{Devices: []string{late}, Edit: func(spec *specs.Spec) {
			spec.Linux.Devices[0].Path = "/dev/infiniband/uverbs9"
			spec.Linux.Devices = append(spec.Linux.Devices,
				specs.LinuxDevice{Path: "/dev/infiniband/umad0", Type: "c", Major: 231, Minor: 0},
				specs.LinuxDevice{Path: "/dev/infiniband/issm0", Type: "c", Major: 231, Minor: 64})
		}}
		script := "ls /sys/class/infiniband; ibv_devinfo; rdma dev show; head -c0 /dev/infiniband/umad0 /dev/infiniband/issm0 || true;" +
			forge(t, nodes[0]) + forge(t, nodes[1])
		out := p.launch(t, "other", cfg, "sh", "-ec", script).Init.Succeed(t)
		assert.Regexp(t, `hca_id:\s+late`, out)
		assert.NotContains(t, out, rig.Device())
		assert.Equal(t, 4, strings.Count(out, "Operation not permitted"), out)
	})

	t.Run("modes and owners hold", func(t *testing.T) {
		mode, group := os.FileMode(0o660), uint32(500)
		cfg := rig.Config{User: specs.User{UID: 1000, GID: 1000, AdditionalGids: []uint32{group}}, Edit: func(spec *specs.Spec) {
			spec.Linux.Devices[0].FileMode, spec.Linux.Devices[0].GID = &mode, &group
			spec.Linux.Devices[1].FileMode = &mode
		}}
		out := p.launch(t, "user", cfg, "sh", "-ec", "printf 'open\\nreg 8\\n' | holder; ! head -c0 "+nodes[1]).Init.Succeed(t)
		assert.Contains(t, out, "ok\nok 0\n")
		assert.Contains(t, out, "Permission denied")
	})

	t.Run("a rule for one container is never dropped", func(t *testing.T) {
		named := func(name string) rig.Config {
			return rig.Config{Annotations: map[string]string{"dev.gvisor.rdmaproxy.peers.app": "10.8.0.0/16", "dev.gvisor.rdmaproxy.pin-limit.app": "64Mi"},
				Edit: func(spec *specs.Spec) {
					delete(spec.Annotations, "io.kubernetes.cri.container-name")
					spec.Annotations["io.kubernetes.container.name"] = name
				}}
		}
		assert.Contains(t, p.launch(t, "", named("app"), "cat", "/proc/driver/rdmaproxy").Init.Succeed(t), "pin_limit_bytes: 67108864")
		run := p.launch(t, "", named("other"), "true").Init
		assert.NotZero(t, run.Wait(t))
		assert.Contains(t, run.Output(), "correct the name")
	})

	t.Run("a bad device fails only its container", func(t *testing.T) {
		renumber := func(major, minor int64) rig.Config {
			return rig.Config{Edit: func(spec *specs.Spec) {
				spec.Linux.Devices[0].Major, spec.Linux.Devices[0].Minor = major, minor
				spec.Linux.Resources.Devices = append(spec.Linux.Resources.Devices, specs.LinuxDeviceCgroup{Allow: true, Type: "c", Major: &major, Minor: &minor, Access: "rw"})
			}}
		}
		for want, cfg := range map[string]rig.Config{
			"does not exist on the host":                           renumber(231, 222),
			"is not an RDMA device":                                renumber(1, 3),
			"is not allowed by this runtime's --rdmaproxy-devices": {Devices: []string{banned}},
		} {
			run := p.launch(t, "bad", cfg, "true").Init
			assert.NotZero(t, run.Wait(t))
			assert.Contains(t, run.Output(), want)
		}
		ask(t, first.Init, "reg 8", "ok 0")
	})
}

func TestPodBudgets(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, kernel)
	socket := filepath.Join(rig.TempDir(t), "metrics.sock")
	p := startPod(t, 1280*mib, rig.Config{Flags: []string{"--metric-server=" + socket, "--directfs=false"}})
	rig.Spawn(t, p.Command("metric-server"))

	small := p.launch(t, "small", rig.Config{MemoryLimit: 80 * mib}, "holder")
	pds := uint32(2)
	lowered := p.launch(t, "lowered", rig.Config{
		MemoryLimit: 640 * mib,
		Annotations: map[string]string{"dev.gvisor.rdmaproxy.pin-limit.lowered": "32MiB"},
		Edit: func(spec *specs.Spec) {
			spec.Linux.Resources.Rdma = map[string]specs.LinuxRdma{rig.Device(): {HcaObjects: &pds}}
		},
	}, "holder")
	greedy := p.launch(t, "greedy", rig.Config{
		MemoryLimit: 320 * mib,
		Annotations: map[string]string{"dev.gvisor.rdmaproxy.pin-limit": "8GiB"},
	}, "holder")
	for _, c := range []*rig.Container{small, lowered, greedy} {
		ask(t, c.Init, "open", "ok")
	}
	ask(t, small.Init, "reg 66", "error ENOMEM")
	ask(t, small.Init, "reg 48", "ok 0")
	ask(t, lowered.Init, "reg 34", "error ENOMEM")
	ask(t, lowered.Init, "reg 16", "ok 0")
	ask(t, lowered.Init, "pd", "error EAGAIN")

	t.Run("stats", func(t *testing.T) {
		s := statsOf(t, p.Container)
		assert.Equal(t, [2]string{"trainer-0", "research"}, [2]string{s.Pod, s.Namespace})
		assert.Equal(t, 1024*mib, s.Limit)
		assert.Equal(t, 64*mib, s.Pinned)
		assert.Equal(t, 64*mib, s.container(t, "small").Limit)
		assert.Equal(t, 32*mib, s.container(t, "lowered").Limit)
		assert.Equal(t, 256*mib, s.container(t, "greedy").Limit)
		assert.Len(t, statsOf(t, small).Containers, 1, "a container's ID selects it")
	})

	t.Run("metrics", func(t *testing.T) {
		text := scrape(t, socket, "runsc_rdma_")
		value := func(name string, labels ...string) int {
			for line := range strings.Lines(text) {
				lacks := func(label string) bool { return !strings.Contains(line, label) }
				if strings.HasPrefix(line, "runsc_rdma_"+name+"{") && !slices.ContainsFunc(labels, lacks) {
					assert.Contains(t, line, `pod_name="trainer-0"`)
					assert.Contains(t, line, `namespace_name="research"`)
					return number(t, line, `\} (\S+)`)
				}
			}
			require.Failf(t, "no such metric", "%s{%s} in:\n%s", name, labels, text)
			return 0
		}
		assert.Equal(t, 64*mib, value("pinned_bytes"))
		assert.Equal(t, 64*mib, value("pinned_peak_bytes"))
		assert.Equal(t, 1024*mib, value("pin_limit_bytes"))
		assert.Equal(t, 2, value("refusals_total", `limit="container"`))
		assert.Equal(t, 2, value("objects", `kind="mr"`))
		assert.Equal(t, 2, value("verbs_total", `result="ok"`, `verb="reg_mr"`))
		assert.Equal(t, 2, value("registration_nanoseconds_count"))

		served := metricNames(strings.Join(regexp.MustCompile(`(?m)^# TYPE .*`).FindAllString(text, -1), "\n"))
		// There is no order to show.
		served = metricNames(strings.Join(append(served, "runsc_meta_rdma_node_orders"), " "))
		assert.Equal(t, served, metricNames(readFile(t, "../../docs/reference.md")), "the manual lists what is served")
		assert.Subset(t, served, metricNames(readFile(t, "../../deploy/prometheus/alerts.yaml")))
	})

	t.Run("update", func(t *testing.T) {
		p.setMemoryLimit(t, 640*mib)
		small.Control(t, "update", "--memory=167772160", small.ID)
		s := statsOf(t, p.Container)
		assert.Equal(t, 512*mib, s.Limit)
		assert.Equal(t, 128*mib, s.container(t, "small").Limit)
	})

	t.Run("stopping one container leaves the others running", func(t *testing.T) {
		rig.Thorough(t)
		port := rig.Port()
		greedy.Exec(t, "rping", "-s", "-V", "-a", rig.Address(), "-p", port)
		rig.Eventually(t, func() error {
			if !strings.Contains(rig.Host(t, "rdma", "resource", "show", "cm_id"), "LISTEN") {
				return fmt.Errorf("nothing listens")
			}
			return nil
		})
		client := greedy.Exec(t, "stdbuf", "-oL", "rping", "-c", "-v", "-V", "-a", rig.Address(), "-p", port)
		client.Expect(t, "ping data")

		small.Control(t, "kill", small.ID, "KILL")
		small.Init.Wait(t)
		s := statsOf(t, p.Container)
		assert.InDelta(t, 16*mib, s.Pinned, 8*mib)
		assert.Len(t, s.Containers, 2)

		restarted := p.launch(t, "small", rig.Config{MemoryLimit: 80 * mib}, "holder")
		ask(t, restarted.Init, "open", "ok")
		ask(t, restarted.Init, "reg 48", "ok 0")
		client.Expect(t, fmt.Sprintf("rdma-ping-%d:", strings.Count(client.Output(), "ping data")+20))
	})
}

func metricNames(text string) []string {
	return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`runsc_(meta_)?rdma_[a-z_]+`).FindAllString(text, -1))))
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// scrape returns what the metric server at a Unix socket serves, once it has
// found the sandbox.
func scrape(t *testing.T, socket, want string) (text string) {
	t.Helper()
	client := http.Client{Timeout: rig.Patience, Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}
	rig.Eventually(t, func() error {
		response, err := client.Get("http://localhost/metrics")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if text = string(body); err == nil && !strings.Contains(text, want) {
			err = fmt.Errorf("no %s in:\n%s", want, text)
		}
		return err
	})
	return text
}
