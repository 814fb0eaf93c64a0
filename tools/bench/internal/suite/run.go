package suite

import (
	"context"
	"slices"
	"time"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/result"
)

// maxFailures is how many failures in a row end a measure under one runtime.
const maxFailures = 2

// Source gives samples. Sampler is the real one.
type Source interface {
	WarmUp(ctx context.Context, m Measure, runtime string) error
	Sample(ctx context.Context, m Measure, runtime string) (result.Sample, error)
	Release(ctx context.Context)
}

// Plan says what to measure and when to stop.
type Plan struct {
	Groups []Group
	// A group gets MinPairs rounds. It gets more, up to MaxPairs, while an
	// interval is wider than the result's Width and its share of MaxTime lasts.
	MinPairs, MaxPairs int
	// MaxTime is zero for no limit.
	MaxTime time.Duration
	// Progress is called after each round, with the index of the group and
	// its measures so far. last marks the group's final call.
	Progress func(group int, measures []*result.Measure, last bool)
}

// Run adds the plan's samples to r. It returns early if ctx ends.
func (p *Plan) Run(ctx context.Context, source Source, r *result.Result) {
	end := time.Now().Add(p.MaxTime)
	for i, group := range p.Groups {
		var deadline time.Time
		if p.MaxTime > 0 {
			deadline = time.Now().Add(time.Until(end) / time.Duration(weight(p.Groups[i:]...)) * time.Duration(weight(group)))
		}
		p.runGroup(ctx, source, r, i, deadline)
		if ctx.Err() != nil {
			r.Interrupted = true
			return
		}
		source.Release(ctx)
	}
}

// weight is the groups' claim on the time. A perftest run is slower and
// noisier than the probe's own loops.
func weight(groups ...Group) int {
	total := 0
	for _, m := range slices.Concat(groups...) {
		switch {
		case m.Unit == result.BytesPerSecond, m.job != "":
			total += 6
		case m.tool != "":
			total += 2
		default:
			total++
		}
	}
	return total
}

// series is one measure under one runtime.
type series struct {
	measure  Measure
	runtime  string
	into     *result.Measure
	failures int // in a row
}

func (s *series) record(round int, sample result.Sample, err error) {
	if err != nil {
		sample = result.Sample{Error: err.Error()}
		s.failures++
	} else {
		s.failures = 0
	}
	sample.Runtime, sample.Round = s.runtime, round
	s.into.Samples = append(s.into.Samples, sample)
}

func (s *series) givenUp() bool { return s.failures >= maxFailures }

// warmUp is round 0, of which only the failures are kept. It is repeated until
// it succeeds, since it sets the length of the samples.
func (s *series) warmUp(ctx context.Context, source Source) {
	for !s.givenUp() {
		err := source.WarmUp(ctx, s.measure, s.runtime)
		if err == nil || ctx.Err() != nil {
			s.failures = 0
			return
		}
		s.record(0, result.Sample{}, err)
	}
}

func (p *Plan) runGroup(ctx context.Context, source Source, r *result.Result, index int, deadline time.Time) {
	var measures []*result.Measure
	var live []*series
	for _, m := range p.Groups[index] {
		into := &result.Measure{Name: m.Name, Unit: m.Unit}
		measures = append(measures, into)
		for _, runtime := range r.Runtimes() {
			live = append(live, &series{measure: m, runtime: runtime, into: into})
		}
	}
	r.Measures = append(r.Measures, measures...)
	defer p.Progress(index, measures, true)

	for _, s := range live {
		if s.warmUp(ctx, source); ctx.Err() != nil {
			return
		}
	}
	live = slices.DeleteFunc(live, (*series).givenUp)
	for round := 1; round <= p.MaxPairs && len(live) > 0; round++ {
		for _, s := range live {
			sample, err := source.Sample(ctx, s.measure, s.runtime)
			if ctx.Err() != nil {
				return
			}
			s.record(round, sample, err)
		}
		p.Progress(index, measures, false)
		live = slices.DeleteFunc(live, (*series).givenUp)
		outOfTime := !deadline.IsZero() && time.Now().After(deadline)
		if round >= p.MinPairs && (outOfTime || settled(live, r.Width)) {
			return
		}
		// Going back and forth cancels a steady drift, and whatever one
		// runtime gains by running first.
		slices.Reverse(live)
	}
}

// settled reports whether more rounds would tell nothing that is asked for.
func settled(live []*series, width float64) bool {
	for _, s := range live {
		paired := slices.ContainsFunc(live, func(b *series) bool { return b.into == s.into && b.runtime == result.Baseline })
		if s.runtime != result.Baseline && paired && !result.NewEstimate(s.into.Ratios(s.runtime)).Within(width) {
			return false
		}
	}
	return true
}
