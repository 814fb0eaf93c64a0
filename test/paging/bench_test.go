//go:build lab

package paging

import (
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// compare reports the ratios of pairs of samples, which it takes in changing order.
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
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ratios[0], "least")
	b.ReportMetric(ratios[pairs/2], "median")
	b.ReportMetric(ratios[pairs-1], "most")
}

// BenchmarkMapOutsideARegion gives the time with a region elsewhere, over that without the flag.
func BenchmarkMapOutsideARegion(b *testing.B) {
	clients := make(map[bool]rig.Talker)
	for paged, c := range map[bool]*rig.Container{true: start(b, "").Container, false: rig.Start(b, rig.Config{MemoryLimit: 512 * mib})} {
		clients[paged] = rig.Talker{Process: c.Exec(b, "paged", "maps", "300")}
	}
	compare(b, 41, func(paged bool) string { return clients[paged].Ask(b) })
}

// BenchmarkBandwidth gives that of an on-demand region, over a pinned one's.
func BenchmarkBandwidth(b *testing.B) {
	server, client, average := start(b, ""), start(b, ""), regexp.MustCompile(`(?m)^ *65536 +\d+ +\S+ +(\S+)`)
	compare(b, 7, func(paged bool) string {
		command := "ib_write_bw -F -s 65536 -n 6000 -x " + rig.GID() + map[bool]string{true: " --odp"}[paged]
		match := average.FindStringSubmatch(perftest(b, server, client, command))
		require.NotNil(b, match)
		return match[1]
	})
}
