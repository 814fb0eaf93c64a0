//go:build lab

package memory

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

func TestNoRegistrationKillsASmallSandbox(t *testing.T) {
	rig.Slow(t)
	s := startSandbox(t, rig.Config{MemoryLimit: 160 * mib})

	t.Run("shared anonymous memory", func(t *testing.T) {
		j := s.startJob(t)
		j.do(j.buffer("shared", 96*mib))
		j.expect("ENOMEM", j.buffer("shared", 96*mib))
	})
	t.Run("copy-on-write from many threads", func(t *testing.T) {
		j := s.startJob(t)
		c := j.touched(48 * hugePage)
		j.do(command{name: "fork"})
		answers := j.ask(j.copies(c.part(0, page), 48, hugePage)...)
		assert.Subset(t, []string{"ok", "ENOMEM"}, answers)
		assert.Contains(t, answers, "ok")
	})
	t.Run("threads copy the same pages once", func(t *testing.T) {
		j := s.startJob(t)
		c := j.touched(48 * mib)
		j.do(command{name: "fork"})
		j.do(j.copies(c, 8, 0)...)
	})
	t.Run("fork's copy", func(t *testing.T) {
		j := s.startJob(t)
		c := j.touched(96 * mib)
		j.do(c)
		j.expect("ENOMEM", command{name: "fork"})
		j.do(c.as("check"))
		j.do(c.as("deregister"))
		// The Sentry's own memory varies, and with what is held back it leaves about 12 MiB.
		j.do(c.part(0, hugePage))
		j.do(command{name: "fork"})
		assert.Contains(t, s.Log(), "refused fork's copy of pinned pages: room limit")
	})
	t.Run("unmapping first leaks nothing", func(t *testing.T) {
		rig.Thorough(t)
		j := s.startJob(t)
		c := j.buffer("private", 8*mib)
		for range 80 {
			j.do(c.as("touch"))
			j.do(c.part(3*mib, page))
			held := s.counter(t, "memory.stat", "shmem")
			j.do(c.as("unmap"))
			rig.Eventually(t, func() error {
				if s.counter(t, "memory.stat", "shmem") > held-5*mib {
					return fmt.Errorf("the Sentry has not released the pages around the pin")
				}
				return nil
			})
			j.do(c.as("deregister"))
			j.do(c.as("map"))
		}
		j.touched(64 * mib)
	})
}

func TestRoomIsSharedFairly(t *testing.T) {
	rig.Slow(t)
	s := startSandbox(t, volumes(t, rig.Config{MemoryLimit: 256 * mib}, 0))

	t.Run("a refusal is no peak", func(t *testing.T) {
		j := s.startJob(t)
		j.touched(128 * mib)
		j.expect("ENOMEM", j.buffer("private", 160*mib))
		assert.Less(t, s.stats(t).Peak, 8*mib)
		assert.Contains(t, s.Log(), "below /sys/fs/cgroup/"+s.ID+"/memory.max")
	})
	t.Run("pinned page cache is not room", func(t *testing.T) {
		j := s.startJob(t)
		file := j.buffer("disk", 112*mib)
		file.readOnly = true
		j.do(file)
		j.touched(80 * mib)
		j.expect("ENOMEM", j.buffer("private", 80*mib))
	})
	t.Run("one buffer from eight threads", func(t *testing.T) {
		j := s.startJob(t)
		j.do(j.copies(j.buffer("private", 160*mib), 8, 0)...)
	})
	t.Run("a truncated file has new pages", func(t *testing.T) {
		j := s.startJob(t)
		file := j.buffer("disk", 32*mib)
		file.readOnly = true
		for _, c := range j.copies(file, 6, 0) {
			j.do(c)
			j.do(file.as("truncate"))
		}
		j.expect("ENOMEM", file)
		assert.InDelta(t, 6*32*mib, j.charged(), hugePage)
	})
	t.Run("refusals hold up nobody", func(t *testing.T) {
		rig.Thorough(t)
		j := s.startJob(t)
		small := j.touched(196*mib).part(0, page)
		for range 6 {
			j.do(j.buffer("private", 48*mib).as("pester"))
		}
		for range 50 {
			j.do(small)
			j.do(small.as("deregister"))
		}
		j.Signal(t, syscall.SIGKILL)
		assert.Equal(t, 137, j.Wait(t))
	})
}

