package report

import (
	"image/png"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/result"
)

// measure has runc at 1 in each of six rounds. A sandbox value of 0 fails.
func measure(name, unit string, sandbox ...float64) *result.Measure {
	m := &result.Measure{Name: name, Unit: unit}
	for round := range 6 {
		s := result.Sample{Runtime: "kvm", Round: round, Value: sandbox[round%len(sandbox)], Iterations: 4, CPUSeconds: 2}
		if s.Value == 0 {
			s.Error = "<b>bad</b> | worse\nstill"
		}
		m.Samples = append(m.Samples, result.Sample{Runtime: result.Baseline, Round: round, Value: 1}, s)
	}
	return m
}

func run(measures ...*result.Measure) *result.Result {
	return &result.Result{Width: 0.05, Sandboxes: []string{"kvm"}, Measures: measures}
}

func lastColumn(t Table) []string {
	var cells []string
	for _, row := range t.Rows {
		cells = append(cells, row[len(row)-1])
	}
	return cells
}

var mixed = run(
	measure("a/1B", result.Seconds, 2),
	measure("a/2B", result.BytesPerSecond, 2),
	measure("c", result.Seconds, 0.99, 1.01),
	measure("d", result.Seconds, 0.7, 1.3),
	measure("e/1B", result.Seconds, 1, 1, 0),
	measure("e/2B", result.Seconds, 0),
)

func TestVerdicts(t *testing.T) {
	assert.Equal(t, []string{"slower", "faster", "no difference", "too noisy to tell", "too few pairs to tell, 2 FAILED", "no result, 6 FAILED"},
		lastColumn(ratioTable(mixed)))
}

func TestCheck(t *testing.T) {
	assert.Len(t, Check(mixed, 0), 2)
	assert.Equal(t, []string{"a/1B on kvm: 0.500 of runc's speed, below 0.9"}, Check(run(mixed.Measures[:4]...), 0.9))
}

func TestCompare(t *testing.T) {
	before := run(measure("same", result.Seconds, 2), measure("worse", result.Seconds, 2), measure("gone", result.Seconds, 2))
	after := run(measure("same", result.Seconds, 2), measure("worse", result.Seconds, 4), measure("new", result.Seconds, 2))
	table, problems := Compare(before, after, 0.9)
	assert.Equal(t, []string{"no difference", "slower, BELOW 0.9", "no new result", "no old result"}, lastColumn(table))
	assert.Equal(t, []string{"worse", "kvm", "0.500", "0.250", "0.500", "0.500 to 0.500"}, table.Rows[1][:6])
	assert.Len(t, problems, 2)
	_, problems = Compare(before, after, 0)
	assert.Empty(t, problems)
}

func TestEveryFormatShowsFailures(t *testing.T) {
	var html, markdown, benchstat, svg strings.Builder
	require.NoError(t, HTML(&html, mixed))
	assert.Contains(t, html.String(), "&lt;b&gt;bad&lt;/b&gt;")
	assert.Equal(t, 3, strings.Count(html.String(), `src="data:image/svg`), "an overview and two sweeps")
	assert.NotContains(t, html.String(), "http")

	require.NoError(t, Markdown(&markdown, Tables(mixed)...))
	assert.Contains(t, markdown.String(), `| e/2B | kvm | 0 | \<b>bad\</b> \| worse still |`)

	require.NoError(t, Benchstat(&benchstat, mixed))
	assert.Contains(t, benchstat.String(), "\nBenchmarkRDMA/a/2B/runtime=kvm 4 2 B/s 0.5 cpu-sec/op\n")
	assert.Contains(t, benchstat.String(), "\n--- FAIL: BenchmarkRDMA/e/2B/runtime=kvm\n")

	require.NoError(t, Plot(&svg, mixed, "svg"))
	assert.Contains(t, svg.String(), "e/2B (failed runs)")
}

func TestResultsWithNothingToPlot(t *testing.T) {
	for _, r := range []*result.Result{{}, run(), run(mixed.Measures[5])} {
		require.NoError(t, HTML(io.Discard, r))
		var image strings.Builder
		require.NoError(t, Plot(&image, r, "png"))
		_, err := png.DecodeConfig(strings.NewReader(image.String()))
		require.NoError(t, err)
	}
}

func TestQuantity(t *testing.T) {
	assert.Equal(t, "41.3 µs", Quantity(41.26e-6, result.Seconds))
	assert.Equal(t, "1500 s", Quantity(1500, result.Seconds))
	assert.Equal(t, "24.5 GB/s", Quantity(24.5e9, result.BytesPerSecond))
	assert.Equal(t, "-", Quantity(0, result.MessagesPerSecond))
}
