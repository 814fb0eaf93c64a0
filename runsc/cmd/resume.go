package cmd

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/subcommands"
	"gvisor.dev/gvisor/runsc/flag"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/host"
)

func init() { register(new(resumeCommand)) }

type resumeCommand struct {
	withdrawal
}

func (*resumeCommand) Name() string     { return "resume" }
func (*resumeCommand) Synopsis() string { return "end a drain, or a revoke with --keep-out" }

func (*resumeCommand) Usage() string {
	return `Usage: runsc rdma resume [flags] ID | NAMESPACE/POD | --all

Lets programs open devices and register memory again.

Example, after a firmware update:
  runsc rdma resume --all --device mlx5_0

Flags:
`
}

func (c *resumeCommand) SetFlags(f *flag.FlagSet) {
	c.setFlags(f, true)
}

func (c *resumeCommand) Execute(_ context.Context, f *flag.FlagSet, args ...any) subcommands.ExitStatus {
	return c.execute(f, args, func(targets []host.Located) error {
		results, errs := c.sendAll(targets, api.Withdrawal{Admission: new(account.Admitted)})
		for i, result := range results {
			if errs[i] == nil {
				fmt.Printf("%s: may use %s\n", nameOf(targets[i]), withdrawnDevices(result))
			}
		}
		return errors.Join(errs...)
	})
}
