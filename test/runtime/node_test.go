//go:build lab

package runtime

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

type nodeStats struct {
	usage
	Sandboxes []struct {
		stats
		Sandbox, Error string
	}
}

func statsOfNode(t *testing.T) (s nodeStats) {
	require.NoError(t, json.Unmarshal([]byte(rig.Host(t, rig.RunscPath(), "rdma", "stats", "--json")), &s))
	return s
}

func TestSandboxesRaceForTheNodesBudget(t *testing.T) {
	rig.Thorough(t)
	rig.LabOnly(t)
	rig.OnKernel(t, kernel)
	const budget, count = 64 * mib, 8
	config := rig.Config{Flags: []string{"--rdmaproxy-node-pin-limit=64MiB"}}
	var sandboxes []*rig.Container
	for range count {
		sandboxes = append(sandboxes, rig.Start(t, config, "pin"))
	}
	client := func(i int) rig.Talker { return rig.Talker{Process: sandboxes[i].Init} }
	var statuses []string
	for i, c := range sandboxes {
		client(i).Do(t, "vmpin")
		statuses = append(statuses, fmt.Sprintf("/proc/%d/status", c.PID(t)))
	}
	// race has some take all that they can, and returns the kernel's own sum of all pins.
	race := func(racers ...int) (pinned int) {
		for _, i := range racers {
			client(i).Send(t, fmt.Sprint("leak ", 2*mib))
		}
		for _, i := range racers {
			require.Equal(t, "ENOMEM", client(i).Answer(t))
		}
		for _, path := range statuses {
			if status, _ := os.ReadFile(path); bytes.Contains(status, []byte("VmPin")) {
				pinned += number(t, string(status), `^VmPin:\s+(\d+)`) << 10
			}
		}
		return pinned
	}
	require.LessOrEqual(t, race(0, 1, 2, 3, 4, 5, 6, 7), budget)

	random, running, stopped := rand.New(rand.NewPCG(1, 2)), []int{0, 1, 2, 3, 4, 5, 6, 7}, []int(nil)
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP, syscall.SIGKILL, syscall.SIGSTOP} {
		for _, i := range running {
			client(i).Do(t, "deregister")
		}
		victim := running[0]
		running = running[1:]
		client(victim).Send(t, fmt.Sprint("leak ", 2*mib))
		pid := sandboxes[victim].PID(t)
		time.AfterFunc(time.Duration(random.IntN(200))*time.Millisecond, func() { _ = syscall.Kill(pid, signal) })
		require.LessOrEqual(t, race(running...), budget)
		if signal == syscall.SIGSTOP {
			stopped = append(stopped, pid)
		} else {
			sandboxes[victim].Init.Wait(t)
		}
	}
	// What is stopped may have asked for one region that it has not pinned.
	rig.Eventually(t, func() error {
		if pinned := race(running[0]); pinned < budget-len(stopped)*2*mib || pinned > budget {
			return fmt.Errorf("%d MiB are pinned", pinned/mib)
		}
		return nil
	})
	last := sandboxes[running[0]]
	assert.NotZero(t, statsOf(t, last).Refusals["node"])
	assert.Regexp(t, `refused: .*: node: `, last.Run(t, "cat", "/proc/driver/rdmaproxy"))
	metrics := last.Control(t, "export-metrics", last.ID)
	assert.Equal(t, budget, number(t, metrics, `^\S*runsc_rdma_node_pin_limit_bytes\S* (\S+)`))
	assert.InDelta(t, budget, number(t, metrics, `^\S*runsc_rdma_node_pinned_bytes\S* (\S+)`), 4*mib)

	for _, pid := range stopped {
		require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	}
	for _, i := range running {
		client(i).Do(t, "deregister")
		assert.Contains(t, sandboxes[i].Cgroup(t, "memory.events"), "oom_kill 0")
	}
	rig.Eventually(t, func() error {
		if pinned := statsOfNode(t).Pinned; pinned != 0 {
			return fmt.Errorf("%d bytes are still counted", pinned)
		}
		return nil
	})
	assert.Equal(t, budget, race(running[0]))
}

