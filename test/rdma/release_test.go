//go:build lab

package rdma_test

import (
	"encoding/json"
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

const pinLimitAnnotation = "dev.gvisor.rdmaproxy.pin-limit"

// stats is the part of "runsc rdma stats --json" that these tests read.
type stats struct {
	Pinned      int            `json:"pinned_bytes"`
	Limit       int            `json:"limit_bytes"`
	QueueMemory int            `json:"queue_memory_bytes"`
	Registered  map[string]int `json:"registered_bytes"`
	Objects     map[string]int `json:"objects"`
}

func readStats(t *testing.T, c *rig.Container) (s stats) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(c.Control(t, "rdma", "stats", "--json", c.ID)), &s))
	require.NotZero(t, s.Limit)
	return s
}

// waitUnpinned waits until a sandbox's counters are all back at zero.
func waitUnpinned(t *testing.T, c *rig.Container) {
	t.Helper()
	rig.Eventually(t, func() error {
		if s := readStats(t, c); s.Pinned+s.QueueMemory+s.Registered["region"]+s.Registered["queue"]+len(s.Objects) != 0 {
			return fmt.Errorf("the sandbox still holds %+v", s)
		}
		return nil
	})
}

func TestEverythingIsReleased(t *testing.T) {
	rig.Slow(t)
	before := rig.Resources(t)
	c := rig.Start(t, rig.Config{})
	native := rig.Start(t, rig.Config{Runtime: rig.Native})
	checkReleased := func(t *testing.T) {
		waitUnpinned(t, c)
		rig.WaitResources(t, before)
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.PID(t)))
		require.NoError(t, err)
		assert.Zero(t, field(t, string(status), "VmPin"), "the host's count for the Sentry")
	}
	// flood has a native peer write into one in the sandbox, and back, without end.
	flood := func(t *testing.T) (victim, survivor client) {
		victim, survivor = connectPeers(t, c, native)
		victim.Do(t, "write")
		victim.Send(t, "flood")
		survivor.Send(t, "flood")
		assert.NotZero(t, readStats(t, c).Pinned)
		return victim, survivor
	}

	t.Run("threads churn", func(t *testing.T) {
		pin := client{Process: c.Exec(t, "pin")}
		pin.Do(t, "map", 5*miB)
		// On hardware, an open context holds pins of its own.
		atStart := readStats(t, c).Pinned
		pin.Do(t, "churn", 8)
		pin.Do(t, "vmpin", 0)
		assert.Equal(t, atStart, readStats(t, c).Pinned)
		pin.Do(t, "register")
		pin.Exit(t)
		checkReleased(t)
	})
	t.Run("SIGKILL in mid-transfer", func(t *testing.T) {
		victim, survivor := flood(t)
		victim.Signal(t, syscall.SIGKILL)
		assert.Equal(t, 137, victim.Wait(t))
		assert.NotEqual(t, "ok", survivor.Answer(t))
		survivor.Exit(t)
		checkReleased(t)
	})
	t.Run("container stop in mid-transfer", func(t *testing.T) {
		_, survivor := flood(t)
		c.Delete(t)
		assert.NotEqual(t, "ok", survivor.Answer(t))
		survivor.Exit(t)
		rig.WaitResources(t, before)
	})
}
