//go:build lab

package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/node"
	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

func TestContainerdHasWhatWasConfigured(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, "6.12")
	files := []string{"nvidia-dropin.toml"}
	if rig.IsThorough() {
		files = append(files, "unversioned.toml", "nvidia.toml")
	}
	if node.Version2(t) {
		files = append(files, "version4.toml")
	}
	for _, name := range files {
		t.Run(name, func(t *testing.T) {
			dir := rig.TempDir(t)
			require.NoError(t, os.CopyFS(dir, os.DirFS("../../runsc/internal/engineconfig/testdata")))
			path := filepath.Join(dir, name)
			configure := func(more ...string) string {
				return rig.Host(t, append([]string{rig.RunscPath(), "rdma", "configure", "--runtime=containerd", "--config=" + path}, more...)...)
			}
			before := node.MergedConfig(t, path)
			configure()
			merged := node.MergedConfig(t, path)
			assert.Regexp(t, `ConfigPath = .`+dir+`/runsc-rdma.toml`, merged)
			assert.Contains(t, merged, "runtimes.runc]")
			assert.Equal(t, strings.Contains(before, "runtimes.nvidia]"), strings.Contains(merged, "runtimes.nvidia]"))

			configure("--remove")
			assert.Equal(t, before, node.MergedConfig(t, path))
			assert.NoFileExists(t, filepath.Join(dir, "runsc-rdma.toml"))
		})
	}
}

func TestContainerdsOwnDumpDecides(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, "6.12")
	dir := rig.TempDir(t)
	require.NoError(t, os.CopyFS(dir, os.DirFS("../../runsc/internal/engineconfig/testdata/kubeadm")))
	refused := rig.Spawn(t, exec.Command(rig.RunscPath(), "rdma", "configure", "--runtime=containerd", "--config="+dir+"/conf.d/50-rdma.toml"))
	assert.NotZero(t, refused.Wait(t))
	assert.Contains(t, refused.Output(), "pass --config="+dir+"/config.toml")
	assert.NoDirExists(t, dir+"/conf.d")
}
