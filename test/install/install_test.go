//go:build lab

// Package install follows docs/install.md, from the .deb to a running container.
package install

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/node"
	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

func TestInstall(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, "6.12")
	// RDMA_TEST_DEB names a package from `make dist`, to test in place of bin/.
	deb := os.Getenv("RDMA_TEST_DEB")
	if deb == "" {
		deb = pack(t)
	}
	// From here on, only the installed programs can be found.
	t.Setenv("PATH", "/usr/sbin:/usr/bin")
	rig.Host(t, "dpkg", "--force-unsafe-io", "--install", deb)
	t.Cleanup(func() {
		rig.Host(t, "dpkg", "--purge", "rdmaproxy")
		assert.NoDirExists(t, "/usr/bin/gvisor-bin")
	})
	assert.Regexp(t, `rdmaproxy-\S+\+gvisor-\S+`, rig.Host(t, "runsc", "--version"))
	assert.Contains(t, rig.Host(t, "rdmaproxy-bench", "list", "targets"), "bw/write/64KiB")
	t.Log(rig.Host(t, "runsc", "rdma", "doctor"))

	image := node.WriteImage(t)
	t.Run("Docker", func(t *testing.T) { testDocker(t, image) })
	t.Run("containerd", func(t *testing.T) {
		rig.Thorough(t)
		testContainerd(t, image)
	})
}

// pack makes a package of the binaries under test, as `make dist` does.
func pack(t *testing.T) string {
	runsc, err := exec.LookPath(rig.RunscPath())
	require.NoError(t, err)
	out := rig.TempDir(t)
	rig.Host(t, "env", "DEB_COMPRESSION=none", "../../tools/dist/package.sh", "deb", filepath.Dir(runsc), "0", runtime.GOARCH, out)
	return filepath.Join(out, "rdmaproxy_0_"+runtime.GOARCH+".deb")
}

// configure adds the runtimes to a file with the user's own
// settings, and undoes it all when the test ends.
func configure(t *testing.T, engine, path, settings string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(settings), 0o644))
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(filepath.Dir(path))) })

	argv := []string{"runsc", "rdma", "configure", "--runtime=" + engine}
	assert.Contains(t, rig.Host(t, argv...), "Wrote "+path)
	assert.Contains(t, rig.Host(t, argv...), "nothing to change")
}

func testDocker(t *testing.T, image string) {
	rig.Host(t, "runsc", "rdma", "cdi", "--output", "/var/run/cdi/rdmaproxy.yaml")
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll("/var/run/cdi")) })
	// Without the first four settings, Docker would change the network of later tests.
	configure(t, "docker", "/etc/docker/daemon.json",
		`{"bridge": "none", "iptables": false, "ip6tables": false, "ip-forward": false, "features": {"cdi": true}}`)
	node.StartEngine(t, "dockerd", func() error {
		return exec.Command("curl", "-sf", "--unix-socket", "/run/docker.sock", "http://localhost/_ping").Run()
	})
	rig.Host(t, "docker", "load", "--input="+image)

	port := rig.Port()
	perftest := "ib_write_bw -F -n 50 -d " + rig.Device() + " -p " + port
	sent := rig.SentPackets(t, rig.Device())
	server := rig.Spawn(t, exec.Command("sh", "-c", "exec runsc --rdmaproxy do "+perftest))
	rig.Eventually(t, func() error { return exec.Command("sh", "-c", "ss -Hltn sport = "+port+" | grep -q .").Run() })
	run := func(device, script string) string {
		return rig.Host(t, "docker", "run", "--rm", "--runtime="+node.HostNetworkHandler, "--network=host", "--device="+device,
			node.Image, "sh", "-ec", script)
	}
	out := run(rig.Nodes(t, rig.Device())[0], "cat /proc/version; "+perftest+" 127.0.0.1")
	server.Succeed(t)
	assert.Contains(t, out, "gvisor")
	assert.Regexp(t, `(?m)^ 65536 +50 `, out)
	assert.Greater(t, rig.SentPackets(t, rig.Device()), sent+50)

	refused, err := exec.Command("docker", "run", "--rm", "--runtime="+node.Handler, "--network=host", node.Image).CombinedOutput()
	assert.Error(t, err)
	assert.Contains(t, string(refused), "--runtime="+node.HostNetworkHandler)

	id := rig.Host(t, "docker", "run", "-d", "--name=by-name", "--runtime="+node.Handler, "--network=none", "--device="+rig.Nodes(t, rig.Device())[0], node.Image)
	assert.Contains(t, rig.Host(t, "runsc", "rdma", "stats", "by-name"), "Sandbox "+id)
	rig.Host(t, "docker", "rm", "--force", "by-name")

	assert.Contains(t, run("rdmaproxy/device="+rig.Device(), "ibv_devices"), rig.Device())
	assert.DirExists(t, "/run/docker/runtime-runc/moby", "the manual gives this as Docker's --root")
}

func testContainerd(t *testing.T, image string) {
	const path = "/etc/containerd/config.toml"
	settings := "version = 2\n[plugins.'io.containerd.grpc.v1.cri']\nsandbox_image"
	if node.Version2(t) {
		settings = "version = 3\n[plugins.'io.containerd.cri.v1.images'.pinned_images]\nsandbox"
	}
	settings += fmt.Sprintf(" = %q # the user's comment\n", node.Image)
	configure(t, "containerd", path, settings)
	written, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.True(t, strings.HasPrefix(string(written), settings), "%s", written)

	pod := node.StartAsConfigured(t, image).StartPod(t, node.PodConfig{Name: "installed", HostNetwork: true})
	out := pod.Run(t, node.ContainerConfig{Name: "main", Devices: node.Devices(rig.Nodes(t, rig.Device())...)}, "cat /proc/version; ibv_devices")
	assert.Contains(t, out, "gvisor")
	assert.Contains(t, out, rig.Device())
}
