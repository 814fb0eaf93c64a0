package cmd

import (
	"context"
	"errors"

	"github.com/google/subcommands"
	"gvisor.dev/gvisor/runsc/flag"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
)

func init() { register(new(revokeCommand)) }

type revokeCommand struct {
	withdrawal
	keepOut bool
}

func (*revokeCommand) Name() string     { return "revoke" }
func (*revokeCommand) Synopsis() string { return "take RDMA devices back from a running container" }

func (*revokeCommand) Usage() string {
	return `Usage: runsc rdma revoke [flags] ID | NAMESPACE/POD

Stops the queue pairs, destroys the objects and unpins the memory. The program runs
on, and sees what it would if the device were removed. A sandbox stands for all of
its containers.

Example, to cut off a tenant:
  runsc rdma revoke --keep-out training/worker-0

Flags:
`
}

func (c *revokeCommand) SetFlags(f *flag.FlagSet) {
	c.setFlags(f, false)
	f.BoolVar(&c.keepOut, "keep-out", false, "refuse to open the devices again, also after a restart, until runsc rdma resume")
}

func (c *revokeCommand) Execute(_ context.Context, f *flag.FlagSet, args ...any) subcommands.ExitStatus {
	return c.execute(f, args, func() (err error) {
		if c.keepOut {
			err = c.order(account.KeptOut)
		}
		// The traffic must stop even if the order could not be written.
		return errors.Join(err, c.revoke(api.Obedience{Revoke: true}))
	})
}
