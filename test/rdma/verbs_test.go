//go:build lab

package rdma_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// The groups of cases in testdata/clients/verbs.
var (
	// Soft-RoCE passes these also when the library uses only write(2). A card's
	// provider needs methods to create a queue.
	eitherABI = []string{"memory/", "errors/", "events/", "queues/", "objects/"}
	ioctlABI  = []string{"ioctl/", "sharing/"}
)

// casesFor returns the groups that pass under runc, or on a platform of gVisor.
func casesFor(platform string) []string {
	groups := slices.Concat(eitherABI, ioctlABI)
	if platform != "" {
		groups = append(groups, "sandbox/")
	}
	if !rig.SoftRoCE() {
		return append(groups, "remap/")
	}
	if platform == "systrap" {
		return append(groups, "rxe/", "once/")
	}
	return append(groups, "rxe/", "remap/", "shared_queue/")
}

// runCases runs cases of the client "verbs", and reports each as a subtest.
func runCases(t *testing.T, c *rig.Container, args ...string) {
	t.Helper()
	names := strings.Fields(rig.Host(t, append([]string{rig.Client("verbs"), "-l"}, args...)...))
	require.NotEmpty(t, names)
	p := c.Exec(t, append([]string{"verbs"}, args...)...)
	for _, name := range names {
		result := p.Expect(t, `\A((?s).*?)^(ok|failed) `+name+"$")
		t.Run(strings.Replace(name, "/", ".", 1), func(t *testing.T) {
			if result[2] != "ok" {
				t.Error(strings.TrimSpace(result[1]))
			}
		})
	}
	p.Wait(t)
}

// TestVerbsOnLinux shows that what the cases expect is what Linux does.
func TestVerbsOnLinux(t *testing.T) {
	rig.Thorough(t)
	c := rig.Start(t, rig.Config{Runtime: rig.Runc})
	c.Run(t, append([]string{"verbs"}, casesFor("")...)...)
	if rig.SoftRoCE() {
		c.Run(t, append([]string{"verbs", "-w"}, eitherABI...)...)
	}
}

// kernelWarnings returns the host's count of WARNs, which Linux has from 6.2 on.
func kernelWarnings() string {
	count, _ := os.ReadFile("/sys/kernel/warn_count")
	return string(count)
}

func TestVerbs(t *testing.T) {
	for _, platform := range rig.FewPlatforms() {
		t.Run(platform, func(t *testing.T) {
			before, warnings := rig.Resources(t), kernelWarnings()
			// Without this flag, runsc takes CAP_NET_RAW away.
			c := rig.Start(t, rig.Config{Platform: platform, Flags: []string{"--net-raw"}})
			runCases(t, c, casesFor(platform)...)
			if platform == rig.Platform() && rig.SoftRoCE() {
				t.Run("write-only", func(t *testing.T) {
					rig.Thorough(t)
					runCases(t, c, append([]string{"-w"}, eitherABI...)...)
				})
			}
			rig.WaitResources(t, before)
			require.Equal(t, warnings, kernelWarnings(), "the host's kernel has warned; see dmesg")
		})
	}
}

// TestTransfers compares the bytes that each operation carries between containers.
func TestTransfers(t *testing.T) {
	sandbox := rig.Start(t, rig.Config{})
	others := map[string]rig.Config{
		"native":           {Runtime: rig.Native},
		"without directfs": {Flags: []string{"--directfs=false"}},
	}
	for _, platform := range rig.Platforms() {
		others[platform] = rig.Config{Platform: platform}
	}
	for name, config := range others {
		t.Run(name, func(t *testing.T) {
			if name != rig.Platform() && !rig.IsThorough() {
				rig.OnKernel(t, newerKernel)
			}
			a, b := connectPeers(t, sandbox, rig.Start(t, config))
			for round, ends := range [][2]client{{a, b}, {b, a}} {
				active, passive, seed := ends[0], ends[1], 10*round
				active.Do(t, "fill", seed+1)
				active.Do(t, "write")
				passive.Do(t, "check", seed+1)

				passive.Do(t, "fill", seed+2)
				active.Do(t, "read")
				active.Do(t, "check", seed+2)

				active.Do(t, "fill", seed+3)
				passive.Do(t, "receive")
				active.Do(t, "send")
				passive.Do(t, "wait")
				passive.Do(t, "check", seed+3)
			}
			a.Exit(t)
			b.Exit(t)
		})
	}
}
