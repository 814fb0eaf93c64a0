package node

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// Namespace is the Kubernetes namespace of the pods.
const Namespace = "research"

// PodConfig describes a pod.
type PodConfig struct {
	Name string
	// MemoryLimit goes on a cgroup above the containers', where the kubelet puts it.
	MemoryLimit int64
	// DeclaredMemory is the limit that containerd is told of, and does not enforce.
	DeclaredMemory int64
	Annotations    map[string]string
	HostNetwork    bool
}

// Pod is a running sandbox. It is removed when the test that started it ends.
type Pod struct {
	ID     string
	node   *Node
	config *cri.PodSandboxConfig
}

// StartPod starts a sandbox with nothing but its pause container.
func (n *Node) StartPod(t *testing.T, cfg PodConfig) *Pod {
	t.Helper()
	handler, namespaces := Handler, &cri.NamespaceOption{Pid: cri.NamespaceMode_CONTAINER}
	if cfg.HostNetwork {
		handler, namespaces.Network = HostNetworkHandler, cri.NamespaceMode_NODE
	}
	p := &Pod{node: n, config: &cri.PodSandboxConfig{
		Metadata:     &cri.PodSandboxMetadata{Name: cfg.Name, Namespace: Namespace, Uid: "uid-" + cfg.Name},
		Annotations:  cfg.Annotations,
		LogDirectory: rig.TempDir(t),
		Linux: &cri.LinuxPodSandboxConfig{
			CgroupParent:    podCgroup(t, cfg),
			SecurityContext: &cri.LinuxSandboxSecurityContext{NamespaceOptions: namespaces},
			Resources:       &cri.LinuxContainerResources{MemoryLimitInBytes: cfg.DeclaredMemory},
		},
	}}
	started, err := n.cri.RunPodSandbox(patient(t), &cri.RunPodSandboxRequest{Config: p.config, RuntimeHandler: handler})
	require.NoError(t, err)
	p.ID = started.PodSandboxId
	t.Cleanup(func() { n.removePod(t, p.ID) })
	return p
}

// podCgroup makes a pod's cgroup, and returns its name.
func podCgroup(t *testing.T, cfg PodConfig) string {
	name := "/pod-" + cfg.Name
	dir := "/sys/fs/cgroup" + name
	require.NoError(t, os.Mkdir(dir, 0o755))
	t.Cleanup(func() { _ = os.Remove(dir) })
	if cfg.MemoryLimit != 0 {
		writeFile(t, dir+"/memory.max", fmt.Append(nil, cfg.MemoryLimit))
	}
	return name
}

// IP returns the pod's address on the pod network.
func (p *Pod) IP(t *testing.T) string {
	status, err := p.node.cri.PodSandboxStatus(patient(t), &cri.PodSandboxStatusRequest{PodSandboxId: p.ID})
	require.NoError(t, err)
	return status.GetStatus().GetNetwork().GetIp()
}

// NetNS returns the path of the pod's network namespace.
func (p *Pod) NetNS(t *testing.T) string {
	status, err := p.node.cri.PodSandboxStatus(patient(t), &cri.PodSandboxStatusRequest{PodSandboxId: p.ID, Verbose: true})
	require.NoError(t, err)
	var info struct{ RuntimeSpec specs.Spec }
	require.NoError(t, json.Unmarshal([]byte(status.Info["info"]), &info))
	for _, ns := range info.RuntimeSpec.Linux.Namespaces {
		if ns.Type == specs.NetworkNamespace {
			return ns.Path
		}
	}
	require.FailNow(t, "the pod has no network namespace")
	return ""
}

// ContainerConfig describes a container.
type ContainerConfig struct {
	Name    string
	Attempt uint32
	Command []string
	// Devices maps paths in the container to the host's nodes.
	Devices     map[string]string
	CDIDevice   string
	MemoryLimit int64
	User        int64
	// RDMADevice is the device that the C clients open, if not the lab's own.
	RDMADevice string
}

// Devices returns a value for ContainerConfig.Devices that keeps the host's paths.
func Devices(paths ...string) map[string]string {
	devices := make(map[string]string)
	for _, path := range paths {
		devices[path] = path
	}
	return devices
}

// Container is one of a pod's containers.
type Container struct {
	ID      string
	pod     *Pod
	log     string
	stdin   *os.File
	answers int // how many Answer has returned
}

