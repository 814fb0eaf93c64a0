package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/google/subcommands"
	"gvisor.dev/gvisor/runsc/flag"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology/probe"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/orders"
)

func init() { register(new(drainCommand)) }

// freeTime is how long the host may take to destroy all that was revoked.
const freeTime = 5 * time.Minute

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
runsc rdma resume, also if this is interrupted, and also after a reboot. With
--all it fails unless nobody has the card any more.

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
	return c.execute(f, args, c.drain)
}

var errResumed = errors.New("a resume has ended the drain")

func (c *drainCommand) drain() error {
	if c.timeout < 0 {
		return errors.New("--timeout must not be negative; give one such as 30s")
	}
	if err := c.order(account.Draining); err != nil {
		return err
	}
	if _, err := c.awaitRelease(c.timeout); err != nil {
		return err
	}
	if err := orders.Change(orders.Dir, nil, func(book *orders.Book) error {
		if !book.Bars(c.scope) {
			return errResumed
		}
		book.Give(c.scope, account.KeptOut)
		return nil
	}); err != nil {
		return err
	}
	if err := c.revoke(api.Obedience{}); err != nil {
		return err
	}
	if open, err := c.awaitRelease(freeTime); err != nil || open > 0 {
		return cmp.Or(err, fmt.Errorf("the traffic has stopped, but the host has not freed %d device files within %v", open, freeTime))
	}
	if c.all {
		return checkUnused(c.scope.Card)
	}
	return nil
}

// awaitRelease shows progress until nothing is open or the time is up. It leaves a sandbox's
// errors to the revoke.
func (c *drainCommand) awaitRelease(limit time.Duration) (open int, err error) {
	const poll = 250 * time.Millisecond
	deadline, shown := time.Now().Add(limit), make([]string, len(c.targets))
	for {
		if book, err := orders.Read(orders.Dir); err != nil || !book.Bars(c.scope) {
			return 0, cmp.Or(err, errResumed)
		}
		answers, _ := c.ask(api.Obedience{})
		open = 0
		for i, answer := range answers {
			open += answer.Open
			line := fmt.Sprintf("%s: draining: %d device files open, %v registered", nameOf(c.targets[i]), answer.Open, pin.Size(answer.Pinned))
			if line != shown[i] && (answer.Open > 0 || shown[i] != "") {
				shown[i] = line
				fmt.Println(line)
			}
		}
		if open == 0 || time.Now().After(deadline) {
			return open, nil
		}
		time.Sleep(min(poll, time.Until(deadline)))
	}
}

// checkUnused names the processes that still have a card, such as those of runc's containers.
func checkUnused(card orders.Card) error {
	devices, err := probe.List()
	for i := range devices {
		if !card.Covers(orders.CardOf(&devices[i])) {
			continue
		}
		pids, usersErr := probe.Users(&devices[i])
		var users []string
		for _, pid := range pids {
			command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
			users = append(users, fmt.Sprintf("%d (%s)", pid, printable(strings.TrimSuffix(string(command), "\n"))))
		}
		if err = errors.Join(err, usersErr); users != nil {
			err = errors.Join(err, fmt.Errorf("the sandboxes are kept out of %s, but these processes still hold it: %s; end them, and run this again",
				devices[i].Name, strings.Join(users, ", ")))
		}
	}
	return err
}
