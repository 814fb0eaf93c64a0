//go:build lab

package install

import (
	"os"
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
	files := []string{"unversioned.toml", "nvidia.toml", "nvidia-dropin.toml"}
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
			if said := configure(); name == "unversioned.toml" {
				assert.Contains(t, said, "will not have the runtime")
				assert.NotContains(t, said, "To load")
				rig.Host(t, "sed", "-i", "/disabled_plugins/s/.cri.//", path)
			}
			merged := node.MergedConfig(t, path)
			assert.Regexp(t, `ConfigPath = .`+dir+`/runsc-rdma.toml`, merged)
			assert.Contains(t, merged, "runtimes.runc]")
			assert.Equal(t, strings.Contains(before, "runtimes.nvidia]"), strings.Contains(merged, "runtimes.nvidia]"))

			configure("--remove")
			assert.NotContains(t, node.MergedConfig(t, path), "runsc")
			assert.NoFileExists(t, filepath.Join(dir, "runsc-rdma.toml"))
		})
	}
}
