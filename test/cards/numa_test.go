//go:build lab

package cards

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// heldByNode counts the pages that a card holds, and did not hold before, by the host's account of its nodes.
func heldByNode(t *testing.T, device string, before map[int64]bool) (counts [2]int) {
	zones, err := os.ReadFile("/proc/zoneinfo")
	require.NoError(t, err)
	first := regexp.MustCompile(`(?s)Node 1, .*?start_pfn: +(\d+)`).FindSubmatch(zones)
	require.NotNil(t, first, "the machine needs -numa")
	boundary, _ := strconv.ParseInt(string(first[1]), 10, 64)
	for frame := range maps.Keys(rig.HeldPages(t, device)) {
		if !before[frame] {
			counts[min(frame/boundary, 1)]++
		}
	}
	return counts
}

func TestPagesLieOnTheNodeAskedFor(t *testing.T) {
	const pages = 8 * mib / 4096
	for _, platform := range rig.FewPlatforms() {
		t.Run(platform, func(t *testing.T) {
			c := rig.Start(t, rig.Config{Platform: platform, Device: otherRoCE})
			before := rig.HeldPages(t, otherRoCE)
			// Its threads run far from the card, which is under node 1.
			client := rig.Talker{Process: c.Exec(t, "numactl", "--cpunodebind=0", "placed")}
			require.Equal(t, "ok", client.Answer(t))
			queues := heldByNode(t, otherRoCE, before)
			assert.Zero(t, queues[0], "rings and doorbell records")
			assert.Positive(t, queues[1])
			for how, want := range map[string][2]int{
				"none 0 fresh private": {0, pages}, "none 0 fresh shared": {0, pages},
				"mbind 1 fresh private": {pages, 0}, "mbind 2 touched private": {0, pages}, "mbind 1 touched shared": {pages, 0},
				"bind 1 fresh private": {pages, 0}, "bind 2 touched private": {0, pages}, "prefer 2 touched shared": {0, pages},
				"interleave 3 touched private": {pages / 2, pages / 2}, "halves 0 touched private": {pages / 2, pages / 2},
			} {
				before = rig.HeldPages(t, otherRoCE)
				client.Do(t, how, 8)
				assert.Equal(t, want, heldByNode(t, otherRoCE, before), how)
			}
		})
	}
}

func TestAFullNodeRefusesOrFallsBack(t *testing.T) {
	rig.Thorough(t)
	pool := "/sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages"
	c := rig.Start(t, rig.Config{})
	client := rig.Talker{Process: c.Exec(t, "numactl", "--cpunodebind=0", "placed")}
	require.Equal(t, "ok", client.Answer(t))
	// The pool takes all that the node can give.
	require.NoError(t, os.WriteFile(pool, []byte("100000"), 0))
	t.Cleanup(func() { assert.NoError(t, os.WriteFile(pool, []byte("0"), 0)) })
	kills := rig.Host(t, "grep", "oom_kill", "/proc/vmstat")

	assert.Equal(t, "ENOMEM", client.Ask(t, "bind 2 fresh private", 384))
	before := rig.HeldPages(t, roce)
	client.Do(t, "prefer 2 fresh private", 384)
	assert.Positive(t, heldByNode(t, roce, before)[0])
	assert.Equal(t, kills, rig.Host(t, "grep", "oom_kill", "/proc/vmstat"))
}

func TestTheHostsNodesAreShown(t *testing.T) {
	config := rig.Config{Devices: rig.Nodes(t, roce, otherRoCE)}
	sandbox := rig.Start(t, config)
	config.Runtime = rig.Runc
	runc := rig.Start(t, config)
	const script = "lstopo-no-graphics --no-io --filter misc:none; numactl --hardware | grep -v free; numactl --show; cat /sys/class/infiniband/mlx5_[01]/device/{numa_node,local_cpulist}"
	assert.Equal(t, runc.Run(t, "bash", "-ec", script), sandbox.Run(t, "bash", "-ec", script))

	t.Run("a bound process runs on its node", func(t *testing.T) {
		for node := range 2 {
			spinner := sandbox.Exec(t, "numactl", fmt.Sprint("--cpunodebind=", node), "sh", "-c", "echo spinning; while :; do :; done")
			spinner.Expect(t, "spinning")
			rig.Eventually(t, func() error {
				// The busiest of the sandbox's host threads is the one that spins.
				busiest := rig.Host(t, "sh", "-ec", "cd /proc; for t in $(cat "+sandbox.CgroupDir(t)+"/cgroup.threads); do "+
					"awk '$3 == \"R\" { print $14, $1 }' $t/task/$t/stat 2>/dev/null || true; done | sort -n | tail -1 | { read _ t; grep Cpus_allowed_list $t/status; } || true")
				if !strings.HasSuffix(busiest, fmt.Sprintf("\t%d\n", node)) {
					return fmt.Errorf("bound to node %d: %s", node, busiest)
				}
				return nil
			})
			spinner.Signal(t, syscall.SIGKILL)
			spinner.Wait(t)
		}
	})
	t.Run("mpirun maps by them", func(t *testing.T) {
		rig.Thorough(t)
		for _, unit := range []string{"numa", "l3cache"} {
			assert.ElementsMatch(t, []string{"0", "1"}, strings.Fields(sandbox.Shell(t,
				"mpirun --allow-run-as-root -n 2 --map-by "+unit+" --bind-to "+unit+" sh -c 'numactl --show | sed -n s/^nodebind://p'")), unit)
		}
	})
}
