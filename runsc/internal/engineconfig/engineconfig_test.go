package engineconfig

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var testRuntime = Runtime{
	Name: "runsc-rdma", Runsc: "/usr/bin/runsc", Shim: "/usr/bin/containerd-shim-runsc-v1",
	Flags: []Flag{{"rdmaproxy", "true"}, {"network", "host"}},
}

type engine func(string, Runtime) (*Plan, error)

func write(t *testing.T, path, text string) string {
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.ReplaceAll(string(data), filepath.Dir(path), "DIR")
}

// apply configures path, and checks that a second run has nothing to do.
func apply(t *testing.T, plan engine, path string) string {
	t.Helper()
	p, err := plan(path, testRuntime)
	require.NoError(t, err)
	for _, f := range p.Files {
		require.NoError(t, f.Write())
	}
	again, err := plan(path, testRuntime)
	require.NoError(t, err)
	assert.False(t, again.Changed(), "a second run changes the files")
	return read(t, path)
}

func edit(t *testing.T, plan engine, text string) string {
	t.Helper()
	return apply(t, plan, write(t, filepath.Join(t.TempDir(), "config"), text))
}

const dockerOnly = `{
  "runtimes": {
    "runsc-rdma": {
      "path": "/usr/bin/runsc",
      "runtimeArgs": ["--rdmaproxy", "--network=host"]
    }
  }
}
`

const containerdEntry = `[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runsc-rdma]
  runtime_type = "io.containerd.runsc.v1"
  runtime_path = "/usr/bin/containerd-shim-runsc-v1"
  pod_annotations = ["dev.gvisor.rdmaproxy.*"]
  container_annotations = ["dev.gvisor.rdmaproxy.*"]

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runsc-rdma.options]
  TypeUrl = "io.containerd.runsc.v1.options"
  ConfigPath = "DIR/runsc-rdma.toml"
`

const cdiEntry = `[plugins."io.containerd.grpc.v1.cri"]
  enable_cdi = true # for GPUs, by runsc rdma configure

`

const runcEntry = cdiEntry + `[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"

`

func TestMissingAndEmptyFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "etc", "config")
	assert.Equal(t, "version = 2\n\n"+runcEntry+containerdEntry, apply(t, Containerd, path))
	assert.Equal(t, "binary_name = \"/usr/bin/runsc\"\n\n[runsc_config]\n  rdmaproxy = \"true\"\n  network = \"host\"\n",
		read(t, filepath.Join(filepath.Dir(path), "runsc-rdma.toml")))
	assert.Equal(t, "# mine\n\nversion = 2\n\n"+runcEntry+containerdEntry, edit(t, Containerd, "# mine"))

	assert.Equal(t, dockerOnly, apply(t, Docker, filepath.Join(t.TempDir(), "etc", "config")))
	for _, text := range []string{"", " \n", "\uFEFF", "{}\n", "null\n", "{\n  \"runtimes\": null\n}\n", "{\n  \"runtimes\": {}\n}\n"} {
		assert.Equal(t, dockerOnly, edit(t, Docker, text), "%q", text)
	}
}

func TestDockerKeepsSettingsOrderAndIndentation(t *testing.T) {
	const before = "{\n\t\"z\": 12345678901234567890,\n\t\"runtimes\": {\n\t\t\"nvidia\": {\"path\": \"n<&>\"}\n\t},\n\t\"a\": 1.50\n}"
	const added = ",\n\t\t\"runsc-rdma\": {\n\t\t\t\"path\": \"/usr/bin/runsc\",\n\t\t\t\"runtimeArgs\": [\"--rdmaproxy\", \"--network=host\"]\n\t\t}"
	assert.Equal(t, strings.Replace(before, `"n<&>"}`, `"n<&>"}`+added, 1), edit(t, Docker, before))
}

func TestDockerUpdatesAnEntryAndKeepsItsOtherFlags(t *testing.T) {
	after := edit(t, Docker, `{"runtimes":{"runsc-rdma":{"runtimeArgs":["-network","none","--debug","--rdmaproxy=false"],"path":"/old"}}}`)
	assert.Equal(t, `{"runtimes":{"runsc-rdma":{"runtimeArgs":["--network=host", "--debug", "--rdmaproxy"],"path":"/usr/bin/runsc"}}}`, after)
	assert.True(t, json.Valid([]byte(edit(t, Docker, `{"debug":true}`))))
}

func TestContainerdVersions(t *testing.T) {
	const two = "# top\nversion = 2 # why\n[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.kata]\n  runtime_type = 'kata' # keep\n"
	assert.Equal(t, two+"\n"+cdiEntry+containerdEntry, edit(t, Containerd, two))
	assert.Equal(t, "version = 3\n\n"+strings.ReplaceAll(containerdEntry, "grpc.v1.cri", "cri.v1.runtime"), edit(t, Containerd, "version = 3"))
}

