//go:build lab

package moving

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

func TestPodman(t *testing.T) {
	rig.Thorough(t)
	rig.LabOnly(t)
	runsc, err := exec.LookPath(rig.RunscPath())
	require.NoError(t, err)
	rig.Host(t, runsc, "rdma", "configure", "--runtime=podman")
	t.Cleanup(func() {
		rig.Host(t, runsc, "rdma", "configure", "--runtime=podman", "--remove")
		assert.NoFileExists(t, "/etc/containers/runsc-rdma-host.sh")
	})
	rig.Host(t, "sh", "-ec", "useradd -m tenant; chmod 666 /dev/infiniband/uverbs* /dev/infiniband/rdma_cm")
	t.Cleanup(func() { _ = exec.Command("userdel", "-rf", "tenant").Run() })

	for _, user := range []string{"root", "tenant"} {
		t.Run(user, func(t *testing.T) {
			dir := rig.TempDir(t)
			rig.Host(t, "sh", "-ec", "cd "+dir+"; mkdir -p run root/usr root/etc root/opt root/tmp; for d in bin lib lib64; do ln -s usr/$d root; done; chown -R "+user+" .")
			podman := func(args ...string) *rig.Process {
				as := []string{"--reuid=" + user, "--regid=" + user, "--init-groups", "env", "HOME=" + dir, "XDG_RUNTIME_DIR=" + dir + "/run",
					"podman", "--storage-driver=vfs", "--root=" + dir + "/storage", "--cgroup-manager=cgroupfs", "--events-backend=none", "--log-level=error"}
				cmd := exec.Command("setpriv", append(as, args...)...)
				cmd.Dir = dir
				return rig.Spawn(t, cmd)
			}
			// Rootless Podman keeps a process to hold its namespaces.
			t.Cleanup(func() { podman("system", "migrate").Wait(t) })
			run := func(runtime string) *rig.Process {
				return podman(slices.Concat(
					strings.Fields("--runtime="+runtime+" run --rm --network=host -v /usr:/usr:ro -v /etc/libibverbs.d:/etc/libibverbs.d:ro -v /opt/lab:/opt/lab:ro"),
					[]string{"--device=" + rig.Nodes(t, rig.Device())[0], "--env=RDMA_TEST_GID=" + rig.GID(), "--env=RDMA_TEST_DEVICE=" + rig.Device(), "--rootfs", dir + "/root"},
					[]string{"sh", "-c", `printf '%s\n' 'map 65536' register transfer | ` + rig.Client("pin")})...)
			}
			assert.Equal(t, "= ok\n= ok\n= ok\n", run("runc").Succeed(t))
			assert.Equal(t, "= ok\n= ok\n= ok\n", run("runsc-rdma-host").Succeed(t))
			refused := run("runsc-rdma")
			assert.NotZero(t, refused.Wait(t))
			assert.Contains(t, refused.Output(), "--runtime=runsc-rdma-host")
		})
	}

	script, err := os.ReadFile("/etc/containers/runsc-rdma.sh")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile("/etc/containers/runsc-rdma.sh", []byte(strings.Replace(string(script), "--rdmaproxy", "--debug", 1)), 0o755))
	doctor := rig.Spawn(t, exec.Command(runsc, "rdma", "doctor", "--device="+rig.Device()))
	assert.NotZero(t, doctor.Wait(t))
	assert.Regexp(t, `FAIL +engine +podman's runtime runsc-rdma lacks --rdmaproxy`, doctor.Output())
}
