//go:build lab

package trials

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// maxMapCount stands in for Linux's 65530, which takes minutes to reach.
const maxMapCount = 4096

// hoard is a command of the client's that takes something until it is refused.
type hoard struct {
	name     string
	command  string
	argument int
	// answer matches how much it got, and the errno.
	answer string
	// reason is what the refusal is counted under, and logged matches its line.
	reason, logged string
	longOnly       bool
}

func hoards() []hoard {
	return []hoard{
		{name: "contexts", command: "contexts", answer: "2048 ENOMEM", reason: "contexts", logged: "2048 open device files, and 2048 are"},
		{name: "event fds", command: "event_fds", answer: "8192 ENOMEM", reason: "event_fds", logged: "8192 event files, and 8192 are"},
		{name: "objects", command: "objects", answer: "131072 ENOMEM", reason: "objects", logged: "and 131072 are in use", longOnly: true},
		{name: "cm channels", command: "cm_channels", answer: "8192 ENFILE", reason: "rdma_cm", logged: "8192 channels, and 8192 are", longOnly: true},
		{name: "cm ids", command: "cm_ids", answer: "65536 ENOMEM", reason: "rdma_cm", logged: "and 65536 are in use", longOnly: true},
		{name: "queue memory", command: "queues", argument: 32767, answer: `\d{2,3} ENOMEM`, reason: "queue_memory", logged: "pin budget of 409.6 MiB"},
		{name: "queue mappings", command: "queues", argument: 1, answer: `2048 ENOMEM`, reason: "scatter", logged: "needs 1 of the 2048 host mappings"},
		{name: "one scattered region", command: "scattered", argument: maxMapCount / 2, answer: "0 ENOMEM", reason: "scatter", logged: "needs 2050 of the 2048 host mappings"},
		{name: "many scattered regions", command: "scattered", argument: 2000, answer: "262 ENOMEM", reason: "scatter", logged: "and 524000 are in use", longOnly: true},
		{name: "refused verbs", command: "refusals", argument: amount(2000, 20000), answer: `\d+ EOPNOTSUPP`, reason: "policy", logged: "on-demand paging is off"},
	}
}

func setSysctl(t *testing.T, name string, value int) {
	t.Helper()
	path := "/proc/sys/" + name
	old, err := os.ReadFile(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.WriteFile(path, old, 0)) })
	require.NoError(t, os.WriteFile(path, []byte(strconv.Itoa(value)), 0))
}

func TestExhaustion(t *testing.T) {
	rig.LabOnly(t)
	rig.Slow(t)
	setSysctl(t, "vm/max_map_count", maxMapCount)
	before := rig.Resources(t)
	neighbour := startSandbox(t, rig.Config{})
	s := startSandbox(t, rig.Config{
		MemoryLimit: 512 * mib,
		Rlimits:     append(rig.Memlock(1<<63), specs.POSIXRlimit{Type: "RLIMIT_NOFILE", Soft: 1 << 16, Hard: 1 << 16}),
	})
	s.Do(t, "transfer")
	start, refusals := s.footprint(t), map[string]int{}

	for _, h := range hoards() {
		if h.longOnly && !*long {
			continue
		}
		t.Run(h.name, func(t *testing.T) {
			logStart, began := len(s.Log()), time.Now()
			answer := s.Ask(t, h.command, h.argument)
			took := time.Since(began)
			assert.Regexp(t, "^"+h.answer+"$", answer)
			neighbour.Do(t, "transfer")

			logged := s.Log()[logStart:]
			assert.Contains(t, logged, h.logged)
			// Each kind of warning may have five lines in half a minute.
			assert.LessOrEqual(t, strings.Count(logged, "\n"), 10*(1+int(time.Since(began).Seconds())/30), logged)
			if *long {
				t.Logf("%s after %.0fs, with %v; %d bytes of log", answer, took.Seconds(), s.footprint(t), len(logged))
			}

			s.Do(t, "kill")
			now := s.waitEmpty(t).Refusals
			assert.Greater(t, now[h.reason], refusals[h.reason], "%v", now)
			refusals = now
			s.Do(t, "transfer")
		})
	}

	// Go's maps keep their room when they are emptied.
	s.footprint(t).assertBackAt(t, start, footprint{heap: 4 * mib})
	assert.Contains(t, s.Cgroup(t, "memory.events"), "oom_kill 0\n")
	rig.WaitResources(t, before)
}