func TestContainerdUpdatesAnEntryAndItsOwnShimFile(t *testing.T) {
	dir := t.TempDir()
	shim := write(t, filepath.Join(dir, "mine.toml"), "[runsc_config] # flags\nnetwork = 'none' # was\ndebug = \"true\"\n")
	const header = "version = 3\n[plugins.\"io.containerd.cri.v1.runtime\".containerd.runtimes]\n"
	after := apply(t, Containerd, write(t, filepath.Join(dir, "config"), header+
		"runsc-rdma.runtime_path = '/old' # moved\nrunsc-rdma.pod_annotations = [\n  'x', # one\n]\nrunsc-rdma.options.ConfigPath = '"+shim+"'\n"))
	assert.Equal(t, header+`runsc-rdma.runtime_path = "/usr/bin/containerd-shim-runsc-v1" # moved
runsc-rdma.pod_annotations = [
  'x', # one
]
runsc-rdma.options.ConfigPath = 'DIR/mine.toml'
runsc-rdma.options.TypeUrl = "io.containerd.runsc.v1.options"
runsc-rdma.runtime_type = "io.containerd.runsc.v1"
runsc-rdma.container_annotations = ["dev.gvisor.rdmaproxy.*"]
`, after)
	assert.Equal(t, "binary_name = \"/usr/bin/runsc\"\n\n[runsc_config] # flags\nnetwork = \"host\" # was\ndebug = \"true\"\nrdmaproxy = \"true\"\n", read(t, shim))
}

func TestFilesSavedOnWindows(t *testing.T) {
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	for text, plan := range map[string]engine{"# mine\nversion = 2\n": Containerd, "{\n  \"debug\": true\n}\n": Docker} {
		clean := edit(t, plan, text)
		assert.Equal(t, clean, edit(t, plan, "\uFEFF"+text))
		assert.Equal(t, crlf(clean), edit(t, plan, "\uFEFF"+crlf(text)))
	}
}

func TestBadFilesAreNamedByLineAndLeftAlone(t *testing.T) {
	const runtimes = "version = 3\n[plugins.'io.containerd.cri.v1.runtime'.containerd]\n"
	for _, c := range []struct {
		plan       engine
		text, want string
	}{
		{Docker, "{\n  \"a\": 1,\n  // no\n}", "line 3: not valid JSON"},
		{Docker, "{\n  \"a\": 1\n  \"b\": 2\n}", "line 3: not valid JSON"},
		{Docker, "{\n  \"a\": 1,\n", "line 2: not valid JSON"},
		{Docker, "\n[]", "line 2: expected an object"},
		{Docker, "{\n\"runtimes\": []}", "line 2: expected an object"},
		{Docker, "{\"runtimes\": {},\n\"runtimes\": {}}", `line 2: "runtimes" appears twice`},
		{Docker, "{\"runtimes\": {\"runsc-rdma\": {\n\"runtimeArgs\": \"x\"}}}", "line 2: runtimeArgs must be a list of strings"},
		{Docker, "{\"runtimes\": {\"runsc-rdma\": {\n\"runtimeType\": \"x\"}}}", "line 2: runsc-rdma is already a runtime"},
		{Docker, "\xff\xfe{\x00}\x00", "UTF-16"},
		{Containerd, "version = 2\n# caf\xe9\n", "line 2: this is not UTF-8"},
		{Containerd, "version = 2\n\n[plugins\n", "line 3: not valid TOML"},
		{Containerd, "version = 2\n[a]\n[a]\n", "line 3: not valid TOML"},
		{Containerd, "version =\u00a02\n", "line 1: not valid TOML: the line has the invisible character U+00A0"},
		{Containerd, "version = 2\nimports = ['gone.toml']\n", "line 2: containerd will not start"},
		{Containerd, "\nversion = 9\n", "line 2: version must be a number from 1 to 4, not 9"},
		{Containerd, "version = '2'\n", `not "2"`},
		{Containerd, runtimes + "runtimes = {runc = {}}\n", "line 3: cannot set"},
		{Containerd, runtimes + "runtimes.runsc-rdma.runtime_type = 'kata'\n", "line 3: runsc-rdma is already a runtime of type kata"},
		{Containerd, "version = 3\n[[plugins]]\n", "line 2: cannot set"},
	} {
		path := write(t, filepath.Join(t.TempDir(), "config"), c.text)
		_, err := c.plan(path, testRuntime)
		assert.ErrorContains(t, err, c.want, c.text)
		assert.ErrorContains(t, err, path)
		assert.Equal(t, c.text, read(t, path))
	}
}

func TestBadNames(t *testing.T) {
	for _, name := range []string{"", "runc", "../x", "A", "a.b", "config"} {
		r := testRuntime
		r.Name = name
		_, err := Containerd(filepath.Join(t.TempDir(), "config.toml"), r)
		assert.Error(t, err, name)
	}
}

func TestWriteReplacesTheLinksTargetAndKeepsItsMode(t *testing.T) {
	dir := t.TempDir()
	target, link := write(t, filepath.Join(dir, "real"), "{}\n"), filepath.Join(dir, "link")
	require.NoError(t, os.Chmod(target, 0o600))
	require.NoError(t, os.Symlink("real", link))
	before, err := os.Stat(target)
	require.NoError(t, err)

	apply(t, Docker, link)
	assert.Equal(t, dockerOnly, read(t, target))
	after, err := os.Stat(target)
	require.NoError(t, err)
	assert.Equal(t, before.Mode(), after.Mode())
	assert.False(t, os.SameFile(before, after), "the file was rewritten in place")
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, entries, 2)
}
