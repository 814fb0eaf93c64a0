package suite

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/probe"
	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/result"
)

func selected(t *testing.T, patterns ...string) []string {
	t.Helper()
	groups, err := Select(patterns)
	require.NoError(t, err)
	var names []string
	for _, g := range groups {
		var members []string
		for _, m := range g {
			members = append(members, m.Name)
		}
		names = append(names, strings.Join(members, "+"))
	}
	return names
}

func TestSelect(t *testing.T) {
	assert.Equal(t, []string{"bw/write/8MiB", "bw/read/8MiB", "bw/send/8MiB"}, selected(t, "bw/*/8MiB", "bw/read/8MiB"))
	assert.Equal(t, []string{"connect/cm", "connect/qp"}, selected(t, "connect/"))
	assert.Equal(t, []string{"reg/fresh/small/3t/7MiB"}, selected(t, "reg/fresh/small/3t/7MiB"))
	targets := selected(t, "targets")
	assert.Subset(t, targets, []string{
		"reg/touched/huge/1t/4KiB+hostcall+reg/touched/huge/1t/512MiB+queues/1t/1000+queues/8t/1000",
		"reg/touched/huge/1t/64MiB+verb", "poll", "job/mpi/rdma+job/mpi/tcp",
	})
	for _, bad := range []string{"", "/", "b", "[", "bw/write/64k", "bw/write/0B", "bw/atomic/8B", "queues/8t/4", "reg/touched/huge/0t/4KiB", "reg/touched/huge/1t/9999999GiB"} {
		_, err := Select([]string{bad})
		assert.Error(t, err, bad)
	}
}

func mustParse(t *testing.T, name string) Measure {
	m, err := Parse(name)
	require.NoError(t, err)
	return m
}

func TestParse(t *testing.T) {
	assert.Equal(t, probe.Buffers{Size: 2 << 30, Threads: 4, State: probe.Untouched, SmallPages: true}, mustParse(t, "reg/untouched/small/4t/2GiB").buffers)
	assert.Equal(t, "ib_send_bw", mustParse(t, "rate/send/2B").tool)
	assert.Equal(t, "ib_read_lat", mustParse(t, "lat/read/2B").tool)
}

func TestPerftestOutput(t *testing.T) {
	const bandwidth = "---\n #bytes     #iterations    BW peak[MiB/sec]    BW average[MiB/sec]   MsgRate[Mpps]\n"
	const latency = " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]\n"
	for _, c := range []struct {
		name, output string
		want         float64
	}{
		{"bw/write/64KiB", bandwidth + " 65536      50               0.00               13.60  \t\t     0.000218\n---", 13.60 * mib},
		{"bw/write/64KiB", strings.ReplaceAll(bandwidth, "MiB/sec", "Gb/sec") + " 65536 50 0.00 8.00 0.000015\n", 1e9},
		{"bw/write/2B", bandwidth + "Conflicting CPU frequency values detected: 1 != 2\n 2 5000 0.00 0.00 0.001500\n", 3000},
		{"rate/write/64B", bandwidth + " 64 5000 0.00 2.08 0.034012\n", 34012},
		{"lat/write/2B", latency + " 2       50          159.93         4041.41      1033.51  \t       1231.32     \t996.37\n", 1033.51e-6},
		{"tail/write/2B", latency + " 2 5000 1.5 90.0 2.0 2.1 0.3 4.0 60.5\n", 60.5e-6},
	} {
		got, err := mustParse(t, c.name).parsePerftest(c.output)
		require.NoError(t, err)
		assert.InEpsilon(t, c.want, got, 1e-9, c.name)
	}
	for _, output := range []string{"", bandwidth, bandwidth + " 64 5 0.00 0.00 0.000000\n", bandwidth + " 64 5 0.00 inf inf\n", bandwidth + " 64 5 0.00 nan nan\n"} {
		_, err := mustParse(t, "rate/write/64B").parsePerftest(output)
		assert.ErrorContains(t, err, "printed no result")
	}
	for _, rate := range []string{"0.000000", "0.000001", "0.000218"} {
		_, err := mustParse(t, "bw/write/64KiB").parsePerftest(bandwidth + " 65536 50 0.00 0.00 " + rate + "\n")
		assert.ErrorContains(t, err, "printed a bandwidth of zero")
	}
}

func TestPairsDoTheSameWorkUnlessOneSideIsFarSlower(t *testing.T) {
	m := mustParse(t, "rate/write/64B")
	s := Sampler{SampleTime: time.Second, pace: map[paceKey]float64{{m.Name, "runc"}: 1000, {m.Name, "kvm"}: 700, {m.Name, "systrap"}: 50}}
	assert.Equal(t, []int{1000, 1000, 50}, []int{s.iterations(m, "runc"), s.iterations(m, "kvm"), s.iterations(m, "systrap")})
}

// script is a Source whose values depend on the runtime and on how many
// samples that runtime has given.
type script struct {
	value func(runtime string, n int) (float64, error)
	order []string
}

