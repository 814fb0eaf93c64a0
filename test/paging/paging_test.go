//go:build lab

package paging

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

var remaps = flag.String("remaps", "50", "how often pages are swapped under writes")

const mib = 1 << 20

func isLazy() bool { return rig.Kernel() == "7.3" }

type sandbox struct{ *rig.Container }

func start(t testing.TB, platform string) sandbox {
	rig.LabOnly(t)
	if rig.SoftRoCE() {
		rig.OnKernel(t, "7.3")
	}
	return sandbox{rig.Start(t, rig.Config{Platform: platform, MemoryLimit: 512 * mib, Flags: []string{"--rdmaproxy-odp"}})}
}

// shadows counts the sandbox's, with their template.
func (s sandbox) shadows(t *testing.T) (count int) {
	for pid := range strings.FieldsSeq(s.Cgroup(t, "cgroup.procs")) {
		if name, _ := os.ReadFile("/proc/" + pid + "/comm"); string(name) == "rdma-shadow\n" {
			count++
		}
	}
	return count
}

func (s sandbox) charged(t *testing.T) int {
	var stats struct {
		Pinned int `json:"pinned_bytes"`
		Tables int `json:"queue_memory_bytes"`
	}
	require.NoError(t, json.Unmarshal([]byte(s.Control(t, "rdma", "stats", "--json", s.ID)), &stats))
	return stats.Pinned + stats.Tables
}

func (s sandbox) awaitEmpty(t *testing.T) {
	t.Helper()
	rig.Eventually(t, func() error {
		if shadows, charged := s.shadows(t), s.charged(t); shadows != 1 || charged != 0 {
			return fmt.Errorf("%d shadows and %d bytes are left", shadows-1, charged)
		}
		return nil
	})
	assert.Contains(t, s.Cgroup(t, "memory.events"), "oom_kill 0\n")
}

func TestRegionsFollowTheMappings(t *testing.T) {
	for _, platform := range rig.FewPlatforms() {
		t.Run(platform, func(t *testing.T) {
			s := start(t, platform)
			t.Run("each kind of change", func(t *testing.T) { s.Run(t, "paged", "follow") })
			t.Run("no write is stale", func(t *testing.T) {
				p := s.Exec(t, "paged", "remap", *remaps)
				require.Zero(t, p.WaitFor(t, time.Hour), "%s", p)
				t.Log(p.Output())
			})
			s.awaitEmpty(t)
		})
	}
	t.Run("runc", func(t *testing.T) {
		rig.Thorough(t)
		if rig.SoftRoCE() {
			rig.OnKernel(t, "7.3")
		}
		rig.Run(t, rig.Config{Runtime: rig.Runc}, "paged", "follow")
	})
}

func TestOnlyWhatWorksIsOffered(t *testing.T) {
	s, want := start(t, ""), "caps 1, implicit EOPNOTSUPP"
	if isLazy() && !rig.SoftRoCE() {
		want = "caps 3, implicit ok"
	}
	assert.Equal(t, want+", too much ENOMEM, change EOPNOTSUPP\n", s.Run(t, "paged", "offers"))
	s.awaitEmpty(t)

	t.Run("the number of shadows has a cap", func(t *testing.T) {
		rig.Thorough(t)
		assert.Equal(t, "ENOMEM after 64\n", s.Run(t, "paged", "crowd", "100"))
		s.awaitEmpty(t)
	})
	t.Run("without the flag there is no shadow", func(t *testing.T) {
		assert.Zero(t, sandbox{rig.Start(t, rig.Config{})}.shadows(t))
	})
}

func TestPastTheBudgetTheSandboxLives(t *testing.T) {
	s := start(t, "")
	if !isLazy() {
		p := s.Exec(t, "paged", "large", "1")
		assert.NotZero(t, p.Wait(t))
		assert.Contains(t, p.Output(), "ENOMEM")
		s.awaitEmpty(t)
		return
	}
	var cases [][]string
	if rig.SoftRoCE() {
		// It keeps a region's length in an int.
		cases = append(cases, []string{"large", "1"})
	} else if rig.IsThorough() {
		cases = append(cases, []string{"large", "16"})
	}
	if !rig.SoftRoCE() {
		cases = append(cases, []string{"implicit"})
	}
	for _, args := range cases {
		assert.Regexp(t, `^refused after \d{2,3} MiB`, s.Run(t, append([]string{"paged"}, args...)...), args)
		s.awaitEmpty(t)
	}
}

