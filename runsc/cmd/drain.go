package cmd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/subcommands"
	"gvisor.dev/gvisor/runsc/flag"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/host"
)

func init() { register(new(drainCommand)) }

type drainCommand struct {
	withdrawal
	timeout time.Duration
}

func (*drainCommand) Name() string { return "drain" }
func (*drainCommand) Synopsis() string {
	return "let programs give RDMA devices back, and then revoke them"
}

func (*drainCommand) Usage() string {
	return `Usage: runsc rdma drain [flags] ID | NAMESPACE/POD | --all

Refuses new opens and registrations, waits while programs close the devices, and
revokes what is left at the timeout. The devices stay out of reach until
runsc rdma resume, also if this is interrupted.

Example, before a firmware update:
  runsc rdma drain --all --device mlx5_0 --timeout 2m

Flags:
`
}

func (c *drainCommand) SetFlags(f *flag.FlagSet) {
	c.setFlags(f, true)
	f.DurationVar(&c.timeout, "timeout", 30*time.Second, "how long to wait before revoking")
}

func (c *drainCommand) Execute(_ context.Context, f *flag.FlagSet, args ...any) subcommands.ExitStatus {
	return c.execute(f, args, func(targets []host.Located) error {
		if c.timeout < 0 {
			return errors.New("--timeout must not be negative; give one such as 30s")
		}
		c.awaitRelease(targets)
		return c.revoke(targets, new(account.KeptOut))
	})
}

// awaitRelease shows progress until nothing is open or the time is up. It leaves
// errors to the revoke that follows.
func (c *drainCommand) awaitRelease(targets []host.Located) {
	const poll = 250 * time.Millisecond
	deadline, shown := time.Now().Add(c.timeout), make([]string, len(targets))
	for ask := (api.Withdrawal{Admission: new(account.Draining)}); ; ask.Admission = nil {
		results, errs := c.sendAll(targets, ask)
		open := 0
		for i, result := range results {
			open += result.Open
			line := fmt.Sprintf("%s: draining: %d device files open, %v registered", nameOf(targets[i]), result.Open, pin.Size(result.Pinned))
			if errs[i] == nil && line != shown[i] {
				shown[i] = line
				fmt.Println(line)
			}
		}
		if open == 0 || time.Now().After(deadline) {
			return
		}
		time.Sleep(min(poll, time.Until(deadline)))
	}
}
