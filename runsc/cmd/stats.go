package cmd

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"time"

	"github.com/google/subcommands"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/runsc/cmd/util"
	"gvisor.dev/gvisor/runsc/config"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/host"
)

func init() { register(new(statsCommand)) }

type statsCommand struct {
	json     bool
	regions  bool
	watch    bool
	interval time.Duration
}

func (*statsCommand) Name() string { return "stats" }
func (*statsCommand) Synopsis() string {
	return "show the pinned memory and RDMA objects of the node or of a sandbox"
}

func (*statsCommand) Usage() string {
	return `Usage: runsc rdma stats [flags] [ID | NAMESPACE/POD]

Shows pinned memory, its peak and its limit, refusals, live objects and peers. A
sandbox shows all of its containers, and a container shows itself alone. Without
an ID, lists every sandbox, largest first, with the node's total.

Example, to find a leak in a Kubernetes pod:
  runsc rdma stats --regions training/worker-0

Flags:
`
}

func (s *statsCommand) SetFlags(f *flag.FlagSet) {
	f.BoolVar(&s.json, "json", false, "print JSON; with --watch, one line for each reading")
	f.BoolVar(&s.regions, "regions", false, "list each region, and mark those that no process maps")
	f.BoolVar(&s.watch, "watch", false, "repeat until interrupted, or until the sandbox exits")
	f.DurationVar(&s.interval, "interval", 2*time.Second, "time between readings with --watch")
}

func (s *statsCommand) Execute(ctx context.Context, f *flag.FlagSet, args ...any) subcommands.ExitStatus {
	id, err := optionalID(f)
	if err != nil {
		return util.Errorf("%v", err)
	}
	if s.interval <= 0 {
		return util.Errorf("--interval must be positive, such as 2s")
	}
	if s.watch {
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, unix.SIGINT, unix.SIGTERM)
		defer stop()
	}
	conf := args[0].(*config.Config)
	if id == "" {
		err = s.repeat(ctx, func() error {
			stats := host.NodeStats(rootsOf(conf), api.StatsQuery{Regions: s.regions})
			return s.print(os.Stdout, stats, formatNodeStats(stats))
		})
	} else {
		err = s.reportOne(ctx, rootsOf(conf), id)
	}
	if err != nil {
		return util.Errorf("%v", err)
	}
	return subcommands.ExitSuccess
}

var errExited = errors.New("the sandbox has exited")

func (s *statsCommand) reportOne(ctx context.Context, roots []string, id string) error {
	c, err := host.Find(roots, id)
	if err != nil {
		return err
	}
	answered := false
	err = s.repeat(ctx, func() error {
		stats, err := c.Stats(api.StatsQuery{ContainerID: c.SubcontainerID(), Regions: s.regions})
		if err != nil {
			if running, runErr := c.IsSandboxRunning(); answered && runErr == nil && !running {
				return errExited
			}
			return err
		}
		answered = true
		return s.print(os.Stdout, stats, formatStats(stats))
	})
	if errors.Is(err, errExited) {
		return nil
	}
	return err
}

func (s *statsCommand) repeat(ctx context.Context, report func() error) error {
	for {
		if err := report(); err != nil || !s.watch {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(s.interval):
		}
	}
}

func (s *statsCommand) print(out *os.File, stats any, text string) error {
	if s.json {
		encoder := json.NewEncoder(out)
		if !s.watch {
			encoder.SetIndent("", "  ")
		}
		return encoder.Encode(stats)
	}
	if s.watch {
		separator := "\n"
		if _, err := unix.IoctlGetTermios(int(out.Fd()), unix.TCGETS); err == nil {
			separator = "\x1b[H\x1b[2J" // Clears the terminal.
		}
		text = fmt.Sprintln(separator+time.Now().Format(time.TimeOnly)) + text
	}
	_, err := io.WriteString(out, text)
	return err
}
