package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/subcommands"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/test/internal/suite"
	"github.com/rdmaproxy/rdmaproxy/test/lab"
)

type execCmd struct {
	machine
	clients string
}

func (*execCmd) Name() string     { return "exec" }
func (*execCmd) Synopsis() string { return "run a command in the lab" }
func (*execCmd) Usage() string {
	return "lab exec [flags] -- COMMAND [ARG...]\n\nExample: lab exec -kernel 7.3 -- ibv_devinfo -v\n\n"
}

func (c *execCmd) SetFlags(f *flag.FlagSet) {
	c.setFlags(f, lab.Kernels[0])
	f.StringVar(&c.clients, "clients", "", "test package `directory` whose C clients to put in "+lab.PayloadDir+"/clients")
}

func (c *execCmd) Execute(ctx context.Context, f *flag.FlagSet, _ ...any) subcommands.ExitStatus {
	if f.NArg() == 0 {
		f.Usage()
		return subcommands.ExitUsageError
	}
	return c.run(ctx, lab.Quote(f.Args()...), false)
}

func (c *execCmd) run(ctx context.Context, script string, interactive bool) subcommands.ExitStatus {
	job, err := c.job(ctx, script)
	if err != nil {
		return fail(err)
	}
	job.Interactive = interactive
	image, err := lab.Open(ctx)
	if err != nil {
		return fail(err)
	}
	if c.clients != "" {
		out, err := os.MkdirTemp("", "lab-clients-")
		if err != nil {
			return fail(err)
		}
		defer os.RemoveAll(out)
		if err := suite.BuildClients(ctx, job.Shares[0], c.clients, out, image.CC); err != nil {
			return fail(err)
		}
		job.Files["clients"] = filepath.Join(out, "clients")
	}
	status, err := image.Run(ctx, job)
	if err != nil {
		return fail(err)
	}
	return subcommands.ExitStatus(status)
}

type shellCmd struct{ execCmd }

func (*shellCmd) Name() string     { return "shell" }
func (*shellCmd) Synopsis() string { return "run a shell or a command in the lab, on this terminal" }
func (*shellCmd) Usage() string    { return "lab shell [flags] [-- COMMAND [ARG...]]\n\n" }

func (c *shellCmd) Execute(ctx context.Context, f *flag.FlagSet, _ ...any) subcommands.ExitStatus {
	size, err := unix.IoctlGetWinsize(unix.Stdin, unix.TIOCGWINSZ)
	if err != nil {
		return fail(fmt.Errorf("a shell needs a terminal (%w); \"lab exec\" runs without one", err))
	}
	argv := f.Args()
	if len(argv) == 0 {
		argv = []string{"bash"}
	}
	return c.run(ctx, fmt.Sprintf("stty rows %d cols %d\nTERM=xterm %s", size.Row, size.Col, lab.Quote(argv...)), true)
}

type imageCmd struct{}

func (*imageCmd) Name() string { return "image" }
func (*imageCmd) Synopsis() string {
	return "build the image if need be, and print where its files are"
}
func (*imageCmd) Usage() string          { return "lab image\n" }
func (*imageCmd) SetFlags(*flag.FlagSet) {}

func (*imageCmd) Execute(ctx context.Context, _ *flag.FlagSet, _ ...any) subcommands.ExitStatus {
	image, err := lab.Open(ctx)
	if err != nil {
		return fail(err)
	}
	fmt.Println(image.Tree())
	return subcommands.ExitSuccess
}
