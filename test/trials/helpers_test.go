//go:build lab

package trials

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

const mib = 1 << 20

var long = flag.Bool("long", false, "run the trials in full")

// amount chooses between a trial's two forms.
func amount(quick, full int) int {
	if *long {
		return full
	}
	return quick
}

// client is a program that answers each line of input with a line "= ANSWER".
type client = rig.Talker

// await returns a client for the program "trial", once that is ready.
func await(t *testing.T, trial *rig.Process) client {
	t.Helper()
	trial.Expect(t, "^= ready$")
	return client{Process: trial}
}

func atoi(t *testing.T, text string) int {
	t.Helper()
	n, err := strconv.Atoi(text)
	require.NoError(t, err)
	return n
}

// sandbox has the program "trial" as its first process.
type sandbox struct {
	*rig.Container
	client
}

func startSandbox(t *testing.T, cfg rig.Config) sandbox {
	t.Helper()
	// Only a profile makes the Sentry collect its garbage.
	cfg.Flags = append(cfg.Flags, "--profile")
	c := rig.Start(t, cfg, "trial")
	s := sandbox{c, await(t, c.Init)}
	s.PID(t)
	return s
}

// sentryFile reads one of the Sentry's files under the host's /proc.
func (s sandbox) sentryFile(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", s.PID(t), name))
	require.NoError(t, err)
	return string(text)
}

var hostPinned = regexp.MustCompile(`VmPin:\s+(\d+) kB`)

// waitHostUnpinned waits until the host pins nothing for the Sentry.
func (s sandbox) waitHostUnpinned(t *testing.T) {
	t.Helper()
	rig.Eventually(t, func() error {
		if match := hostPinned.FindStringSubmatch(s.sentryFile(t, "status")); match[1] != "0" {
			return fmt.Errorf("the Sentry has %s", match[0])
		}
		return nil
	})
}

type usage struct {
	Pinned      int            `json:"pinned_bytes"`
	QueueMemory int            `json:"queue_memory_bytes"`
	Objects     map[string]int `json:"objects"`
	Refusals    map[string]int `json:"refusals"`
}

func (s sandbox) usage(t *testing.T) (u usage) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(s.Control(t, "rdma", "stats", "--json", s.ID)), &u))
	return u
}

// waitEmpty waits until neither the proxy nor the host holds anything for the
// sandbox, and returns the proxy's figures.
func (s sandbox) waitEmpty(t *testing.T) (u usage) {
	t.Helper()
	s.waitHostUnpinned(t)
	rig.Eventually(t, func() error {
		if u = s.usage(t); u.Pinned+u.QueueMemory+len(u.Objects) != 0 {
			return fmt.Errorf("the proxy still holds %+v", u)
		}
		return nil
	})
	return u
}

// footprint is what the Sentry takes for itself.
type footprint struct {
	heap, fds int
	// mappings counts those that the proxy could have made: of the sandbox's
	// memory, and of a device. The rest come and go with threads.
	mappings int
}

func (f footprint) String() string {
	return fmt.Sprintf("%.1f MiB of heap, %d fds, %d mappings", float64(f.heap)/mib, f.fds, f.mappings)
}

// assertBackAt allows for what gVisor keeps by itself: a few cached files, and a
// mapping for each new gigabyte of its memory file.
func (f footprint) assertBackAt(t *testing.T, start, allowance footprint) {
	t.Helper()
	const few = 8
	t.Logf("before: %v; after: %v", start, f)
	assert.LessOrEqual(t, f.heap, start.heap+allowance.heap, "heap")
	assert.LessOrEqual(t, f.fds, start.fds+allowance.fds+few, "fds")
	assert.LessOrEqual(t, f.mappings, start.mappings+allowance.mappings+few, "mappings")
}

func (s sandbox) footprint(t *testing.T) footprint {
	t.Helper()
	s.Control(t, "debug", "--profile-heap="+os.DevNull, "--delay=0s", s.ID)
	heap := atoi(t, s.Ask(t, "heap"))
	fds, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.PID(t)))
	require.NoError(t, err)
	maps := s.sentryFile(t, "maps")
	return footprint{heap, len(fds), strings.Count(maps, "runsc-memory") + strings.Count(maps, "uverbs")}
}