func TestLimitsAreFollowed(t *testing.T) {
	rig.Slow(t)
	parent := "/sys/fs/cgroup/parent"
	require.NoError(t, os.Mkdir(parent, 0o755))
	t.Cleanup(func() { _ = os.Remove(parent) }) // The sandbox's cgroup may linger.
	require.NoError(t, os.WriteFile(parent+"/cgroup.subtree_control", []byte("+memory"), 0))
	s := startSandbox(t, rig.Config{MemoryLimit: 128 * mib, Edit: func(spec *specs.Spec) {
		spec.Linux.CgroupsPath = "/parent" + spec.Linux.CgroupsPath
	}})
	j := s.startJob(t)
	c := j.buffer("private", 160*mib)
	j.expect("ENOMEM", c)

	s.set(t, "memory.max", "512M")
	j.do(c)
	j.do(c.as("deregister"), c.as("discard"))

	for _, high := range []string{"memory.high", "../memory.high"} {
		s.set(t, high, "128M")
		j.expect("ENOMEM", c)
		s.set(t, high, "max")
	}
	assert.Zero(t, s.counter(t, "memory.events", "high"), "the sandbox was throttled")
	assert.Contains(t, s.Log(), "below "+filepath.Join(parent, "memory.high"))
}

func TestDirtyPagesAreNoRoom(t *testing.T) {
	rig.Slow(t)
	config := volumes(t, rig.Config{MemoryLimit: 256 * mib}, 0)
	s := startSandbox(t, config)
	j := s.startJob(t)
	j.touched(50 * mib)
	defer rig.SlowDisk(t, s.CgroupDir(t), "/var/tmp", "wbps=2097152")()
	j.do(j.buffer("disk", 44*mib).as("fragment"))
	assert.Contains(t, []string{"ok", "ENOMEM"}, j.ask(j.buffer("private", 156*mib))[0])
}

func TestWithoutALimitTheNodesBudgetBounds(t *testing.T) {
	rig.Slow(t)
	s := startSandbox(t, rig.Config{})
	j := s.startJob(t)
	j.expect("ENOMEM", j.buffer("private", 4000*mib))
	assert.Regexp(t, `needs 3.9 GiB of the node's pin budget of 3.\d GiB; ask for less, or ask the operator`, s.Run(t, "cat", "/proc/driver/rdmaproxy"))
	// Together they are more than a quarter of the host.
	j.do(j.buffer("private", 550*mib))
	j.do(j.buffer("private", 550*mib))
}

func TestACpusetBoundsRoom(t *testing.T) {
	if _, err := os.Stat("/sys/devices/system/node/node1"); err != nil {
		t.Skip("the lab runs this with two NUMA nodes")
	}
	s := startSandbox(t, rig.Config{})
	s.set(t, "cpuset.mems", 1)
	j := s.startJob(t)
	j.expect("ENOMEM", j.buffer("private", 2200*mib))
	assert.Contains(t, s.Log(), "the NUMA nodes in cpuset.mems (1)")
}

func TestHostsMemoryBoundsPins(t *testing.T) {
	rig.Slow(t)
	var host syscall.Sysinfo_t
	require.NoError(t, syscall.Sysinfo(&host))
	s := startSandbox(t, rig.Config{Flags: []string{"--rdmaproxy-pin-limit=1TiB", "--rdmaproxy-node-pin-limit=1TiB"}})
	j := s.startJob(t)
	j.expect("ENOMEM", j.buffer("private", int(host.Totalram)/hugePage*hugePage))
	assert.Contains(t, s.Log(), "below the host's available memory")
}

func TestMappingsAreRationed(t *testing.T) {
	rig.Slow(t)
	t.Run("a large fragmented file", func(t *testing.T) {
		rig.Thorough(t)
		rig.Set(t, "/proc/sys/vm/max_map_count", 65530)
		j := startSandbox(t, rig.Config{MemoryLimit: 1024 * mib}).startJob(t)
		c := j.buffer("tmpfs", 160*mib)
		j.do(c.as("fragment"))
		j.do(c)
		j.do(c.as("check"))
	})

	rig.Set(t, "/proc/sys/vm/max_map_count", 8192)
	s := startSandbox(t, volumes(t, rig.Config{Flags: []string{"--rdmaproxy-pin-limit=1TiB"}}, 0))
	t.Run("one scattered segment for eight cards", func(t *testing.T) {
		j := s.startJob(t)
		c := j.buffer("tmpfs", 12*mib)
		j.do(c.as("fragment"))
		j.do(j.copies(c, 8, 0)...)
	})
	t.Run("windows of one big file", func(t *testing.T) {
		rig.Thorough(t)
		j := s.startJob(t)
		j.expect("9000", j.buffer("host_tmpfs", 9000*hugePage).as("windows"))
		j.do(command{name: "pipes"})
	})
}
