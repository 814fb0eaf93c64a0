package cmd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/google/subcommands"
	"gvisor.dev/gvisor/runsc/flag"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/orders"
)

func init() { register(new(resumeCommand)) }

type resumeCommand struct {
	withdrawal
}

func (*resumeCommand) Name() string     { return "resume" }
func (*resumeCommand) Synopsis() string { return "end a drain, or a revoke with --keep-out" }

func (*resumeCommand) Usage() string {
	return `Usage: runsc rdma resume [flags] ID | NAMESPACE/POD | --all

Lets programs open devices and register memory again. With --all it ends the
drain of a card, and a tenant that was kept out by name stays out.

Example, after a firmware update:
  runsc rdma resume --all --device mlx5_0

Flags:
`
}

func (c *resumeCommand) SetFlags(f *flag.FlagSet) {
	c.setFlags(f, true)
}

func (c *resumeCommand) Execute(_ context.Context, f *flag.FlagSet, args ...any) subcommands.ExitStatus {
	return c.execute(f, args, func() error {
		if err := c.order(account.Admitted); err != nil {
			return err
		}
		answers, err := c.ask(api.Obedience{})
		for i, answer := range answers {
			for _, device := range slices.Sorted(maps.Keys(answer.States)) {
				fmt.Printf("%s: %s %s\n", nameOf(c.targets[i]), afterResume[answer.States[device]], printable(device))
			}
		}
		book, readErr := orders.Read(orders.Dir)
		if readErr == nil && len(book.All()) > 0 {
			fmt.Print("These orders still hold:\n", formatOrders(book.All()))
		}
		return errors.Join(err, readErr)
	})
}

var afterResume = [account.NumAdmissions]string{
	account.Admitted: "may use", account.Draining: "is still being drained of", account.KeptOut: "is still kept out of",
	account.Lost: "waits for the host to have",
}
