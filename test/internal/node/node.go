// Package node turns the lab into a Kubernetes node: real containerd, set up
// with the files of deploy/, and driven through its CRI API. Its callers run in
// a directory under test/.
package node

import (
	"cmp"
	"context"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

const (
	// Deploy is the checkout's deploy/.
	Deploy = "../../deploy"
	// Endpoint is containerd's address.
	Endpoint = "unix:///run/containerd/containerd.sock"
	// Handler is the runtime that deploy/ defines.
	Handler = "runsc-rdma"
	// HostNetworkHandler is the same with --network=host and --rdmaproxy-devices=rxe*.
	HostNetworkHandler = "runsc-rdma-host"

	runscRoot = "/run/containerd/runsc/k8s.io"
	logDir    = "/var/log/runsc"
)

type table = map[string]any

// Node is a running containerd.
type Node struct {
	cri cri.RuntimeServiceClient
}

// program is the lab's containerd 1.7, unless $RDMA_TEST_CONTAINERD names another.
var program = cmp.Or(os.Getenv("RDMA_TEST_CONTAINERD"), "containerd")

// Version2 reports whether the containerd under test is 2.x.
func Version2(t *testing.T) bool {
	return regexp.MustCompile(` v?2\.\d+\.`).MatchString(rig.Host(t, program, "--version"))
}

// MergedConfig asks containerd what it makes of a file and its imports.
func MergedConfig(t *testing.T, path string) string {
	// containerd 2 logs to stderr before it has read its level.
	dump, err := exec.Command(program, "--config", path, "config", "dump").Output()
	require.NoError(t, err)
	return string(dump)
}

// StartBare has systemd run a containerd that knows only runc, with the given images.
func StartBare(t *testing.T, archives ...string) {
	writeTOML(t, "config.toml", table{"version": 2, "plugins": table{"io.containerd.grpc.v1.cri": table{
		"sandbox_image": Image,
		"cni":           table{"bin_dir": "/usr/lib/cni"},
		"containerd":    table{"runtimes": table{"runc": table{"runtime_type": "io.containerd.runc.v2", "options": table{"SystemdCgroup": true}}}},
	}}})
	addPodNetwork(t)
	writeFile(t, "/etc/systemd/system/containerd.service", []byte(`[Unit]
DefaultDependencies=no
[Service]
Type=notify
ExecStart=/usr/bin/containerd --log-level=warn
StandardOutput=append:/var/log/containerd.log
Delegate=yes
KillMode=process
LimitNOFILE=1048576
`))
	rig.Host(t, "sh", "-ec", "systemctl daemon-reload; systemctl start containerd")
	for _, archive := range archives {
		rig.Host(t, "ctr", "--namespace=k8s.io", "images", "import", archive)
	}
}

// Start starts containerd with the files of deploy/, and an image that holds clients.
func Start(t *testing.T, clients ...string) *Node {
	rig.LabOnly(t)
	configure(t)
	t.Cleanup(func() { rig.Host(t, "sh", "-c", "ip link delete pods0; rm -rf /etc/containerd /etc/cni/net.d "+logDir) })
	return StartAsConfigured(t, WriteImage(t, clients...))
}

// StartAsConfigured starts containerd with whatever /etc/containerd holds, and
// gives it the archive that WriteImage returned.
func StartAsConfigured(t *testing.T, archive string) *Node {
	conn, err := grpc.NewClient(Endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	n := &Node{cri.NewRuntimeServiceClient(conn)}
	StartEngine(t, program, func() error {
		conn.ResetConnectBackoff()
		version, err := n.cri.Version(t.Context(), &cri.VersionRequest{})
		if err == nil {
			t.Logf("containerd %s", version.RuntimeVersion)
		}
		return err
	})
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the sandboxes' warnings:\n%s", warnings())
		}
		n.removePods(t)
	})

	rig.Host(t, "ctr", "--namespace=k8s.io", "images", "import", archive)
	rig.Eventually(t, func() error {
		status, err := cri.NewImageServiceClient(conn).ImageStatus(t.Context(), &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: Image}})
		if err == nil && status.Image == nil {
			return os.ErrNotExist
		}
		return err
	})
	return n
}

// StartEngine starts containerd or dockerd, and returns once ready succeeds. It
// removes the engine's state when the test ends.
func StartEngine(t *testing.T, engine string, ready func() error) {
	daemon := rig.Spawn(t, exec.Command(engine, "--log-level=error"))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(daemon)
		}
		daemon.Signal(t, syscall.SIGTERM)
		daemon.Wait(t)
		rig.Host(t, "sh", "-c", `awk '$2 ~ "^/(run|var/lib)/(docker|containerd)" { print $2 }' /proc/mounts | xargs -r umount -l
			rm -rf /var/lib/docker /run/docker /var/lib/containerd /run/containerd`)
	})
	rig.Eventually(t, func() error {
		require.True(t, daemon.Running(), "%s", daemon)
		return ready()
	})
}

