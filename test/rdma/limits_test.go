//go:build lab

package rdma_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

const memoryLimit = 512 * miB

// An overreach asks for more than fits in memoryLimit. It leaves the client
// "pin" just before the line that cannot be granted, and returns that line.
type overreach struct {
	name    string
	prepare func(t *testing.T, pin client) string
}

// Each of these gets a process killed under runc.
var overreaches = []overreach{
	{"one 1 GiB region", func(t *testing.T, pin client) string {
		pin.Do(t, "map", giB)
		return "register"
	}},
	{"register and unmap in a loop", func(t *testing.T, pin client) string {
		return "leak " + strconv.Itoa(32*miB)
	}},
	{"the heap has taken the room", func(t *testing.T, pin client) string {
		pin.Do(t, "map", 300*miB)
		pin.Do(t, "touch")
		pin.Do(t, "map", 256*miB)
		return "register"
	}},
	{"a private file mapping", func(t *testing.T, pin client) string {
		pin.Do(t, "map", 300*miB)
		pin.Do(t, "touch")
		pin.Do(t, "map-file", 256*miB)
		return "register"
	}},
	{"a buffer shared after fork", func(t *testing.T, pin client) string {
		pin.Do(t, "map", 300*miB)
		pin.Do(t, "touch")
		pin.Do(t, "fork")
		return "register"
	}},
}

// limited returns a container with memoryLimit, and with a file for "map-file".
func limited(t *testing.T, config rig.Config) *rig.Container {
	dir := rig.TempDir(t)
	file := filepath.Join(dir, "sparse")
	require.NoError(t, os.WriteFile(file, nil, 0o644))
	require.NoError(t, os.Truncate(file, giB))
	config.MemoryLimit, config.Binds, config.Env = memoryLimit, []string{dir}, []string{"PIN_FILE=" + file}
	return rig.Start(t, config)
}

// field returns the number after a name at the start of a line.
func field(t *testing.T, text, name string) int {
	t.Helper()
	match := regexp.MustCompile(`(?m)^` + name + `:?\s+(\d+)`).FindStringSubmatch(text)
	require.NotNil(t, match, "no %s in:\n%s", name, text)
	n, err := strconv.Atoi(match[1])
	require.NoError(t, err)
	return n
}

func TestOverreachKillsUnderRunc(t *testing.T) {
	rig.LabOnly(t)
	rig.Thorough(t)
	c := limited(t, rig.Config{Runtime: rig.Runc})
	for _, o := range overreaches[:3] {
		t.Run(o.name, func(t *testing.T) {
			kills := field(t, c.Cgroup(t, "memory.events"), "oom_kill")
			pin := client{Process: c.Exec(t, "choom", "-n", "1000", "pin")}
			pin.Send(t, o.prepare(t, pin))
			pin.CloseStdin()
			assert.Equal(t, 137, pin.Wait(t), "%s", pin)
			assert.Greater(t, field(t, c.Cgroup(t, "memory.events"), "oom_kill"), kills)
		})
	}
}

func TestOverreachIsRefused(t *testing.T) {
	for _, platform := range rig.FewPlatforms() {
		t.Run(platform, func(t *testing.T) {
			if platform == rig.Platform() {
				rig.OnKernel(t, olderKernel)
			} else {
				rig.OnKernel(t, newerKernel)
			}
			c := limited(t, rig.Config{Platform: platform})
			for _, o := range overreaches {
				t.Run(o.name, func(t *testing.T) {
					pin := client{Process: c.Exec(t, "pin")}
					assert.Equal(t, "ENOMEM", pin.Ask(t, o.prepare(t, pin)))
					pin.Do(t, "transfer")
					pin.Exit(t)
					waitUnpinned(t, c)
				})
			}
			assert.Zero(t, field(t, c.Cgroup(t, "memory.events"), "oom_kill"))
			refusals := strings.Join(regexp.MustCompile(`rdmaproxy: .* refused .*`).FindAllString(c.Log(), -1), "\n")
			t.Log(refusals)
			assert.NotRegexp(t, `room limit: needs \S+ GiB`, refusals, "a copy counts once")
			assert.Regexp(t, `sandbox limit: needs 1\.0 GiB(?s:.*)sandbox limit: needs 32\.0 MiB .* 409\.6 MiB, and 384\.0 MiB.*\n.*room limit`, refusals)
		})
	}
}

