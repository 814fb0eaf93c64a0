package result

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/aclements/go-moremath/stats"
)

const (
	confidence = 0.95
	// MinPairs is the fewest values that give a 95% interval for a median.
	MinPairs = 6
)

// Estimate is a median with its 95% confidence interval. With fewer than
// MinPairs values, the interval is everything from zero up.
type Estimate struct {
	Median, Low, High float64
	N                 int
}

// NewEstimate takes the interval from the order of the values, and so assumes
// nothing about their distribution.
func NewEstimate(values []float64) Estimate {
	e := Estimate{Median: Median(values), High: math.Inf(1), N: len(values)}
	if e.N >= MinPairs {
		_, e.Low, e.High = stats.QuantileCI(e.N, 0.5, confidence).SampleCI(stats.Sample{Xs: values})
	}
	return e
}

// Bounded reports whether there were enough values for an interval.
func (e Estimate) Bounded() bool {
	return !math.IsInf(e.High, 0)
}

// Within reports whether the interval stays within width times the median, on
// both sides.
func (e Estimate) Within(width float64) bool {
	return e.Bounded() && max(e.High-e.Median, e.Median-e.Low) <= width*e.Median
}

// Median returns the median, or 0 if there are no values.
func Median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

// Change estimates the ratio of the medians of two independent sets. The
// interval comes from a seeded bootstrap, so that it is repeatable.
func Change(before, after []float64) Estimate {
	e := Estimate{High: math.Inf(1), N: min(len(before), len(after))}
	if e.N == 0 {
		return e
	}
	e.Median = Median(after) / Median(before)
	if e.N < MinPairs {
		return e
	}
	random := rand.New(rand.NewPCG(1, 1))
	resample := func(values []float64) float64 {
		drawn := make([]float64, len(values))
		for i := range drawn {
			drawn[i] = values[random.IntN(len(values))]
		}
		return Median(drawn)
	}
	var ratios stats.Sample
	for range 2000 {
		ratios.Xs = append(ratios.Xs, resample(after)/resample(before))
	}
	e.Low, e.High = ratios.Quantile((1-confidence)/2), ratios.Quantile((1+confidence)/2)
	return e
}

// Split returns the runtime's good and failed samples.
func (m *Measure) Split(runtime string) (good, failed []Sample) {
	for _, s := range m.Samples {
		switch {
		case s.Runtime != runtime:
		case s.Error == "":
			good = append(good, s)
		default:
			failed = append(failed, s)
		}
	}
	return good, failed
}

// Value returns the runtime's value in a round, if that run succeeded.
func (m *Measure) Value(runtime string, round int) (float64, bool) {
	for _, s := range m.Samples {
		if s.Runtime == runtime && s.Round == round && s.Error == "" {
			return s.Value, true
		}
	}
	return 0, false
}

// Ratios returns sandbox ÷ baseline for each round in which both succeeded.
func (m *Measure) Ratios(sandbox string) []float64 {
	var ratios []float64
	good, _ := m.Split(sandbox)
	for _, s := range good {
		if base, ok := m.Value(Baseline, s.Round); ok {
			ratios = append(ratios, s.Value/base)
		}
	}
	return ratios
}

// HigherIsBetter reports whether the measure is a rate and not a time.
func (m *Measure) HigherIsBetter() bool {
	return m.Unit != Seconds
}

// Speeds is Ratios, turned so that a sandbox slower than runc is below 1.
func (m *Measure) Speeds(sandbox string) []float64 {
	ratios := m.Ratios(sandbox)
	if !m.HigherIsBetter() {
		for i, r := range ratios {
			ratios[i] = 1 / r
		}
	}
	return ratios
}