func TestTheHostsTablesAreBounded(t *testing.T) {
	if rig.SoftRoCE() || !isLazy() {
		t.Skip("the lab runs this on the emulated ConnectX, with Linux 7.3")
	}
	s, before := start(t, ""), hostTables(t)
	p := s.Exec(t, "paged", "windows", "40")
	p.Expect(t, "touched")
	assert.LessOrEqual(t, hostTables(t)-before, s.charged(t))
	p.Signal(t, syscall.SIGKILL)
	s.awaitEmpty(t)
}

func hostTables(t *testing.T) int {
	kib, err := strconv.Atoi(strings.Fields(rig.Host(t, "grep", "VmallocUsed", "/proc/meminfo"))[1])
	require.NoError(t, err)
	return kib << 10
}

func TestNothingIsLeftBehind(t *testing.T) {
	before, s := rig.Resources(t), start(t, "")
	churn := func() *rig.Process {
		p := s.Exec(t, "paged", "churn")
		p.Expect(t, "churning")
		assert.Equal(t, 2, s.shadows(t))
		return p
	}
	for name, end := range map[string]func(*rig.Process){
		"exec":    func(p *rig.Process) { p.Send(t, "") },
		"SIGKILL": func(*rig.Process) { s.Run(t, "pkill", "-KILL", "paged") },
		"revoke":  func(*rig.Process) { s.Control(t, "rdma", "revoke", s.ID) },
	} {
		t.Log(name)
		end(churn())
		s.awaitEmpty(t)
		s.Shell(t, "pkill -KILL paged || true")
	}
	churn()
	require.NoError(t, syscall.Kill(s.PID(t), syscall.SIGKILL))
	s.Init.Wait(t)
	s.Delete(t)
	rig.WaitResources(t, before)
	names, _ := filepath.Glob("/proc/[0-9]*/comm")
	assert.False(t, slices.ContainsFunc(names, func(file string) bool {
		name, _ := os.ReadFile(file)
		return string(name) == "rdma-shadow\n"
	}))
}

func TestAStoppedSandboxFreesTheCardsWorker(t *testing.T) {
	if rig.SoftRoCE() || !isLazy() {
		t.Skip("the lab runs this on the emulated ConnectX, with Linux 7.3")
	}
	s := start(t, "systrap")
	p := s.Exec(t, "paged", "unattended", "3")
	p.Expect(t, "ready")
	time.Sleep(time.Second)
	require.NoError(t, syscall.Kill(s.PID(t), syscall.SIGSTOP))
	rig.Eventually(t, func() error {
		if s.shadows(t) > 1 {
			return fmt.Errorf("the shadow still waits")
		}
		return nil
	})
	require.NoError(t, syscall.Kill(s.PID(t), syscall.SIGCONT))
	assert.Contains(t, p.Succeed(t), "remote access error")
	s.awaitEmpty(t)
}

func perftest(t testing.TB, server, client sandbox, command string) string {
	port := rig.Port()
	argv := append(strings.Fields(command), "-d", rig.Device(), "-p", port)
	listener := server.Exec(t, argv...)
	server.WaitListening(t, listener, port)
	output := client.Run(t, append(argv, "127.0.0.1")...)
	listener.Succeed(t)
	return output
}

func TestPrograms(t *testing.T) {
	s := start(t, "")
	commands := []string{"ibv_rc_pingpong -o -c -n 20 -g " + rig.GID()}
	for _, verb := range []string{"write", "read", "send", "atomic"} {
		if verb == "write" || rig.IsThorough() {
			commands = append(commands, "ib_"+verb+"_bw --odp -F -n 20 -x "+rig.GID())
		}
	}
	for _, command := range commands {
		assert.Regexp(t, `(?m)^20 iters|^ \d+ +20 `, perftest(t, s, s, command))
	}
	s.awaitEmpty(t)
}
