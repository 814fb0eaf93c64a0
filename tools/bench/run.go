package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/report"
	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/result"
	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/suite"
)

const measuresHelp = `A MEASURE is a preset (quick, targets or all), a name, or the first parts of a
name, in which * stands for any one part. "rdmaproxy-bench list" shows the names.`

type runFlags struct {
	hostFlags
	platforms, out  string
	pairs           int
	width, minRatio float64
	plan            suite.Plan
}

func runCommand() *command {
	var r runFlags
	return &command{
		name: "run", synopsis: "measure sandboxes against runc",
		usage: `[flags] [MEASURE...]

Takes interleaved samples under runc and runsc, prints the ratios, and writes
them in every format to --out. It exits with 1 if a run failed.

` + measuresHelp + `
The default is quick.

Examples:
  sudo rdmaproxy-bench run targets --max-time 12m
  sudo rdmaproxy-bench run 'bw/*/64KiB' reg/untouched --pairs 9
  sudo rdmaproxy-bench run bw lat --peer 'ssh node2 sudo rdmaproxy-bench'`,
		flags: func(f *flag.FlagSet) {
			r.register(f)
			f.StringVar(&r.platforms, "platforms", "", "gVisor platforms, separated by commas (default: systrap, and kvm if /dev/kvm exists)")
			f.StringVar(&r.out, "out", "", "`directory` for the results (default: bench-DATE-TIME)")
			f.IntVar(&r.pairs, "pairs", 0, "take exactly this many pairs, whatever the noise")
			f.Float64Var(&r.width, "width", 0.05, "take pairs until the interval is within this fraction of the ratio, either way")
			f.IntVar(&r.plan.MaxPairs, "max-pairs", 100, "most pairs that --width may ask for")
			f.DurationVar(&r.plan.MaxTime, "max-time", 0, "stop narrowing intervals so as to end in about this time; each measure still gets 6 pairs")
			f.Float64Var(&r.minRatio, "min-ratio", 0, minRatioHelp)
		},
		run: r.run,
	}
}

func (r *runFlags) sandboxes() ([]string, error) {
	if r.platforms == "" {
		if unix.Access("/dev/kvm", unix.R_OK|unix.W_OK) == nil {
			return []string{"systrap", "kvm"}, nil
		}
		fmt.Fprintln(os.Stderr, "note: there is no /dev/kvm, so only systrap is measured")
		return []string{"systrap"}, nil
	}
	var platforms []string
	for name := range strings.SplitSeq(r.platforms, ",") {
		if name = strings.TrimSpace(name); !slices.Contains(platforms, name) {
			if err := checkPlatform(name); err != nil {
				return nil, err
			}
			platforms = append(platforms, name)
		}
	}
	return platforms, nil
}

func checkPlatform(name string) error {
	if name != "systrap" && name != "kvm" {
		return usagef("%q is not a platform; choose systrap or kvm", name)
	}
	return nil
}

func (r *runFlags) makePlan(args []string) (err error) {
	if len(args) == 0 {
		args = []string{"quick"}
	}
	if r.plan.Groups, err = suite.Select(args); err != nil {
		return usageError{err}
	}
	if r.pairs < 0 || r.plan.MaxPairs < 1 || r.plan.MaxTime < 0 || !(r.width > 0 && r.width < 1) {
		return usagef("--pairs, --max-pairs and --max-time must be positive, and --width between 0 and 1")
	}
	r.plan.MinPairs = result.MinPairs
	if r.pairs > 0 {
		r.plan.MinPairs, r.plan.MaxPairs = r.pairs, r.pairs
	}
	return nil
}

