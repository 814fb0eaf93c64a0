package cmd

import (
	"context"
	"encoding/json"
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
	"gvisor.dev/gvisor/runsc/container"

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

func (*statsCommand) Name() string     { return "stats" }
func (*statsCommand) Synopsis() string { return "show a sandbox's pinned memory and RDMA objects" }

func (*statsCommand) Usage() string {
	return `Usage: runsc rdma stats [flags] ID

Shows pinned memory, its peak and its limit, refusals and live objects. The ID of
a sandbox shows all of its containers, and that of a container shows it alone.

Example, to find a leak in a Kubernetes pod:
  runsc --root=/run/containerd/runsc/k8s.io rdma stats --regions 3f2a9c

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
	// Flags may follow the ID, too.
	id := f.Arg(0)
	if id == "" {
		f.Usage()
		return subcommands.ExitUsageError
	}
	if f.Parse(f.Args()[1:]) != nil {
		return subcommands.ExitUsageError
	}
	if f.NArg() != 0 {
		return util.Errorf("give one ID; %q is one too many", f.Arg(0))
	}
	if s.interval <= 0 {
		return util.Errorf("--interval must be positive, such as 2s")
	}
	root := args[0].(*config.Config).RootDir
	c, err := container.Load(root, container.FullID{ContainerID: id}, container.LoadOpts{ReadOnly: true})
	if err != nil {
		return util.Errorf("no container %q in %s (%v); give the --root that its engine uses, such as /run/containerd/runsc/k8s.io or /run/docker/runtime-runc/moby", id, root, err)
	}
	if c.Sandbox == nil {
		return util.Errorf("container %q has stopped", c.ID)
	}
	if err := s.report(ctx, c, os.Stdout); err != nil {
		return util.Errorf("%v", err)
	}
	return subcommands.ExitSuccess
}

func (s *statsCommand) report(ctx context.Context, c *container.Container, out *os.File) error {
	query := api.StatsQuery{Regions: s.regions}
	if !c.IsSandboxRoot() {
		query.ContainerID = c.ID
	}
	if s.watch {
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, unix.SIGINT, unix.SIGTERM)
		defer stop()
	}
	for first := true; ; first = false {
		stats, err := host.Stats(c.Sandbox, query)
		if err != nil {
			if running, runErr := c.IsSandboxRunning(); !first && runErr == nil && !running {
				return nil
			}
			return err
		}
		if err := s.print(out, stats); err != nil || !s.watch {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(s.interval):
		}
	}
}

func (s *statsCommand) print(out *os.File, stats *api.Stats) error {
	if s.json {
		encoder := json.NewEncoder(out)
		if !s.watch {
			encoder.SetIndent("", "  ")
		}
		return encoder.Encode(stats)
	}
	text := formatStats(stats)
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
