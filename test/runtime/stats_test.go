//go:build lab

package runtime

import (
	"syscall"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

func TestPinsAreVisible(t *testing.T) {
	rig.OnKernel(t, kernel)
	// The spec sets no rlimit, so gVisor's own 64 KiB would refuse all of this.
	c := rig.Start(t, rig.Config{MemoryLimit: 640 * mib, Rlimits: []specs.POSIXRlimit{}}, "holder")
	holder := c.Init
	ask(t, holder, "open", "ok")
	totals := func() [3]int {
		return [3]int{
			number(t, c.Control(t, "usage", c.ID), `"Total":\s*(\d+)`),
			number(t, c.Control(t, "usage", "--full", c.ID), `"Total":\s*(\d+)`),
			number(t, c.Control(t, "events", "--stats", c.ID), `"memory":\{.*?"usage":\{[^}]*"usage":(\d+)`),
		}
	}
	before := totals()
	ask(t, holder, "reg 64", "ok 0")
	ask(t, holder, "again 0", "ok 1")
	ask(t, holder, "reg 128", "ok 2")
	ask(t, holder, "unmap 2", "ok")
	ask(t, holder, "reg 400", "error ENOMEM")

	t.Run("proc", func(t *testing.T) {
		ask(t, holder, "vmpin", "ok 262144")
		assert.Equal(t, 192<<10, number(t, c.Run(t, "cat", "/proc/meminfo"), `^Unevictable: +(\d+) kB`))
	})

	t.Run("usage and events count each page once", func(t *testing.T) {
		for i, total := range totals() {
			assert.InDelta(t, 192*mib, total-before[i], 32*mib, "figure %d", i)
		}
	})

	t.Run("json", func(t *testing.T) {
		s := statsOf(t, c)
		require.Len(t, s.Containers, 1)
		container := s.Containers[0]
		for _, u := range []usage{s.usage, container.usage} {
			assert.Equal(t, 192*mib, u.Pinned)
			assert.Equal(t, 192*mib, u.Peak)
			assert.Equal(t, 512*mib, u.Limit)
			assert.Equal(t, map[string]int{"sandbox": 1}, u.Refusals)
			assert.Equal(t, 3, u.Objects["mr"])
			assert.Equal(t, 1, u.Objects["pd"])
		}
		assert.Equal(t, []string{rig.Device()}, container.Devices)
		require.Len(t, container.Processes, 1)
		assert.Equal(t, "holder", container.Processes[0].Command)
		assert.Equal(t, 1, container.Processes[0].PID)
		assert.Equal(t, 256*mib, container.Processes[0].Pinned)
		require.Len(t, container.Regions, 3)
		for _, region := range container.Regions {
			assert.Equal(t, region.Length == 64*mib, region.Mapped)
			assert.Equal(t, []string{"local_write", "remote_read"}, region.Access)
			assert.Positive(t, region.Age)
		}
	})

	t.Run("table", func(t *testing.T) {
		table := c.Control(t, "rdma", "stats", "--regions", c.ID)
		t.Log("\n" + table)
		assert.Regexp(t, `192.0 MiB +192.0 MiB +512.0 MiB +1 `, table)
		assert.Regexp(t, `128.0 MiB .* UNMAPPED`, table)
	})

	t.Run("watch", func(t *testing.T) {
		watch := rig.Spawn(t, c.Command("rdma", "stats", "--watch", "--json", "--interval=200ms", c.ID))
		watch.Expect(t, `"pinned_bytes":201326592`)
		ask(t, holder, "dereg 2", "ok")
		watch.Expect(t, `"pinned_bytes":67108864`)
		watch.Signal(t, syscall.SIGINT)
		watch.Succeed(t)
	})

	t.Run("update", func(t *testing.T) {
		c.Control(t, "update", "--memory=335544320", c.ID)
		assert.Equal(t, 256*mib, statsOf(t, c).Limit)
		ask(t, holder, "reg 200", "error ENOMEM")
		c.Control(t, "update", "--memory=671088640", c.ID)
		ask(t, holder, "reg 200", "ok 3")
	})

	t.Run("room", func(t *testing.T) {
		ask(t, holder, "touch 200", "ok")
		ask(t, holder, "reg 200", "error ENOMEM")
		assert.Equal(t, 1, statsOf(t, c).Refusals["room"])
	})

	t.Run("close", func(t *testing.T) {
		ask(t, holder, "close", "ok")
		s := statsOf(t, c)
		assert.Zero(t, s.Pinned)
		assert.Empty(t, s.Objects)
		ask(t, holder, "vmpin", "ok 0")
	})
}