func TestSandboxesUnderOneCgroupShareItsRoom(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, kernel)
	parent := "/parent-" + rig.Port()
	rig.Host(t, "sh", "-ec", "cd /sys/fs/cgroup; mkdir ."+parent+"; echo 384M >."+parent+"/memory.max")
	t.Cleanup(func() { _ = os.Remove("/sys/fs/cgroup" + parent) })
	config := rig.Config{Edit: func(spec *specs.Spec) { spec.Linux.CgroupsPath = parent + spec.Linux.CgroupsPath }}
	clients := []rig.Talker{{Process: rig.Start(t, config, "pin").Init}, {Process: rig.Start(t, config, "pin").Init}}
	for _, client := range clients {
		client.Do(t, "map", 200*mib)
	}
	for _, client := range clients {
		client.Send(t, "register")
	}
	assert.Contains(t, []string{clients[0].Answer(t), clients[1].Answer(t)}, "ENOMEM")
	assert.Contains(t, rig.Host(t, "cat", "/sys/fs/cgroup"+parent+"/memory.events"), "oom_kill 0")
}

func TestNodeAndTenantViews(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, kernel)
	p := startPod(t, 512*mib, rig.Config{})
	greedy := p.launch(t, "greedy", rig.Config{Annotations: map[string]string{"dev.gvisor.rdmaproxy.pin-limit": "16MiB"}}, "pin")
	modest := p.launch(t, "modest", rig.Config{}, "pin")
	alone := rig.Start(t, rig.Config{}, "pin")
	for size, c := range map[int]*rig.Container{8: greedy, 2: modest, 4: alone} {
		rig.Talker{Process: c.Init}.Do(t, "map", size*mib)
		rig.Talker{Process: c.Init}.Do(t, "register")
	}
	require.Equal(t, "ENOMEM", rig.Talker{Process: greedy.Init}.Ask(t, "leak", 32*mib))

	assert.Regexp(t, "^device: "+rig.Device()+" open\npin_limit_bytes: 16777216\npinned_bytes: 8388608\n.*\nrefused: .*: .+: .+\n$",
		greedy.Run(t, "cat", "/proc/driver/rdmaproxy"))
	assert.Regexp(t, "pinned_bytes: 2097152\npeak_bytes: 2097152\n$", modest.Run(t, "cat", "/proc/driver/rdmaproxy"))

	// Each has a --root of its own, and none is given.
	node := statsOfNode(t)
	require.Len(t, node.Sandboxes, 2)
	assert.Equal(t, 14*mib, node.Pinned)
	assert.Equal(t, []string{"trainer-0", alone.ID}, []string{node.Sandboxes[0].Pod, node.Sandboxes[1].Sandbox})
	table := rig.Host(t, rig.RunscPath(), "rdma", "stats")
	t.Log(table)
	assert.Regexp(t, `(?s)Node: 14.0 MiB pinned.*research/trainer-0 +\S+ +10.0 MiB.*\n- +\S+ +4.0 MiB`, table)
	assert.Contains(t, rig.Host(t, rig.RunscPath(), "rdma", "stats", "research/trainer-0"), "greedy")
	assert.Contains(t, rig.Host(t, rig.RunscPath(), "rdma", "stats", "--json", alone.ID[:len(alone.ID)-1]), alone.ID)
	watch := rig.Spawn(t, exec.Command(rig.RunscPath(), "rdma", "stats", "--watch"))
	watch.Expect(t, "research/trainer-0")
	watch.Expect(t, "research/trainer-0")
}

func TestAStartThatFailsSaysWhy(t *testing.T) {
	rig.OnKernel(t, kernel)
	for name, diesDuringStart := range map[string]bool{"before the start": false, "during the start": true} {
		t.Run(name, func(t *testing.T) {
			c := rig.New(t, rig.Config{}, "true")
			require.NoError(t, c.Command("create", "--bundle", c.Bundle, c.ID).Run())
			starve := func() {
				rig.Host(t, "sh", "-ec", "cd "+c.CgroupDir(t)+"; echo 0 >memory.swap.max; echo 1M >memory.max")
			}
			if !diesDuringStart {
				starve()
			}
			rig.Host(t, "sh", "-c", "xargs -r kill -STOP <"+c.CgroupDir(t)+"/cgroup.procs; true")
			start := rig.Spawn(t, c.Command("--debug", "start", c.ID))
			if diesDuringStart {
				rig.Eventually(t, func() error {
					return exec.Command("grep", "-q", "rdmaproxy: calling", filepath.Join(c.Bundle, "log/start.txt")).Run()
				})
				starve()
			}
			assert.NotZero(t, start.Wait(t))
			assert.Contains(t, start.Output(), "killed for lack of memory")
		})
	}
}
