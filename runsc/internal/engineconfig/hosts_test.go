package engineconfig

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const k3sConfig = "var/lib/rancher/k3s" + generatedConfig

// host copies testdata, and returns the path of one of its files.
func host(t *testing.T, name string) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata")))
	return filepath.Join(dir, name)
}

func contents(t *testing.T, dir string) map[string]string {
	files := make(map[string]string)
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = read(t, path)
		}
		return err
	}))
	return files
}

func remove(t *testing.T, plan func(path, name string) (*Plan, error), path string) {
	p, err := plan(path, testRuntime.Name)
	require.NoError(t, err)
	for _, f := range p.Files {
		require.NoError(t, f.Write())
	}
	again, err := plan(path, testRuntime.Name)
	require.NoError(t, err)
	assert.False(t, again.Changed(), "a second run changes the files")
}

func TestEachVersionGetsItsOwnPluginAndKeepsItsVersion(t *testing.T) {
	as := func(plugin, text string) string {
		return strings.ReplaceAll(text, `"io.containerd.grpc.v1.cri"`, plugin)
	}
	assert.Equal(t, "version = 4\n\n"+as(`"io.containerd.cri.v1.runtime"`, containerdEntry), apply(t, Containerd, host(t, "version4.toml")))
	assert.Equal(t, "disabled_plugins = [\"cri\"]\n\n"+as("cri", runcEntry+containerdEntry), apply(t, Containerd, host(t, "unversioned.toml")))
}

func TestDisabledCRIIsNoSuccess(t *testing.T) {
	for _, text := range []string{"\ndisabled_plugins = ['cri']\n", "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri']\n"} {
		p, err := Containerd(write(t, filepath.Join(t.TempDir(), "config"), text), testRuntime)
		require.NoError(t, err)
		assert.ErrorContains(t, p.Unmet, "line 2: ")
		assert.ErrorContains(t, p.Unmet, "take it out of disabled_plugins")
	}
}

func TestAnImportWithItsOwnEntryIsNamed(t *testing.T) {
	_, err := Containerd(host(t, "imports.toml"), testRuntime)
	assert.ErrorContains(t, err, "imports-dropin.toml, line 4: this file is imported")
}

func TestADropInThatWouldHideTheRuntimeGetsItToo(t *testing.T) {
	path := host(t, "nvidia.toml")
	dropIn := filepath.Join(filepath.Dir(path), "nvidia-dropin.toml")
	before := read(t, dropIn)
	assert.Contains(t, apply(t, Containerd, path), containerdEntry)
	assert.Equal(t, before+"\n"+containerdEntry, read(t, dropIn))

	// containerd 2 merges them.
	write(t, dropIn, before)
	apply(t, Containerd, write(t, path, "version = 3\nimports = ['nvidia-drop*']\n"))
	assert.Equal(t, before, read(t, dropIn))
}

func TestGeneratedFilesAreNeverEdited(t *testing.T) {
	root := t.TempDir()
	assert.Equal(t, root+ContainerdConfig, FindContainerd(root))
	path := filepath.Join(root, k3sConfig)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	for text, template := range map[string]string{
		read(t, "testdata/generated.toml"):           "config.toml.tmpl",
		"version = 2\nimports = ['conf.d/*.toml']\n": "config.toml.tmpl",
		"version = 3\n": "config-v3.toml.tmpl",
	} {
		_, err := Containerd(write(t, path, text), testRuntime)
		assert.ErrorContains(t, err, "put the runtime in "+filepath.Join(filepath.Dir(path), template))
	}
	assert.Equal(t, path, FindContainerd(root))

	write(t, path, "version = 3\nimports = ['config-v3.toml.d/*.toml']\n")
	before := contents(t, root)
	assert.Equal(t, before[path], apply(t, Containerd, path))
	assert.Contains(t, read(t, filepath.Join(filepath.Dir(path), "config-v3.toml.d/runsc-rdma-runtime.toml")), "runtimes.runsc-rdma]")
	assert.FileExists(t, filepath.Join(filepath.Dir(path), "runsc-rdma.toml"))
	remove(t, RemoveFromContainerd, path)
	assert.Equal(t, before, contents(t, root))
}

func TestRemoveRestoresEachFile(t *testing.T) {
	for _, name := range []string{"version4.toml", "unversioned.toml", "nvidia.toml", "nvidia-dropin.toml"} {
		path := host(t, name)
		before := contents(t, filepath.Dir(path))
		apply(t, Containerd, path)
		remove(t, RemoveFromContainerd, path)
		assert.Equal(t, before, contents(t, filepath.Dir(path)), name)
	}
	for _, text := range []string{"{}\n", "{\r\n  \"debug\": true\r\n}\r\n", "{\n  \"runtimes\": {\n    \"nvidia\": {}\n  }\n}\n"} {
		path := write(t, filepath.Join(t.TempDir(), "daemon.json"), text)
		apply(t, Docker, path)
		remove(t, RemoveFromDocker, path)
		assert.Equal(t, text, read(t, path))
	}
	path := write(t, filepath.Join(t.TempDir(), "daemon.json"), `{"runtimes": {"runsc-rdma": {}, "nvidia": {}}}`)
	remove(t, RemoveFromDocker, path)
	assert.JSONEq(t, `{"runtimes": {"nvidia": {}}}`, read(t, path))
}

func TestRemoveKeepsTheDefaultRuntime(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config")
	_, err := RemoveFromDocker(write(t, path, `{"default-runtime": "x", "runtimes": {"x": {}}}`), "x")
	assert.ErrorContains(t, err, "choose another first")
	_, err = RemoveFromContainerd(write(t, path, "[plugins.cri.containerd]\ndefault_runtime_name = 'x'\n"), "x")
	assert.ErrorContains(t, err, "line 2: x is the default runtime")
}

func TestOnlyTheseFlags(t *testing.T) {
	dir := t.TempDir()
	shim := write(t, filepath.Join(dir, "runsc-rdma.toml"), "[runsc_config]\nrdmaproxy-strict = 'true'\nnetwork = \"host\"\n")
	apply(t, func(path string, r Runtime) (*Plan, error) {
		r.OnlyTheseFlags = true
		return Containerd(path, r)
	}, filepath.Join(dir, "config.toml"))
	assert.Equal(t, "binary_name = \"/usr/bin/runsc\"\n\n[runsc_config]\nnetwork = \"host\"\nrdmaproxy = \"true\"\n", read(t, shim))
}
