package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/gvisorbinaries"
)

func TestEverySidecarIsBuilt(t *testing.T) {
	var built, wanted []string
	for _, b := range binaries() {
		if name, ok := strings.CutPrefix(b.path, sidecarDir+"/"); ok {
			built = append(built, name)
		}
	}
	for _, b := range gvisorbinaries.All {
		wanted = append(wanted, b.Name)
	}
	require.ElementsMatch(t, wanted, built)
}

func TestSelectBinaries(t *testing.T) {
	selected, err := selectBinaries(options{only: "core,containerd-shim-runsc-v1"})
	require.NoError(t, err)
	require.Len(t, selected, 6)

	_, err = selectBinaries(options{only: "sentry"})
	require.ErrorContains(t, err, "gvisor_sentry")
}

func TestVersionIsNoUpstreamRelease(t *testing.T) {
	version := versionString("1.2.3", "v0.0.0-20261203234649-79e94b173005")
	require.Equal(t, "rdmaproxy-1.2.3+gvisor-20261203234649-79e94b173005", version)
	require.False(t, config.IsReleaseVersion(version))
}

func TestPatchLifecycle(t *testing.T) {
	t.Chdir(t.TempDir())
	write := func(path, text string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	}
	read := func(path string) string {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(text)
	}
	const patch = patchDir + "/01-hook.patch"
	upstream := module{Version: "v1", Dir: "upstream"}
	write("go.mod", "module m\n")
	write("go.sum", "")
	write("upstream/f.go", "a\nb\nc\nd\ne\n")
	write(patchDir+"/.keep", "")

	require.NoError(t, editPatch(upstream, "01-hook"))
	require.ErrorContains(t, savePatch("01-hook"), "unchanged")
	write(editDir+"/01-hook/b/f.go", "a\nb\nhook\nc\nd\ne\n")
	require.NoError(t, savePatch("01-hook"))
	described := "Why.\n\n" + read(patch)
	write(patch, described)
	require.NoError(t, preparePatched(upstream))
	require.Contains(t, read(patchedDir+"/f.go"), "hook")
	require.Contains(t, read(patchedModFile), "replace "+gvisorModule)

	require.NoError(t, editPatch(upstream, "01-hook"))
	require.NoError(t, savePatch("01-hook"))
	require.Equal(t, described, read(patch), "saving an unedited patch changes nothing")

	upstream.Version = "v2"
	write("upstream/f.go", "a\nb\nc\nd\nchanged\n")
	for range 2 {
		require.ErrorContains(t, preparePatched(upstream), "edit 01-hook", "fuzz is refused, and the failure is not cached")
	}
}
