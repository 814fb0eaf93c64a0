package cmd

import (
	"context"
	"errors"
	"flag"
	"fmt"

	"github.com/google/subcommands"
	"gvisor.dev/gvisor/runsc/config"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/host"
)

func init() { register(repairCommand{}) }

type repairCommand struct{}

func (repairCommand) Name() string     { return "repair" }
func (repairCommand) Synopsis() string { return "mend the node's pin budget and its orders" }

func (repairCommand) Usage() string {
	return `Usage: runsc rdma repair

Writes damaged files anew from what the running sandboxes know. It changes
nothing that is whole.

Example:
  sudo runsc rdma repair
`
}

func (repairCommand) SetFlags(*flag.FlagSet) {}

func (repairCommand) Execute(_ context.Context, f *flag.FlagSet, args ...any) subcommands.ExitStatus {
	if f.NArg() != 0 {
		f.Usage()
		return subcommands.ExitUsageError
	}
	damaged, budgetErr := host.TendBudget()
	if damaged && budgetErr == nil {
		fmt.Println("The pin budget counts every running sandbox again.")
	}
	book, err := host.RepairOrders(host.Roots(args[0].(*config.Config).RootDir))
	switch {
	case err != nil:
	case book != nil:
		fmt.Printf("The running sandboxes knew of %d orders. Give any others again.\n%s", len(book.All()), formatOrders(book.All()))
	case !damaged && budgetErr == nil:
		fmt.Println("Nothing is damaged.")
	}
	return exitWith(errors.Join(budgetErr, err))
}
