//go:build lab

// Package runtime tests what runsc adds around the proxy: its flags and
// commands, pods, metrics and checkpoints.
package runtime

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

const (
	mib = 1 << 20
	// Nothing here depends on the host's kernel, so the lab runs it on one.
	kernel = "7.3"
)

// usage and stats spell out the JSON of `runsc rdma stats`, which is API.
type usage struct {
	Pinned   int            `json:"pinned_bytes"`
	Peak     int            `json:"peak_bytes"`
	Limit    int            `json:"limit_bytes"`
	Refusals map[string]int `json:"refusals"`
	Objects  map[string]int `json:"objects"`
}

type containerStats struct {
	usage
	ID        string   `json:"id"`
	Name      string   `json:"name"`
	Devices   []string `json:"devices"`
	Processes []struct {
		PID     int    `json:"pid"`
		Command string `json:"command"`
		Pinned  int    `json:"pinned_bytes"`
	} `json:"processes"`
	Regions []struct {
		Length int      `json:"length_bytes"`
		Access []string `json:"access"`
		Age    float64  `json:"age_seconds"`
		Mapped bool     `json:"mapped"`
	} `json:"regions"`
}

type stats struct {
	usage
	Version    int              `json:"version"`
	Pod        string           `json:"pod"`
	Namespace  string           `json:"namespace"`
	Containers []containerStats `json:"containers"`
}

func statsOf(t *testing.T, c *rig.Container) (s stats) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(c.Control(t, "rdma", "stats", "--json", "--regions", c.ID)), &s))
	require.Equal(t, 1, s.Version)
	return s
}

func (s stats) container(t *testing.T, name string) containerStats {
	t.Helper()
	for _, c := range s.Containers {
		if c.Name == name {
			return c
		}
	}
	require.Failf(t, "no such container", "%q is not in %+v", name, s)
	return containerStats{}
}

// ask sends a command to the holder client, and checks its answer.
func ask(t *testing.T, holder *rig.Process, command, want string) {
	t.Helper()
	holder.Send(t, command)
	require.Equal(t, want, holder.Expect(t, `^(ok|error).*$`)[0], command)
}

// failure runs a runsc command that must fail, and returns its output.
func failure(t *testing.T, c *rig.Container, args ...string) string {
	t.Helper()
	p := rig.Spawn(t, c.Command(args...))
	require.NotZero(t, p.Wait(t), p)
	return p.Output()
}

// number returns what the one group of pattern matches in text.
func number(t *testing.T, text, pattern string) int {
	t.Helper()
	match := regexp.MustCompile("(?m)" + pattern).FindStringSubmatch(text)
	require.NotNil(t, match, "nothing matches %s in:\n%s", pattern, text)
	n, err := strconv.ParseFloat(match[1], 64)
	require.NoError(t, err)
	return int(n)
}

// pod is a sandbox laid out as the kubelet and containerd do it: the root has no
// devices and no limit, and the memory limit is on the cgroup above it.
type pod struct {
	*rig.Container
	cfg    rig.Config
	cgroup string
}

func startPod(t *testing.T, memoryLimit int, cfg rig.Config) *pod {
	t.Helper()
	p := &pod{cfg: cfg, cgroup: "/pod-" + rig.Port()}
	dir := "/sys/fs/cgroup" + p.cgroup
	require.NoError(t, os.WriteFile("/sys/fs/cgroup/cgroup.subtree_control", []byte("+memory"), 0))
	require.NoError(t, os.Mkdir(dir, 0o755))
	t.Cleanup(func() { _ = os.Remove(dir) })
	p.setMemoryLimit(t, memoryLimit)
	cfg.Devices, cfg.Rlimits = []string{}, []specs.POSIXRlimit{}
	edit := cfg.Edit
	cfg.Edit = func(spec *specs.Spec) {
		spec.Linux.CgroupsPath = p.cgroup + "/pause"
		spec.Annotations = map[string]string{
			"io.kubernetes.cri.container-type":    "sandbox",
			"io.kubernetes.cri.sandbox-name":      "trainer-0",
			"io.kubernetes.cri.sandbox-namespace": "research",
		}
		if edit != nil {
			edit(spec)
		}
	}
	p.Container = rig.Start(t, cfg)
	return p
}

func (p *pod) setMemoryLimit(t *testing.T, bytes int) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join("/sys/fs/cgroup", p.cgroup, "memory.max"), []byte(strconv.Itoa(bytes)), 0))
}

// launch runs a container in the pod, and does not wait for it.
func (p *pod) launch(t *testing.T, name string, cfg rig.Config, argv ...string) *rig.Container {
	t.Helper()
	cfg.Network, cfg.Flags, cfg.Rlimits = p.cfg.Network, append(p.cfg.Flags, cfg.Flags...), []specs.POSIXRlimit{}
	edit := cfg.Edit
	cfg.Edit = func(spec *specs.Spec) {
		spec.Linux.CgroupsPath = p.cgroup + spec.Linux.CgroupsPath
		if spec.Annotations == nil {
			spec.Annotations = make(map[string]string)
		}
		spec.Annotations["io.kubernetes.cri.container-type"] = "container"
		spec.Annotations["io.kubernetes.cri.sandbox-id"] = p.ID
		spec.Annotations["io.kubernetes.cri.container-name"] = name
		if edit != nil {
			edit(spec)
		}
	}
	c := rig.New(t, cfg, argv...)
	c.Root = p.Root
	c.Init = rig.Spawn(t, c.Command("run", "--bundle", c.Bundle, c.ID))
	return c
}