func TestBudget(t *testing.T) {
	rig.Slow(t)
	c := limited(t, rig.Config{})

	t.Run("outlasts the process", func(t *testing.T) {
		pin := client{Process: c.Exec(t, "pin")}
		pin.Do(t, "register-in-child", 16*miB)
		assert.InDelta(t, 16*miB, readStats(t, c).Pinned, 2*miB)
		pin.Exit(t)
		waitUnpinned(t, c)
	})

	t.Run("caps the queues that the host allocates", func(t *testing.T) {
		if !rig.SoftRoCE() {
			t.Skip("the sizes are Soft-RoCE's")
		}
		// Soft-RoCE takes 256 MiB for this depth, and twice that for one entry more.
		const depth = 1<<20 - 1
		pin := client{Process: c.Exec(t, "pin")}
		assert.Equal(t, "ENOMEM", pin.Ask(t, "queue", depth+1))
		pin.Do(t, "queue", depth)
		assert.Equal(t, "ENOMEM", pin.Ask(t, "queue", depth))
		pin.Do(t, "map", 200*miB)
		assert.Equal(t, "ENOMEM", pin.Ask(t, "register"), "queues and regions share the budget")
		pin.Exit(t)
	})

	pin := client{Process: c.Exec(t, "pin")}
	t.Run("counts a huge page whole", func(t *testing.T) {
		rig.LabOnly(t)
		pin.Do(t, "map", 4*miB)
		pin.Do(t, "register", 4*kiB)
		assert.Equal(t, 2*miB, readStats(t, c).Pinned)
		pin.Do(t, "deregister")
	})
	t.Run("counts distinct pages", func(t *testing.T) {
		pin.Do(t, "map", 128*miB)
		for range 8 {
			pin.Do(t, "register")
		}
		pin.Do(t, "vmpin", 8*128*miB)
		assert.InDelta(t, 128*miB, readStats(t, c).Pinned, 2*miB)
		assert.InDelta(t, 128*miB, field(t, c.Run(t, "cat", "/proc/meminfo"), "Unevictable")*kiB, 2*miB)
	})
	t.Run("huge pages stay huge", func(t *testing.T) {
		rig.LabOnly(t)
		// Nothing but the registrations has touched the buffer.
		assert.GreaterOrEqual(t, field(t, c.Cgroup(t, "memory.stat"), "shmem_thp"), 128*miB)
	})
	t.Run("outlasts munmap", func(t *testing.T) {
		pin.Do(t, "unmap")
		assert.InDelta(t, 128*miB, readStats(t, c).Pinned, 2*miB)
		pin.Do(t, "map", 300*miB)
		assert.Equal(t, "ENOMEM", pin.Ask(t, "register"))
		pin.Do(t, "deregister")
		pin.Do(t, "register")
	})
	t.Run("follows runsc update", func(t *testing.T) {
		pin.Do(t, "map", 200*miB)
		assert.Equal(t, "ENOMEM", pin.Ask(t, "register"))
		c.Control(t, "update", "--memory", strconv.Itoa(giB), "--memory-swap", strconv.Itoa(giB), c.ID)
		assert.InDelta(t, 0.8*giB, readStats(t, c).Limit, 1)
		pin.Do(t, "register")
		pin.Do(t, "deregister")

		c.Control(t, "update", "--memory", strconv.Itoa(900*miB), c.ID)
		assert.InDelta(t, 0.8*900*miB, readStats(t, c).Limit, 1)
	})
}

func TestCacheCountsAsRoom(t *testing.T) {
	rig.OnKernel(t, newerKernel)
	c := limited(t, rig.Config{})
	c.Shell(t, `dd if=$PIN_FILE of=/dev/null bs=4M count=80`)
	require.Greater(t, field(t, c.Cgroup(t, "memory.stat"), "file"), 300*miB)
	pin := client{Process: c.Exec(t, "pin")}
	pin.Do(t, "map", 300*miB)
	pin.Do(t, "register")
	pin.Do(t, "transfer")
}