// TryStart creates and starts a container.
func (p *Pod) TryStart(t *testing.T, cfg ContainerConfig) (*Container, error) {
	t.Helper()
	config := &cri.ContainerConfig{
		Metadata: &cri.ContainerMetadata{Name: cfg.Name, Attempt: cfg.Attempt},
		Image:    &cri.ImageSpec{Image: Image},
		Command:  cfg.Command,
		LogPath:  fmt.Sprintf("%s-%d.log", cfg.Name, cfg.Attempt),
		Stdin:    true,
		Envs: []*cri.KeyValue{
			{Key: "RDMA_TEST_DEVICE", Value: cmp.Or(cfg.RDMADevice, rig.Device())},
			{Key: "RDMA_TEST_GID", Value: rig.GID()},
		},
		Linux: &cri.LinuxContainerConfig{
			Resources: &cri.LinuxContainerResources{MemoryLimitInBytes: cfg.MemoryLimit},
			SecurityContext: &cri.LinuxContainerSecurityContext{
				NamespaceOptions: p.config.Linux.SecurityContext.NamespaceOptions,
				RunAsUser:        &cri.Int64Value{Value: cfg.User},
			},
		},
	}
	for inside, outside := range cfg.Devices {
		config.Devices = append(config.Devices, &cri.Device{ContainerPath: inside, HostPath: outside, Permissions: "rwm"})
	}
	if cfg.CDIDevice != "" {
		config.CDIDevices = []*cri.CDIDevice{{Name: cfg.CDIDevice}}
	}
	created, err := p.node.cri.CreateContainer(patient(t), &cri.CreateContainerRequest{PodSandboxId: p.ID, Config: config, SandboxConfig: p.config})
	if err != nil {
		return nil, err
	}
	c := &Container{ID: created.ContainerId, pod: p, log: filepath.Join(p.config.LogDirectory, config.LogPath)}
	_, err = p.node.cri.StartContainer(patient(t), &cri.StartContainerRequest{ContainerId: c.ID})
	return c, err
}

// Start is TryStart for a container that must start.
func (p *Pod) Start(t *testing.T, cfg ContainerConfig) *Container {
	t.Helper()
	c, err := p.TryStart(t, cfg)
	require.NoError(t, err)
	return c
}

// Run runs a script in a new container, and returns its output. It must succeed.
func (p *Pod) Run(t *testing.T, cfg ContainerConfig, script string) string {
	t.Helper()
	cfg.Command = []string{"sh", "-ec", script + "\necho END"}
	c := p.Start(t, cfg)
	require.Zero(t, c.Wait(t).ExitCode, c.Output())
	// The log may trail the exit.
	rig.Eventually(t, func() error {
		if !strings.HasSuffix(c.Output(), "END\n") {
			return fmt.Errorf("the log is cut short: %s", c.Output())
		}
		return nil
	})
	return strings.TrimSuffix(c.Output(), "END\n")
}

// Status returns what the kubelet would learn about the container.
func (c *Container) Status(t *testing.T) *cri.ContainerStatus {
	t.Helper()
	reply, err := c.pod.node.cri.ContainerStatus(patient(t), &cri.ContainerStatusRequest{ContainerId: c.ID})
	require.NoError(t, err)
	return reply.Status
}

// Wait waits for the container to exit.
func (c *Container) Wait(t *testing.T) (status *cri.ContainerStatus) {
	t.Helper()
	rig.Eventually(t, func() error {
		if status = c.Status(t); status.State != cri.ContainerState_CONTAINER_EXITED {
			return fmt.Errorf("the container is %v: %s", status.State, c.Output())
		}
		return nil
	})
	return status
}

// Kill stops the container with SIGKILL.
func (c *Container) Kill(t *testing.T) {
	t.Helper()
	_, err := c.pod.node.cri.StopContainer(patient(t), &cri.StopContainerRequest{ContainerId: c.ID})
	require.NoError(t, err)
}

var logPrefix = regexp.MustCompile(`(?m)^\S+ std(out|err) [FP] `)

// Output returns the container's log.
func (c *Container) Output() string {
	text, _ := os.ReadFile(c.log)
	return logPrefix.ReplaceAllString(string(text), "")
}

// Send writes a line to the container's stdin. It uses containerd's pipe, since
// the CRI offers stdin only by a streaming protocol.
func (c *Container) Send(t *testing.T, line string) {
	t.Helper()
	if c.stdin == nil {
		pipes, _ := filepath.Glob("/run/containerd/*cri*/containers/" + c.ID + "/io/*/*-stdin")
		require.Len(t, pipes, 1)
		var err error
		c.stdin, err = os.OpenFile(pipes[0], os.O_RDWR, 0)
		require.NoError(t, err)
	}
	_, err := fmt.Fprintln(c.stdin, line)
	require.NoError(t, err)
}

var answerLine = regexp.MustCompile(`(?m)^= (.*)\n`)

// Answer waits for the next line of a C client that starts with "= ", and returns the rest.
func (c *Container) Answer(t *testing.T) (answer string) {
	t.Helper()
	rig.Eventually(t, func() error {
		all := answerLine.FindAllStringSubmatch(c.Output(), -1)
		if len(all) <= c.answers {
			require.Equal(t, cri.ContainerState_CONTAINER_RUNNING, c.Status(t).State, c.Output())
			return fmt.Errorf("no answer: %s", c.Output())
		}
		answer = all[c.answers][1]
		return nil
	})
	c.answers++
	return answer
}

// Ask sends a line, and returns the answer.
func (c *Container) Ask(t *testing.T, line string) string {
	t.Helper()
	c.Send(t, line)
	return c.Answer(t)
}

// Do sends lines, each of which must be answered with "ok".
func (c *Container) Do(t *testing.T, lines ...string) {
	t.Helper()
	for _, line := range lines {
		require.Equal(t, "ok", c.Ask(t, line), line)
	}
}
