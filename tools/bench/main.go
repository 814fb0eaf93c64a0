// Command rdmaproxy-bench compares RDMA in gVisor sandboxes with RDMA in runc
// containers. See docs/performance.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/google/subcommands"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/container"
	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/probe"
)

func main() {
	subcommands.Register(subcommands.HelpCommand(), "")
	for _, c := range []*command{runCommand(), listCommand(), reportCommand(), compareCommand(), profileCommand()} {
		subcommands.Register(c, "")
	}
	for _, c := range []*command{probeCommand(), rankCommand(), serveCommand()} {
		subcommands.Register(c, "internal use")
	}
	flag.Parse()
	os.Exit(int(subcommands.Execute(context.Background())))
}

// command adapts a function to subcommands.Command.
type command struct {
	name, synopsis, usage string
	flags                 func(*flag.FlagSet)
	run                   func(ctx context.Context, args []string) error
}

// usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

func (c *command) Name() string     { return c.name }
func (c *command) Synopsis() string { return c.synopsis }
func (c *command) Usage() string    { return "rdmaproxy-bench " + c.name + " " + c.usage + "\n\n" }

func (c *command) SetFlags(f *flag.FlagSet) {
	if c.flags != nil {
		c.flags(f)
	}
}

func (c *command) Execute(ctx context.Context, f *flag.FlagSet, _ ...any) subcommands.ExitStatus {
	// Flags may also follow the arguments.
	var args []string
	for f.NArg() > 0 {
		args = append(args, f.Arg(0))
		if err := f.Parse(f.Args()[1:]); err != nil {
			return subcommands.ExitUsageError
		}
	}
	err := c.run(ctx, args)
	if err == nil {
		return subcommands.ExitSuccess
	}
	fmt.Fprintf(os.Stderr, "rdmaproxy-bench %s: %v\n", c.name, err)
	if errors.As(err, new(usageError)) {
		return subcommands.ExitUsageError
	}
	return subcommands.ExitFailure
}

// untilSignal returns a context that ends when the program is told to stop, so
// that it can remove its containers first.
func untilSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
}

// problemsError joins the findings of a check, if there are any.
func problemsError(problems []string) error {
	if len(problems) == 0 {
		return nil
	}
	return errors.New(strings.Join(append([]string{"the check failed:"}, problems...), "\n  "))
}

func probeCommand() *command {
	return &command{
		name: "probe", synopsis: "take samples inside a container",
		run: func(context.Context, []string) error { return probe.Serve(os.Stdin, os.Stdout) },
	}
}

func rankCommand() *command {
	return &command{
		name: "rank", synopsis: "be one process of the job that mpirun starts",
		run: func(context.Context, []string) error { return probe.Rank() },
	}
}

func serveCommand() *command {
	return &command{
		name: "serve", synopsis: "run a container for the host that passed --peer",
		run: func(ctx context.Context, _ []string) error {
			// A lost connection must not kill it before the container is removed.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
			ctx, stop := untilSignal(ctx)
			defer stop()
			return container.Serve(ctx, os.Stdin, os.Stdout, func(c container.Config) container.Host { return &container.Local{Config: c} })
		},
	}
}