func (s *script) WarmUp(_ context.Context, _ Measure, runtime string) error {
	_, err := s.value(runtime, 0)
	return err
}

func (s *script) Sample(_ context.Context, _ Measure, runtime string) (result.Sample, error) {
	s.order = append(s.order, runtime)
	v, err := s.value(runtime, len(slices.DeleteFunc(slices.Clone(s.order), func(r string) bool { return r != runtime })))
	return result.Sample{Value: v}, err
}

func (*script) Release(context.Context) {}

func runScript(ctx context.Context, p Plan, value func(string, int) (float64, error)) (*result.Result, []string) {
	p.Groups, p.Progress = []Group{{{Name: "m", Unit: result.Seconds}}}, func(int, []*result.Measure, bool) {}
	r, s := result.New(time.Time{}, 0.05), &script{value: value}
	r.Sandboxes = []string{"kvm"}
	p.Run(ctx, s, r)
	return r, s.order
}

func steady(string, int) (float64, error) { return 1, nil }

func noisy(runtime string, n int) (float64, error) {
	if runtime == result.Baseline {
		return 1, nil
	}
	return float64(1 + n%2), nil
}

func TestRunInterleavesAndStopsWhenNarrow(t *testing.T) {
	plan := Plan{MinPairs: 6, MaxPairs: 11}
	_, order := runScript(t.Context(), plan, steady)
	assert.Equal(t, slices.Repeat([]string{"runc", "kvm", "kvm", "runc"}, 3), order)

	r, _ := runScript(t.Context(), plan, noisy)
	assert.Len(t, r.Measures[0].Ratios("kvm"), 11)

	plan.MaxTime = time.Nanosecond
	r, _ = runScript(t.Context(), plan, noisy)
	assert.Len(t, r.Measures[0].Ratios("kvm"), 6)
}

func TestRunKeepsFailures(t *testing.T) {
	failing := func(when func(n int) bool) *result.Measure {
		r, _ := runScript(t.Context(), Plan{MinPairs: 6, MaxPairs: 50}, func(runtime string, n int) (float64, error) {
			if runtime == "kvm" && when(n) {
				return 9, errors.New("broken")
			}
			return 1, nil
		})
		return r.Measures[0]
	}
	good, failed := failing(func(n int) bool { return n == 2 }).Split("kvm")
	assert.Len(t, good, 6, "a failed pair is made up for")
	assert.Equal(t, []result.Sample{{Runtime: "kvm", Round: 2, Error: "broken"}}, failed)

	warmUps := 0
	good, failed = failing(func(n int) bool {
		if n == 0 {
			warmUps++
		}
		return warmUps == 1
	}).Split("kvm")
	assert.Len(t, good, 6, "a failed warm-up is repeated")
	assert.Equal(t, []result.Sample{{Runtime: "kvm", Error: "broken"}}, failed)

	m := failing(func(int) bool { return true })
	_, failed = m.Split("kvm")
	assert.Len(t, failed, maxFailures)
	good, _ = m.Split(result.Baseline)
	assert.Len(t, good, 6)
}

func TestAnInterruptionIsNotAFailure(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	r, _ := runScript(ctx, Plan{MinPairs: 6, MaxPairs: 6}, func(_ string, n int) (float64, error) {
		if n == 3 {
			cancel()
		}
		return 1, ctx.Err()
	})
	assert.True(t, r.Interrupted)
	assert.Len(t, r.Measures[0].Samples, 4)
}

func TestTargets(t *testing.T) {
	r := &result.Result{Sandboxes: []string{"kvm"}}
	add := func(name string, baseline float64, sandbox ...float64) {
		m := &result.Measure{Name: name, Unit: mustParse(t, name).Unit}
		for round := range 6 {
			m.Samples = append(m.Samples, result.Sample{Runtime: "runc", Round: round, Value: baseline},
				result.Sample{Runtime: "kvm", Round: round, Value: sandbox[round%len(sandbox)]})
		}
		r.Measures = append(r.Measures, m)
	}
	add("reg/touched/huge/1t/4KiB", 1, 30)
	// gVisor adds 14 to each of the two calls.
	add("hostcall", 1, 15)
	add("verb", 1, 10)
	add("reg/touched/huge/1t/64MiB", 10, 120)
	// A message costs 25 µs and a system call 75 µs more, so 10,000 a second is the limit.
	add("rate/write/64B", 40000, 7000)
	add("syscall", 1e-6, 76e-6)
	add("bw/write/1MiB", 100, 90, 110)
	add("bw/write/64KiB", 100, 99)

	var ratios []float64
	var verdicts []string
	for _, o := range Outcomes(r) {
		ratios, verdicts = append(ratios, o.Ratio.Median), append(verdicts, o.Verdict())
	}
	assert.InDeltaSlice(t, []float64{30, 30.0 / 29, 3, 0.175, 1, 0.99, 0.7}, ratios, 1e-9)
	assert.Equal(t, []string{"missed", "met", "missed", "missed", "too noisy to tell", "met", "missed"}, verdicts)
}
