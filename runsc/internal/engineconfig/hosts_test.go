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

func remove(t *testing.T, plan func(path string, names ...string) (*Plan, error), path string) {
	p, err := plan(path, testRuntime.Name, HostName(testRuntime.Name))
	require.NoError(t, err)
	for _, f := range p.Files {
		require.NoError(t, f.Write())
	}
	again, err := plan(path, testRuntime.Name, HostName(testRuntime.Name))
	require.NoError(t, err)
	assert.False(t, again.Changed(), "a second run changes the files")
}

func TestEachVersionGetsItsOwnPluginAndKeepsItsVersion(t *testing.T) {
	as := func(plugin, text string) string {
		return strings.ReplaceAll(text, `"io.containerd.grpc.v1.cri"`, plugin)
	}
	assert.Equal(t, "version = 4\n\n"+as(`"io.containerd.cri.v1.runtime"`, containerdEntry), apply(t, Containerd, host(t, "version4.toml")))
	assert.Equal(t, "disabled_plugins = [\"aufs\"]\n\n"+as("cri", runcEntry+containerdEntry), apply(t, Containerd, host(t, "unversioned.toml")))
}

func TestDisabledCRIIsAnError(t *testing.T) {
	for _, text := range []string{"\ndisabled_plugins = ['cri']\n", "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri']\n"} {
		_, err := Containerd(write(t, filepath.Join(t.TempDir(), "config"), text), testRuntime)
		assert.ErrorContains(t, err, "line 2: ")
		assert.ErrorContains(t, err, "take it out of disabled_plugins")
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
	assert.Equal(t, before+"\n"+cdiEntry+containerdEntry, read(t, dropIn))

	// containerd 2 merges them.
	write(t, dropIn, before)
	apply(t, Containerd, write(t, path, "version = 3\nimports = ['nvidia-drop*']\n"))
	assert.Equal(t, before, read(t, dropIn))
}

func TestGeneratedFilesAreNeverEdited(t *testing.T) {
	root := t.TempDir()
	assert.Equal(t, root+containerdConfig, FindContainerd(root))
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

func TestANewDropInChangesNothingElse(t *testing.T) {
	t.Setenv("PATH", "")
	path := host(t, "kubeadm/config.toml")
	dropIn := filepath.Join(filepath.Dir(path), "conf.d/50-rdma.toml")
	_, err := Containerd(dropIn, testRuntime)
	assert.ErrorContains(t, err, "this would also change 3 of containerd's settings")
	assert.ErrorContains(t, err, "pass --config="+path)

	write(t, path, "version = 3\nimports = ['conf.d/*.toml']\n")
	assert.True(t, strings.HasPrefix(apply(t, Containerd, dropIn), "version = 3\n"))
}

func TestFilesOfOthersAreLeftAlone(t *testing.T) {
	dir := t.TempDir()
	k0s := write(t, filepath.Join(dir, "containerd.toml"), "# k0s_managed=true\nversion = 3\nimports = ['/run/k0s/containerd-cri.toml']\n")
	assert.Equal(t, read(t, k0s), apply(t, Containerd, k0s))
	assert.True(t, strings.HasPrefix(read(t, filepath.Join(dir, "containerd.d/runsc-rdma-runtime.toml")), "version = 3\n"))

	for _, c := range []struct {
		plan       engine
		text, want string
	}{
		{Containerd, "# Ansible managed\n# Do not edit.\nversion = 2\n", "another program writes"},
		{Containerd, "[crio.runtime]\n", "containerd has no table [crio]"},
		{Containerd, "[engine]\nruntime = 'crun'\n", "containerd has no table [engine]"},
		{podman.add, "version = 2\n[plugins]\n", "Podman has no table [plugins]"},
		{podman.add, "[engine.runtimes]\nrunsc-rdma = ['/usr/bin/kata']\n", "already a runtime of another kind"},
		{crio.add, "[engine]\n", "CRI-O has no table [engine]"},
		{Docker, `{"auths": {}}`, "not its daemon.json"},
	} {
		_, err := c.plan(write(t, filepath.Join(t.TempDir(), "config"), c.text), testRuntime)
		assert.ErrorContains(t, err, c.want, c.text)
	}
}

func TestTheRuntimeForHostNetworkingInheritsTheRules(t *testing.T) {
	for _, e := range Engines {
		root := t.TempDir()
		path, r := e.Find(root), testRuntime
		add := func(path string, _ Runtime) (*Plan, error) { return e.Add(path, r) }
		r.Flags = []Flag{{"rdmaproxy", "true"}, {"rdmaproxy-peers", "it's 10.8.0.0/16"}}
		apply(t, add, path)
		r.Flags, r.HostNetwork = r.Flags[:1], true
		apply(t, add, path)

		runtimes, err := e.Read(path)
		require.NoError(t, err)
		require.Len(t, runtimes, 2, e.Name)
		for i, network := range []string{"", "host"} {
			assert.Equal(t, []string{r.Runsc, "it's 10.8.0.0/16", network},
				[]string{runtimes[i].Runsc, runtimes[i].Flag("rdmaproxy-peers"), runtimes[i].Flag("network")}, e.Name)
		}
		remove(t, e.Remove, path)
		for path, text := range contents(t, root) {
			assert.NotContains(t, text, "runsc", path)
		}
	}
}