func (r *runFlags) run(ctx context.Context, args []string) error {
	ctx, stop := untilSignal(ctx)
	defer stop()
	if err := r.makePlan(args); err != nil {
		return err
	}
	res := result.New(time.Now(), r.width)
	var err error
	if res.Sandboxes, err = r.sandboxes(); err != nil {
		return err
	}
	sampler, err := r.sampler(ctx, len(res.Runtimes()))
	if err != nil {
		return err
	}
	defer sampler.Close()
	res.Hosts = []result.Host{sampler.Client.Description.Host}
	if r.peer != "" {
		res.Hosts = append(res.Hosts, sampler.Server.Description.Host)
	}
	if r.out == "" {
		r.out = time.Now().Format("bench-20060102-150405")
	}
	if err := os.MkdirAll(r.out, 0o755); err != nil {
		return err
	}

	show := progress{groups: len(r.plan.Groups), sandboxes: res.Sandboxes, start: time.Now()}
	r.plan.Progress = func(group int, measures []*result.Measure, last bool) {
		show.round(group, measures, last)
		// Saving as it goes keeps the samples if the machine does not survive.
		if last {
			if err := formats[0].save(r.out, res); err != nil {
				fmt.Fprintln(os.Stderr, "warning:", err)
			}
		}
	}
	fmt.Fprintf(os.Stderr, "Measuring %s on %s\n", strings.Join(res.Runtimes(), ", "), res.Hosts[0].Device)
	r.plan.Run(ctx, sampler, res)

	if err := report.Text(os.Stdout, report.Tables(res)...); err != nil {
		return err
	}
	for _, f := range formats {
		if err := f.save(r.out, res); err != nil {
			return err
		}
	}
	fmt.Fprintln(os.Stderr, "Wrote", filepath.Join(r.out, "report.html"), "and the other formats beside it")
	return problemsError(report.Check(res, r.minRatio))
}

// progress prints a group's figures when it ends, and now and then before.
type progress struct {
	groups         int
	sandboxes      []string
	start, printed time.Time
}

func (p *progress) round(group int, measures []*result.Measure, last bool) {
	if !last && time.Since(p.printed) < 10*time.Second {
		return
	}
	p.printed = time.Now()
	state := "..."
	if last {
		state = "done"
	}
	for _, m := range measures {
		fmt.Fprintf(os.Stderr, "[%d/%d %6s] %-4s %s\n", group+1, p.groups, time.Since(p.start).Round(time.Second), state, report.Progress(m, p.sandboxes))
	}
}

func listCommand() *command {
	return &command{
		name: "list", synopsis: "list the measures",
		usage: `[MEASURE...]

` + measuresHelp + `
Other sizes and thread counts work too.

  bw|rate|lat / write|read|send / SIZE    perftest: bandwidth, message rate, latency
  reg / touched|fresh|untouched / huge|small / THREADSt / SIZE    registration
  connect/qp, connect/cm                  connection set-up, by verbs and by rdma_cm
  verb, syscall                           a plain verb, and a bare system call
  start                                   the start of a container

Example:
  rdmaproxy-bench list targets`,
		run: func(_ context.Context, args []string) error {
			if len(args) == 0 {
				args = []string{"all"}
			}
			groups, err := suite.Select(args)
			if err != nil {
				return usageError{err}
			}
			for _, m := range slices.Concat(groups...) {
				fmt.Println(m.Name)
			}
			return nil
		},
	}
}

func profileCommand() *command {
	var (
		hosts         hostFlags
		platform, out string
		duration      time.Duration
	)
	return &command{
		name: "profile", synopsis: "take the Sentry's CPU profile during one measure",
		usage: `[flags] MEASURE

Repeats the measure in a sandbox and profiles its Sentry; for perftest, the client's.

Example:
  sudo rdmaproxy-bench profile reg/touched/huge/1t/4KiB && go tool pprof -top sentry.pprof`,
		flags: func(f *flag.FlagSet) {
			hosts.register(f)
			f.StringVar(&platform, "platform", "systrap", "gVisor platform")
			f.StringVar(&out, "out", "sentry.pprof", "`file` for the profile")
			f.DurationVar(&duration, "duration", 10*time.Second, "length of the profile")
		},
		run: func(ctx context.Context, args []string) error {
			ctx, stop := untilSignal(ctx)
			defer stop()
			if len(args) != 1 || duration <= 0 {
				return usagef("give one measure by its full name, and a positive --duration")
			}
			m, err := suite.Parse(args[0])
			if err != nil {
				return usageError{err}
			}
			if err := checkPlatform(platform); err != nil {
				return err
			}
			sampler, err := hosts.sampler(ctx, 1)
			if err != nil {
				return err
			}
			defer sampler.Close()
			fmt.Fprintf(os.Stderr, "Profiling %s on %s for %v\n", m.Name, platform, duration)
			values, err := sampler.Profile(ctx, m, platform, out, duration)
			if err != nil {
				return err
			}
			fmt.Printf("%s: %s while profiled\nWrote %s\n", m.Name, report.Quantity(result.Median(values), m.Unit), out)
			return nil
		},
	}
}