// configure installs the files of deploy/. It adds a log, a second handler, and
// what any node has: a pause image and a pod network.
func configure(t *testing.T) {
	shim := readTOML(t, "runsc-rdma.toml")
	descend(shim, "runsc_config")["debug-log"] = logDir + "/%ID%/"
	writeTOML(t, Handler+".toml", shim)
	descend(shim, "runsc_config")["network"] = "host"
	descend(shim, "runsc_config")["rdmaproxy-devices"] = "rxe*"
	writeTOML(t, HostNetworkHandler+".toml", shim)

	var config, runtime table
	if Version2(t) {
		config = readTOML(t, "config-2.toml")
		runtime = descend(config, "plugins", "io.containerd.cri.v1.runtime")
		descend(config, "plugins", "io.containerd.cri.v1.images", "pinned_images")["sandbox"] = Image
		descend(runtime, "cni")["bin_dirs"] = []string{"/usr/lib/cni"}
	} else {
		config = readTOML(t, "config-1.7.toml")
		runtime = descend(config, "plugins", "io.containerd.grpc.v1.cri")
		runtime["sandbox_image"] = Image
		descend(runtime, "cni")["bin_dir"] = "/usr/lib/cni"
	}
	runtimes := descend(runtime, "containerd", "runtimes")
	second := maps.Clone(descend(runtimes, Handler))
	second["options"] = maps.Clone(descend(second, "options"))
	descend(second, "options")["ConfigPath"] = "/etc/containerd/" + HostNetworkHandler + ".toml"
	runtimes[HostNetworkHandler] = second
	writeTOML(t, "config.toml", config)

	addPodNetwork(t)
}

func addPodNetwork(t *testing.T) {
	WriteJSON(t, "/etc/cni/net.d/10-pods.conflist", table{
		"cniVersion": "1.0.0", "name": "pods",
		"plugins": []table{{
			"type": "bridge", "bridge": "pods0", "isDefaultGateway": true,
			"ipam": table{"type": "host-local", "subnet": "10.88.0.0/24"},
		}},
	})
}

func readTOML(t *testing.T, name string) (content table) {
	text, err := os.ReadFile(filepath.Join(Deploy, "containerd", name))
	require.NoError(t, err)
	require.NoError(t, toml.Unmarshal(text, &content))
	return content
}

func writeTOML(t *testing.T, name string, content table) {
	text, err := toml.Marshal(content)
	require.NoError(t, err)
	writeFile(t, filepath.Join("/etc/containerd", name), text)
}

// descend returns a nested table, and creates it if need be.
func descend(from table, keys ...string) table {
	for _, key := range keys {
		next, ok := from[key].(table)
		if !ok {
			next = table{}
			from[key] = next
		}
		from = next
	}
	return from
}

func (n *Node) removePods(t *testing.T) {
	list, err := n.cri.ListPodSandbox(patient(t), &cri.ListPodSandboxRequest{})
	assert.NoError(t, err)
	for _, pod := range list.GetItems() {
		n.removePod(t, pod.Id)
	}
}

func (n *Node) removePod(t *testing.T, id string) {
	_, stopErr := n.cri.StopPodSandbox(patient(t), &cri.StopPodSandboxRequest{PodSandboxId: id})
	_, err := n.cri.RemovePodSandbox(patient(t), &cri.RemovePodSandboxRequest{PodSandboxId: id})
	assert.NoError(t, cmp.Or(stopErr, err))
}

// patient returns a context for one call. Unlike t's own, it works in cleanups.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	t.Cleanup(cancel)
	return ctx
}

// Runsc runs a subcommand of runsc on the node's sandboxes.
func Runsc(t *testing.T, args ...string) string {
	t.Helper()
	return rig.Host(t, append([]string{rig.RunscPath(), "--root=" + runscRoot}, args...)...)
}

func warnings() string {
	var lines []string
	files, _ := filepath.Glob(logDir + "/*/*boot*")
	for _, file := range files {
		text, _ := os.ReadFile(file)
		found := regexp.MustCompile(`(?m)^([WEF]\d{4} .*(rdmaproxy|urpc): |panic: ).*`).FindAllString(string(text), -1)
		lines = append(lines, found[max(0, len(found)-10):]...)
	}
	return strings.Join(lines, "\n")
}
