package suite

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/result"
)

// Target is a bound that the project holds a ratio to.
type Target struct {
	Title   string
	Measure string
	// Limit is a floor for a rate and a ceiling for a time.
	Limit float64
	// Against says what the sandbox's value is divided by.
	Against string
	// second, if set, is a measure that the divisor is worked out from.
	second  string
	divisor func(pair, pair) float64
}

// pair is the values of one measure in one round.
type pair struct{ baseline, sandbox float64 }

// Targets lists the targets, the noisiest last, so that they inherit the time
// that the others leave.
var Targets = []Target{
	{Title: "Register and deregister 4 KiB", Measure: "reg/touched/huge/1t/4KiB", Limit: 2, Against: result.Baseline},
	withinLimit("reg/touched/huge/1t/4KiB", hostCallName, 2),
	{
		Title: "Register and deregister 64 MiB, touched", Measure: "reg/touched/huge/1t/64MiB", Limit: 1,
		Against: "runc and three plain verbs", second: verbName,
		divisor: func(reg, verb pair) float64 { return reg.baseline + 3*verb.sandbox },
	},
	{Title: "Register and deregister 512 MiB, touched", Measure: "reg/touched/huge/1t/512MiB", Limit: 1.05, Against: result.Baseline},
	withinLimit("reg/touched/huge/1t/512MiB", hostCallName, 2),
	{Title: "512 MiB under a memory limit", Measure: "reg/touched/limited/1t/512MiB", Limit: 1.1, Against: result.Baseline},
	{Title: "512 MiB, with small pages under runc", Measure: "reg/touched/mixed/1t/512MiB", Limit: 0.5, Against: result.Baseline},
	{Title: "Register 512 MiB, untouched", Measure: "reg/untouched/huge/1t/512MiB", Limit: 0.6, Against: result.Baseline},
	{Title: "Connect 1,000 queue pairs, 1 thread", Measure: "queues/1t/1000", Limit: 1.5, Against: result.Baseline},
	withinLimit("queues/1t/1000", hostCallName, 4000),
	{Title: "Connect 1,000 queue pairs, 8 threads", Measure: "queues/8t/1000", Limit: 1.5, Against: result.Baseline},
	withinLimit("queues/8t/1000", hostCallName, 4000),
	withinLimit("job/ucx/rdma", "job/ucx/tcp", 1),
	withinLimit("job/mpi/rdma", "job/mpi/tcp", 1),
	{Title: "CPU time while a program only polls", Measure: pollName, Limit: 1.02, Against: result.Baseline},
	{Title: "64 B latency, median", Measure: "lat/write/64B", Limit: 1.03, Against: result.Baseline},
	{Title: "64 B latency, 99.9th percentile", Measure: "tail/write/64B", Limit: 1.2, Against: result.Baseline},
	{Title: "64 B message rate", Measure: "rate/write/64B", Limit: 0.98, Against: result.Baseline},
	{Title: "ib_write_bw, 1 MiB", Measure: "bw/write/1MiB", Limit: 0.98, Against: result.Baseline},
	{Title: "ib_write_bw, 64 KiB", Measure: "bw/write/64KiB", Limit: 0.98, Against: result.Baseline},
}

// withinLimit sets a time against runc's and what gVisor alone must add: its extra time for some
// number of another measure, in which the proxy has no part.
func withinLimit(measure, other string, times float64) Target {
	return Target{
		Title: measure + ", against the limit", Measure: measure, Limit: 1.1, second: other,
		Against: fmt.Sprintf("runc and gVisor's cost for %g × %s", times, other),
		divisor: func(own, other pair) float64 { return own.baseline + times*max(other.sandbox-other.baseline, 0) },
	}
}

// doorbellTarget is for a driver whose doorbell is a system call. It is judged on
// Soft-RoCE, when a run has measured those as well.
var doorbellTarget = Target{
	Title: "64 B message rate", Measure: "rate/write/64B", Limit: 0.8,
	Against: "the system call limit", second: syscallName,
	// The rate if a message cost what it does under runc, with one of
	// gVisor's system calls in place of the host's.
	divisor: func(rate, call pair) float64 { return 1 / (1/rate.baseline + max(call.sandbox-call.baseline, 0)) },
}

func targetMeasures() []string {
	var names []string
	for _, t := range Targets {
		names = append(names, t.Measure)
		if t.second != "" {
			names = append(names, t.second)
		}
	}
	return names
}

// companion returns the measure that a target sets name against, if any.
func companion(name string) string {
	for _, t := range append([]Target{doorbellTarget}, Targets...) {
		if t.Measure == name && t.second != "" {
			return t.second
		}
		if t.second == name {
			return t.Measure
		}
	}
	return ""
}

// Outcome is how a sandbox did against a target.
type Outcome struct {
	Target
	Sandbox string
	Ratio   result.Estimate
	// Value and Divisor are medians, in Unit.
	Value, Divisor float64
	Unit           string
	// Floor says that Limit is the least that is allowed.
	Floor bool
}

// Outcomes judges each target whose measures are in r.
func Outcomes(r *result.Result) []Outcome {
	var outcomes []Outcome
	for _, t := range append(slices.Clone(Targets), doorbellTarget) {
		if t.second == syscallName && len(r.Hosts) > 0 && !strings.HasPrefix(r.Hosts[0].Device, "rxe") {
			continue
		}
		m, second := r.Measure(t.Measure), r.Measure(t.second)
		if m == nil || (t.second != "" && second == nil) {
			continue
		}
		for _, sandbox := range r.Sandboxes {
			outcomes = append(outcomes, t.judge(m, second, sandbox))
		}
	}
	return outcomes
}

func (t Target) judge(m, second *result.Measure, sandbox string) Outcome {
	pairOf := func(m *result.Measure, round int) (pair, bool) {
		b, haveBaseline := m.Value(result.Baseline, round)
		s, haveSandbox := m.Value(sandbox, round)
		return pair{b, s}, haveBaseline && haveSandbox
	}
	var values, divisors, ratios []float64
	good, _ := m.Split(sandbox)
	for _, s := range good {
		p, ok := pairOf(m, s.Round)
		divisor := p.baseline
		if ok && second != nil {
			var q pair
			q, ok = pairOf(second, s.Round)
			divisor = t.divisor(p, q)
		}
		if ok {
			values, divisors, ratios = append(values, s.Value), append(divisors, divisor), append(ratios, s.Value/divisor)
		}
	}
	return Outcome{
		Target: t, Sandbox: sandbox, Ratio: result.NewEstimate(ratios),
		Value: result.Median(values), Divisor: result.Median(divisors), Unit: m.Unit, Floor: m.HigherIsBetter(),
	}
}

// Goal words the limit.
func (o Outcome) Goal() string {
	if o.Floor {
		return fmt.Sprintf("at least %g", o.Limit)
	}
	return fmt.Sprintf("at most %g", o.Limit)
}

// Verdict judges by the whole interval, not by the median.
func (o Outcome) Verdict() string {
	above, below := o.Ratio.Low >= o.Limit, o.Ratio.High <= o.Limit
	switch {
	case o.Ratio.N == 0:
		return "no result"
	case !o.Ratio.Bounded():
		return "too few pairs to tell"
	case above == below:
		return "too noisy to tell"
	case above == o.Floor:
		return "met"
	}
	return "missed"
}