func TestPinLimitSettings(t *testing.T) {
	rig.OnKernel(t, olderKernel)
	for _, tc := range []struct {
		name, flag, annotation string
		budget                 int
	}{
		{"an annotation cannot raise the flag's", "64m", "1GiB", 64 * miB},
		{"an annotation lowers the flag's", "50%", "32MiB", 32 * miB},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := limited(t, rig.Config{
				Flags:       []string{"--rdmaproxy-pin-limit=" + tc.flag},
				Annotations: map[string]string{pinLimitAnnotation: tc.annotation},
				AddCaps:     []string{"CAP_IPC_LOCK", "CAP_SYS_ADMIN", "CAP_SYS_RESOURCE"},
			})
			pin := client{Process: c.Exec(t, "pin")}
			pin.Do(t, "map", tc.budget+2*miB)
			assert.Equal(t, "ENOMEM", pin.Ask(t, "register"))
			pin.Do(t, "register", tc.budget-2*miB)
		})
	}
}

// TestProcessLimits holds a sandbox and runc to the same answers.
func TestProcessLimits(t *testing.T) {
	rig.Slow(t)
	for _, runtime := range []rig.Runtime{rig.Runc, rig.Runsc} {
		t.Run(runtime.String(), func(t *testing.T) {
			if runtime == rig.Runc {
				rig.Thorough(t)
			}
			c := rig.Start(t, rig.Config{Runtime: runtime, Rlimits: []specs.POSIXRlimit{}, AddCaps: []string{"CAP_IPC_LOCK"}})
			start := func(t *testing.T, prefix ...string) client {
				pin := client{Process: c.Exec(t, append(prefix, "pin")...)}
				pin.Do(t, "map", 6*miB)
				return pin
			}
			withoutCap := []string{"setpriv", "--bounding-set=-ipc_lock"}

			t.Run("no rlimit in the spec", func(t *testing.T) {
				start(t, withoutCap...).Do(t, "register")
			})
			t.Run("every registration counts", func(t *testing.T) {
				pin := start(t, append(withoutCap, "prlimit", "--memlock=8388608")...)
				pin.Do(t, "register")
				assert.Equal(t, "ENOMEM", pin.Ask(t, "register", 3*miB))
				pin.Do(t, "vmpin", 6*miB)
				pin.Do(t, "deregister")
				pin.Do(t, "register", 3*miB)
			})
			t.Run("a limit of zero", func(t *testing.T) {
				assert.Equal(t, "EPERM", start(t, append(withoutCap, "prlimit", "--memlock=0")...).Ask(t, "register"))
			})
			t.Run("CAP_IPC_LOCK waives it", func(t *testing.T) {
				pin := start(t, "prlimit", "--memlock=0")
				pin.Do(t, "register")
				pin.Do(t, "vmpin", 6*miB)
			})
		})
	}
}

// TestObjectLimits holds a sandbox to what the kernel's rdma cgroup does under runc.
func TestObjectLimits(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, newerKernel)
	for _, runtime := range []rig.Runtime{rig.Runc, rig.Runsc} {
		t.Run(runtime.String(), func(t *testing.T) {
			c := rig.Start(t, rig.Config{Runtime: runtime, Edit: func(spec *specs.Spec) {
				spec.Linux.Resources.Rdma = map[string]specs.LinuxRdma{rig.Device(): {HcaHandles: new(uint32(2)), HcaObjects: new(uint32(4))}}
			}})
			// The client starts with one context and one protection domain.
			pin := client{Process: c.Exec(t, "pin")}
			pin.Do(t, "open")
			assert.Equal(t, "EAGAIN", pin.Ask(t, "open"))
			pin.Do(t, "map", 4*kiB)
			for range 3 {
				pin.Do(t, "register")
			}
			assert.Equal(t, "EAGAIN", pin.Ask(t, "register"))
			pin.Do(t, "vmpin", 3*4*kiB)
			pin.Do(t, "deregister")
			pin.Do(t, "register")
		})
	}
}
