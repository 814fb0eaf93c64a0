package suite

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/probe"
	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/result"
)

// The range of iterations of a perftest run. It refuses fewer than 5, and
// keeps a timestamp for each.
const (
	minIterations = 5
	maxIterations = 20_000_000
	// minTailIterations leaves five beyond the 99.9th percentile.
	minTailIterations = 5000
)

// perftestArgv is the command of one end; the client adds the server's address.
func (m Measure) perftestArgv(port probe.Port, tcpPort, iterations int, extra []string) []string {
	argv := []string{
		m.tool, "--CPU-freq",
		"-d", port.Device, "-i", strconv.Itoa(port.Number), "-p", strconv.Itoa(tcpPort),
		"-s", strconv.Itoa(m.size), "-n", strconv.Itoa(iterations),
	}
	if port.Ethernet || port.GIDIndex != 0 {
		argv = append(argv, "-x", strconv.Itoa(port.GIDIndex))
	}
	if m.Unit != result.Seconds {
		argv = append(argv, "--noPeak") // finding the peak takes quadratic time
	}
	return append(argv, extra...)
}

// parsePerftest reads the measure's value from the row under perftest's header.
func (m Measure) parsePerftest(output string) (float64, error) {
	// Both tables start with the size and the iterations.
	const bandwidthColumn, rateColumn, typicalLatencyColumn, tailColumn = 3, 4, 4, 8
	_, table, _ := strings.Cut(output, "#bytes")
	header, rows, _ := strings.Cut(table, "\n")
	for line := range strings.Lines(rows) {
		f := strings.Fields(line)
		if len(f) <= rateColumn || m.tail && len(f) <= tailColumn || f[0] != strconv.Itoa(m.size) {
			continue
		}
		column := func(i int) float64 {
			v, _ := strconv.ParseFloat(f[i], 64)
			return v
		}
		value := column(typicalLatencyColumn) / 1e6
		if m.tail {
			value = column(tailColumn) / 1e6
		}
		if m.Unit != result.Seconds {
			// Bandwidth has two decimals and the rate six. Take the one that
			// keeps more digits.
			bandwidthUnit := float64(mib)
			if strings.Contains(header, "Gb/sec") {
				bandwidthUnit = 1e9 / 8
			}
			value = column(rateColumn) * 1e6
			// Only a trickle of tiny messages rounds to zero.
			if column(bandwidthColumn) == 0 && (m.size >= kib || value*float64(m.size) >= bandwidthUnit/100) {
				return 0, fmt.Errorf("%s printed a bandwidth of zero:\n%s", m.tool, strings.TrimSpace(output))
			}
			if column(bandwidthColumn)*100 > value {
				value = column(bandwidthColumn) * bandwidthUnit / float64(m.size)
			}
		}
		if m.Unit == result.BytesPerSecond {
			value *= float64(m.size)
		}
		if value > 0 && value < 1e18 {
			return value, nil
		}
	}
	return 0, fmt.Errorf("%s printed no result:\n%s", m.tool, strings.TrimSpace(output))
}

// iterationsPerSecond converts a value of the measure into perftest's pace.
func (m Measure) iterationsPerSecond(value float64) float64 {
	switch m.Unit {
	case result.BytesPerSecond:
		return value / float64(m.size)
	case result.Seconds:
		return 1 / (2 * value) // latency is half of a round trip
	}
	return value
}
