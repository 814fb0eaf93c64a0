//go:build lab

package memory

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

const (
	page     = 4 << 10
	mib      = 1 << 20
	hugePage = 2 * mib
)

// kind is a kind of memory, as the client names it.
type kind struct {
	name string
	// readOnly says that a device may not write to it.
	readOnly bool
	// file says that it can be truncated.
	file bool
}

var kinds = []kind{
	{name: "private"}, {name: "shared"}, {name: "sysv"}, {name: "memfd", file: true}, {name: "tmpfs", file: true},
	{name: "huge_private"}, {name: "huge_sysv"}, {name: "huge_memfd", file: true},
	{name: "private_tmpfs", file: true}, {name: "private_disk", file: true},
	{name: "host_tmpfs", file: true}, {name: "hugetlbfs", file: true},
	{name: "overlay", readOnly: true, file: true}, {name: "disk", readOnly: true, file: true}, {name: "erofs", readOnly: true},
}

// command is one for the client, which reads the members that it needs.
type command struct {
	name, kind                   string
	slot, offset, length, region int
	readOnly                     bool
}

func (c command) String() string {
	writable := 1
	if c.readOnly {
		writable = 0
	}
	return fmt.Sprint(c.name, " ", cmp.Or(c.kind, "-"), " ", c.slot, c.offset, c.length, c.region, writable)
}

// as returns the command for another action on the same range.
func (c command) as(name string) command {
	c.name = name
	return c
}

func (c command) part(offset, length int) command {
	c.offset, c.length = offset, length
	return c
}

// volumes gives a container each kind of host file, of up to size bytes.
func volumes(t *testing.T, config rig.Config, size int) rig.Config {
	for name, dir := range map[string]string{"disk": rig.TempDir(t), "host_tmpfs": rig.Mount(t, "tmpfs"), "hugetlbfs": rig.Hugetlbfs(t, size)} {
		config.Binds, config.Env = append(config.Binds, dir), append(config.Env, name+"="+dir)
	}
	return config
}

// withImage gives a container an EROFS file of this size.
func withImage(t *testing.T, config rig.Config, size int) rig.Config {
	tree, image := rig.TempDir(t), filepath.Join(rig.TempDir(t), "image")
	require.NoError(t, os.WriteFile(tree+"/file", []byte(strings.Repeat("not all zeros\n", 999)), 0o644))
	require.NoError(t, os.Truncate(tree+"/file", int64(size)))
	rig.Host(t, "mkfs.erofs", "-E", "noinline_data", image, tree)
	config.Env = append(config.Env, "erofs=/erofs/file")
	config.Edit = func(spec *specs.Spec) {
		spec.Mounts = append(spec.Mounts, specs.Mount{Destination: "/erofs", Type: "erofs", Source: image, Options: []string{"ro"}})
	}
	return config
}

// sandbox is a container that must not be OOM-killed.
type sandbox struct{ *rig.Container }

func startSandbox(t *testing.T, config rig.Config) sandbox {
	rig.LabOnly(t)
	config.Env = append(config.Env, "tmpfs=/dev/shm", "overlay=/")
	s := sandbox{rig.Start(t, config)}
	t.Cleanup(func() { s.requireAlive(t) })
	return s
}

func (s sandbox) requireAlive(t *testing.T) {
	require.Zero(t, s.counter(t, "memory.events", "oom_kill"), "OOM kills")
}

// counter reads a number from a file of the cgroup.
func (s sandbox) counter(t *testing.T, file, key string) int {
	match := regexp.MustCompile(`(?m)^` + key + ` ?(\d+)$`).FindStringSubmatch(s.Cgroup(t, file))
	require.NotNil(t, match, "%s has no %s", file, key)
	return number(t, match[1])
}

// set writes to the cgroup behind the runtime's back, as the kubelet does.
func (s sandbox) set(t *testing.T, file string, value any) {
	require.NoError(t, os.WriteFile(filepath.Join(s.CgroupDir(t), file), fmt.Append(nil, value), 0))
}

type stats struct {
	Pinned   int            `json:"pinned_bytes"`
	Peak     int            `json:"peak_bytes"`
	Limit    int            `json:"limit_bytes"`
	Refusals map[string]int `json:"refusals"`
}

func (s sandbox) stats(t *testing.T) (got stats) {
	require.NoError(t, json.Unmarshal([]byte(s.Control(t, "rdma", "stats", "--json", s.ID)), &got))
	return got
}

func number(t *testing.T, text string) int {
	n, err := strconv.Atoi(text)
	require.NoError(t, err)
	return n
}

// job is a run of the client.
type job struct {
	rig.Talker
	t              *testing.T
	slots, regions int
}

func (s sandbox) startJob(t *testing.T) *job {
	j := &job{Talker: rig.Talker{Process: s.Exec(t, "memory")}, t: t}
	t.Cleanup(func() {
		if j.Running() {
			j.Exit(t)
		}
	})
	return j
}

// ask runs the commands at once, and returns an answer for each.
func (j *job) ask(commands ...command) []string {
	j.t.Helper()
	var line []string
	for _, c := range commands {
		line = append(line, c.String())
	}
	return strings.Fields(j.Ask(j.t, strings.Join(line, ";")))
}

func (j *job) expect(want string, commands ...command) {
	j.t.Helper()
	for i, answer := range j.ask(commands...) {
		require.Equal(j.t, want, answer, "%v", commands[i])
	}
}

func (j *job) do(commands ...command) {
	j.t.Helper()
	j.expect("ok", commands...)
}

func (j *job) charged() int { return number(j.t, j.ask(command{name: "charged"})[0]) }

// buffer maps memory, and returns the command that registers all of it.
func (j *job) buffer(kind string, length int) command {
	j.t.Helper()
	j.slots, j.regions = j.slots+1, j.regions+1
	c := command{name: "register", kind: kind, slot: j.slots, length: length, region: j.regions}
	j.do(c.as("map"))
	return c
}

func (j *job) touched(length int) command {
	c := j.buffer("private", length)
	j.do(c.as("touch"))
	return c
}

// copies returns n commands, each for a region of its own, stride bytes apart.
func (j *job) copies(c command, n, stride int) (commands []command) {
	for range n {
		j.regions++
		c.region = j.regions
		commands = append(commands, c)
		c.offset += stride
	}
	return commands
}
