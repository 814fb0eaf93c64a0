package result

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestIntervalsComeFromOrderStatistics(t *testing.T) {
	assert.Equal(t, Estimate{Median: 3.5, Low: 1, High: 6, N: 6}, NewEstimate([]float64{6, 1, 5, 2, 4, 3}))
	// With nine values, the second and the eighth cover 96%.
	assert.Equal(t, Estimate{Median: 5, Low: 2, High: 8, N: 9}, NewEstimate([]float64{1000, 1, 2, 3, 4, 5, 6, 7, 8}))
	for _, few := range [][]float64{nil, {1, 1, 1, 1, 1}} {
		assert.False(t, NewEstimate(few).Bounded())
		assert.False(t, NewEstimate(few).Within(0.5))
	}
	e := Estimate{Median: 10, Low: 9.8, High: 11}
	assert.True(t, e.Within(0.1))
	assert.False(t, e.Within(0.05))
}

func TestIntervalsCoverTheTrueMedian(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	for _, n := range []int{6, 15, 40, 100} {
		covered := 0
		for range 1000 {
			values := make([]float64, n)
			for i := range values {
				values[i] = random.ExpFloat64() / random.ExpFloat64() // median 1, with a heavy tail
			}
			if e := NewEstimate(values); e.Low <= 1 && 1 <= e.High {
				covered++
			}
		}
		assert.InDelta(t, 960, covered, 30, "n = %d", n)
	}
}

func TestRatiosPairByRoundAndSkipFailures(t *testing.T) {
	m := &Measure{Unit: Seconds, Samples: []Sample{
		{Runtime: Baseline, Round: 1, Value: 1}, {Runtime: "kvm", Round: 1, Value: 2},
		{Runtime: "kvm", Round: 2, Value: 9}, {Runtime: Baseline, Round: 2, Error: "x"},
		{Runtime: "kvm", Round: 3, Value: 40}, {Runtime: Baseline, Round: 3, Value: 10},
		{Runtime: "systrap", Round: 3, Value: 70},
	}}
	assert.Equal(t, []float64{2, 4}, m.Ratios("kvm"))
	assert.Equal(t, []float64{0.5, 0.25}, m.Speeds("kvm"))
	m.Unit = BytesPerSecond
	assert.Equal(t, []float64{2, 4}, m.Speeds("kvm"))
}

func TestChange(t *testing.T) {
	before := []float64{0.98, 1, 1.02, 0.99, 1.01, 1, 1}
	e := Change(before, []float64{0.49, 0.5, 0.51, 0.5, 0.5, 0.52})
	assert.InDelta(t, 0.5, e.Median, 1e-9)
	assert.True(t, 0.45 < e.Low && e.Low < 0.5 && 0.5 < e.High && e.High < 0.55, "%+v", e)
	assert.False(t, Change(before, []float64{1}).Bounded())
}

func TestLoadNamesWhatIsWrong(t *testing.T) {
	const v1 = `{"format": "rdmaproxy-bench", "version": 1, "measures": `
	path := filepath.Join(t.TempDir(), "results.json")
	for text, want := range map[string]string{
		``:               "not a result",
		`{"version": 1}`: "not a result",
		`{"format": "rdmaproxy-bench", "version": 2, "measures": 5}`: "use a newer rdmaproxy-bench",
		v1 + `[null]}`:                       "measure 1 has no name",
		v1 + `[{"name": "a", "unit": "x"}]}`: `unknown unit "x"`,
		v1 + `[{"name": "a", "unit": "B/s", "samples": [{"runtime": "runc", "round": 3}]}]}`: "round 3 under runc has neither",
	} {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
		_, err := Load(path)
		assert.ErrorContains(t, err, want)
	}
}
