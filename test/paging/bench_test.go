//go:build lab

package paging

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// compare takes pairs of samples in changing order. It reports their median ratio,
// its 95% interval by the order of the ratios, and the extremes.
func compare(b *testing.B, pairs int, sample func(paged bool) string) {
	var ratios []float64
	for i := range pairs {
		values := make(map[bool]float64)
		for _, paged := range []bool{i%2 == 0, i%2 != 0} {
			value, err := strconv.ParseFloat(sample(paged), 64)
			require.NoError(b, err)
			values[paged] = value
		}
		ratios = append(ratios, values[true]/values[false])
	}
	slices.Sort(ratios)
	low := max(int(float64(pairs)/2-0.98*math.Sqrt(float64(pairs)))-1, 0)
	b.ReportMetric(0, "ns/op")
	for name, rank := range map[string]int{"least": 0, "low": low, "median": pairs / 2, "high": pairs - 1 - low, "most": pairs - 1} {
		b.ReportMetric(ratios[rank], name)
	}
}

// BenchmarkMapOutsideARegion gives the time with a region elsewhere, over that without the flag.
func BenchmarkMapOutsideARegion(b *testing.B) {
	clients := make(map[bool]rig.Talker)
	for paged, c := range map[bool]*rig.Container{true: start(b, "").Container, false: rig.Start(b, rig.Config{MemoryLimit: 512 * mib})} {
		clients[paged] = rig.Talker{Process: c.Exec(b, "paged", "maps", "20")}
	}
	// A host's speed drifts, so many short pairs say more than a few long ones.
	compare(b, 601, func(paged bool) string { return clients[paged].Ask(b) })
}

// BenchmarkBandwidth gives that of an on-demand region, over a pinned one's.
func BenchmarkBandwidth(b *testing.B) {
	server, client, average := start(b, ""), start(b, ""), regexp.MustCompile(`(?m)^ *65536 +\d+ +\S+ +(\S+)`)
	compare(b, 7, func(paged bool) string {
		// A timed run leaves out its first second, and so the faults.
		command := "ib_write_bw -F -s 65536 --duration=4 --margin=1 -x " + rig.GID() + map[bool]string{true: " --odp"}[paged]
		match := average.FindStringSubmatch(perftest(b, server, client, command))
		require.NotNil(b, match)
		return match[1]
	})
}
