// Package cmd implements `runsc rdma` and its subcommands.
package cmd

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/google/subcommands"
)

// commands holds the subcommands of `runsc rdma`, sorted by name.
var commands []subcommands.Command

// register adds a subcommand, from the init function of the file that defines
// it. Its Execute method receives gVisor's *config.Config and a *unix.WaitStatus.
// runsc turns every failure into exit status 128; for another status, store
// it, shifted left by 8, in the WaitStatus and return ExitSuccess.
func register(c subcommands.Command) {
	commands = append(commands, c)
	slices.SortFunc(commands, func(a, b subcommands.Command) int { return strings.Compare(a.Name(), b.Name()) })
}

// RDMA is the `runsc rdma` command.
type RDMA struct{}

// Name implements subcommands.Command.Name.
func (*RDMA) Name() string { return "rdma" }

// Synopsis implements subcommands.Command.Synopsis.
func (*RDMA) Synopsis() string { return "set up and inspect RDMA for sandboxes" }

// Usage implements subcommands.Command.Usage.
func (*RDMA) Usage() string {
	var b strings.Builder
	b.WriteString("Usage: runsc rdma <command> [flags] [arguments]\n\nCommands:\n")
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, c := range commands {
		_, _ = fmt.Fprintf(table, "  %s\t%s\n", c.Name(), c.Synopsis())
	}
	_ = table.Flush()
	b.WriteString("\nFor a command's flags and an example: runsc rdma help <command>\n")
	return b.String()
}

// SetFlags implements subcommands.Command.SetFlags.
func (*RDMA) SetFlags(*flag.FlagSet) {}

// Execute implements subcommands.Command.Execute.
func (r *RDMA) Execute(ctx context.Context, f *flag.FlagSet, args ...any) subcommands.ExitStatus {
	group := subcommands.NewCommander(f, "runsc rdma")
	f.Usage = func() { _, _ = fmt.Fprint(group.Error, r.Usage()) }
	if f.NArg() == 1 && f.Arg(0) == "help" {
		_, _ = fmt.Fprint(group.Output, r.Usage())
		return subcommands.ExitSuccess
	}
	group.Register(group.HelpCommand(), "")
	for _, c := range commands {
		group.Register(c, "")
	}
	return group.Execute(ctx, args...)
}
