package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/subcommands"

	"github.com/rdmaproxy/rdmaproxy/test/internal/suite"
	"github.com/rdmaproxy/rdmaproxy/test/lab"
)

// selection holds the flags that say which tests run, and for how long.
type selection struct {
	run, skip string
	count     int
	timeout   time.Duration
}

func (s *selection) setFlags(f *flag.FlagSet) {
	f.StringVar(&s.run, "run", "", "run only the tests that match this `regexp`")
	f.StringVar(&s.skip, "skip", "", "leave out the tests that match this `regexp`")
	f.IntVar(&s.count, "count", 1, "run each test this many times")
	f.DurationVar(&s.timeout, "timeout", time.Hour, "time limit for each package")
}

// script returns a shell script that runs the test programs built under dir,
// and reports each as "go test" does. It is empty if there is nothing to run.
func (s *selection) script(dir string, packages []suite.Package, tests testSet, extra []string) (script string) {
	for _, p := range packages {
		run, ok := tests.narrow(path.Base(p.ImportPath), s.run)
		if !ok {
			continue
		}
		argv := append([]string{
			path.Join(dir, p.Binary()), "-test.v", "-test.run=" + run, "-test.skip=" + s.skip,
			fmt.Sprint("-test.count=", s.count), fmt.Sprint("-test.timeout=", s.timeout),
		}, extra...)
		script += fmt.Sprintf("SECONDS=0\nif cd %s && %s; then verdict='ok  '; else verdict=FAIL failed=1; fi\n", lab.Quote(p.Dir), lab.Quote(argv...))
		script += fmt.Sprintf("printf '%%s\\t%%s\\t%%ss\\n' \"$verdict\" %s $SECONDS\n", lab.Quote(p.ImportPath))
	}
	if script == "" {
		return ""
	}
	return "failed=0\nexport RDMA_TEST_CLIENTS=" + lab.Quote(path.Join(dir, "clients")) + "\n" + script + "exit $failed"
}

// buildTests builds the packages that args name into out. It returns them, and
// the arguments after "-args".
func buildTests(ctx context.Context, args []string, out string, cc suite.Compiler) (packages []suite.Package, extra []string, err error) {
	if i := slices.Index(args, "-args"); i >= 0 {
		args, extra = args[:i], args[i+1:]
	}
	if len(args) == 0 {
		args = []string{"./..."}
	}
	if packages, err = suite.List(ctx, args...); err != nil {
		return nil, nil, err
	}
	for _, p := range packages {
		fmt.Fprintln(os.Stderr, "lab: compiling", p.ImportPath)
		if err := p.Build(ctx, out, cc); err != nil {
			return nil, nil, err
		}
	}
	return packages, extra, nil
}

// builtDirs returns the directories that buildTests makes.
func builtDirs(out string) []string {
	return []string{filepath.Join(out, "tests"), filepath.Join(out, "clients")}
}

type testCmd struct {
	machine   machine
	selection selection
	thorough  bool
}

func (*testCmd) Name() string     { return "test" }
func (*testCmd) Synopsis() string { return "run Go tests with the build tag \"lab\" in the lab" }
func (*testCmd) Usage() string {
	return `lab test [flags] [PACKAGE...] [-args TEST-FLAG...]

The tests use bin/runsc as it is, so run "make build" first. Without -card, -gpu or -numa,
each test runs on the machines that it is meant for.
Example: lab test -kernel 6.12 -run Pingpong ./test/rdma

`
}

func (c *testCmd) SetFlags(f *flag.FlagSet) {
	c.machine.setFlags(f, "")
	f.BoolVar(&c.thorough, "thorough", false, "add the slowest tests, and run the slow ones on each kernel")
	c.selection.setFlags(f)
}

func (c *testCmd) Execute(ctx context.Context, f *flag.FlagSet, _ ...any) subcommands.ExitStatus {
	image, err := lab.Open(ctx)
	if err != nil {
		return fail(err)
	}
	out, err := os.MkdirTemp("", "lab-tests-")
	if err != nil {
		return fail(err)
	}
	defer os.RemoveAll(out)
	packages, extra, err := buildTests(ctx, f.Args(), out, image.CC)
	if err != nil {
		return fail(err)
	}
	c.machine.copies = append(c.machine.copies, builtDirs(out)...)

	var total suite.Tally
	for _, b := range c.boots() {
		script := c.selection.script(lab.PayloadDir, packages, b.tests, extra)
		if script == "" {
			continue
		}
		if c.thorough {
			script = "export RDMA_TEST_THOROUGH=1\n" + script
		}
		job, err := c.machine.job(ctx, script)
		if err != nil {
			return fail(err)
		}
		var tally suite.Tally
		job.Kernel, job.Cards, job.IOMMU, job.Output = b.kernel, b.cards, b.iommu, io.MultiWriter(os.Stdout, &tally)
		job.GPU, job.NUMA, job.KernelOptions = b.gpu, b.numa, b.kernelOptions+" "+job.KernelOptions
		// The margin lets a test program report its own timeout, with stacks.
		runCtx, cancel := context.WithTimeout(ctx, time.Duration(len(packages))*c.selection.timeout+5*time.Minute)
		status, err := image.Run(runCtx, job)
		cancel()
		if ctx.Err() != nil {
			return fail(ctx.Err())
		}
		if err != nil {
			fail(err)
		}
		total.Add(job.String(), &tally, err == nil && status == 0)
	}
	fmt.Print(total.Summary())
	if !total.OK() {
		return subcommands.ExitFailure
	}
	return subcommands.ExitSuccess
}
