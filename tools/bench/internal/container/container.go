// Package container keeps probes running under runc and runsc, on this machine
// or on a peer.
package container

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rdmaproxy/rdmaproxy/internal/ocibundle"
	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/probe"
	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/result"
)

// stopGrace is how long a container may take to exit by itself.
const stopGrace = 30 * time.Second

// Options chooses a kind of container.
type Options struct {
	// Runtime is result.Baseline or a gVisor platform.
	Runtime string
	// SmallPages keeps huge pages from a sandbox, which ignores madvise.
	SmallPages bool
	// MemoryLimit is in bytes, or 0 for none.
	MemoryLimit int64
	// Profiling lets a sandbox be profiled.
	Profiling bool
}

// Reply is the probe's response, with what the host saw meanwhile.
type Reply struct {
	probe.Response
	// CPU is what the container has used since it started.
	CPU         time.Duration
	SentryBytes int64
	// For probe.OpPoll, Beside is the CPU time of all other threads in Elapsed, and
	// Switches how often the polling one lost its CPU.
	Beside   time.Duration
	Switches int64
}

// Container is a running probe. After an error, only Close may be called.
type Container interface {
	Call(ctx context.Context, req probe.Request) (Reply, error)
	Close() error
}

// Profiler is a Container whose Sentry can be profiled.
type Profiler interface {
	// Profile writes a CPU profile of the next d to path.
	Profile(ctx context.Context, path string, d time.Duration) error
}

type localContainer struct {
	bundle ocibundle.Bundle
	// runtime is the runtime's program and global flags.
	runtime []string
	sandbox bool
	process *process
	// pid is the container's first process under runc, or else the Sentry.
	pid int
}

// Start implements Host. It returns once the probe answers.
func (l *Local) Start(ctx context.Context, opts Options) (Container, error) {
	port, err := findPort(deviceClass, l.Config)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "rdmaproxy-bench-")
	if err != nil {
		return nil, err
	}
	bundle := ocibundle.Bundle(dir)
	c := &localContainer{bundle: bundle, runtime: l.command(opts, bundle), sandbox: opts.Runtime != result.Baseline}
	if err := c.start(ctx, port.Device, opts.MemoryLimit); err != nil {
		return nil, errors.Join(fmt.Errorf("starting a container: %w", err), c.Close())
	}
	return c, nil
}

func (l *Local) command(opts Options, bundle ocibundle.Bundle) []string {
	root := "--root=" + bundle.Root()
	if opts.Runtime == result.Baseline {
		return []string{l.Config.Runc, root}
	}
	argv := []string{l.runsc(), root, "--rdmaproxy", "--network=host", "--file-access-mounts=exclusive", "--platform=" + opts.Runtime}
	if opts.SmallPages {
		argv = append(argv, "--app-huge-pages=false")
	}
	if opts.Profiling {
		argv = append(argv, "--profile")
	}
	return append(argv, l.Config.RunscFlags...)
}

func (c *localContainer) argv(args ...string) []string {
	return slices.Concat(c.runtime, args, []string{c.bundle.ID()})
}

func (c *localContainer) start(ctx context.Context, device string, memoryLimit int64) (err error) {
	if err := writeBundle(c.bundle, device, memoryLimit); err != nil {
		return err
	}
	if c.process, err = startProcess(slices.Concat(c.runtime, c.bundle.RunArgs())); err != nil {
		return err
	}
	if err := c.process.exchange(ctx, probe.Request{Op: probe.OpPing}, new(probe.Response)); err != nil {
		return err
	}
	return poll(ctx, 5*time.Millisecond, func() bool {
		c.pid, _ = strconv.Atoi(read(c.bundle.PIDFile()))
		return c.pid > 0
	})
}

// Call implements Container.
func (c *localContainer) Call(ctx context.Context, req probe.Request) (Reply, error) {
	if req.Op == probe.OpPoll {
		return c.watchPoller(ctx, req.Duration)
	}
	var reply Reply
	if err := c.process.exchange(ctx, req, &reply.Response); err != nil {
		return Reply{}, err
	}
	if reply.Error != "" {
		return Reply{}, errors.New(reply.Error)
	}
	switch req.Op {
	case probe.OpPing:
	case probe.OpStart:
		if err := c.awaitServer(ctx, req.TCPPort); err != nil {
			return Reply{}, err
		}
	default:
		c.settle(ctx)
	}
	reply.CPU = cpuTime(c.pid)
	if c.sandbox {
		// The application's memory is shared memory, and is not counted here.
		reply.SentryBytes = kibibytes(fmt.Sprintf("/proc/%d/status", c.pid), "RssAnon")
	}
	return reply, nil
}

// awaitServer waits until the program just started listens, or has exited.
func (c *localContainer) awaitServer(ctx context.Context, port int) error {
	for {
		wait, cancel := context.WithTimeout(ctx, 2*time.Second)
		err := poll(wait, 20*time.Millisecond, func() bool { return ocibundle.Listens(ocibundle.TCPTables(), port) })
		cancel()
		if err == nil {
			return nil
		}
		var resp probe.Response
		if err := c.process.exchange(ctx, probe.Request{Op: probe.OpCheck}, &resp); err != nil {
			return err
		}
		if resp.Error != "" {
			return errors.New(resp.Error)
		}
	}
}

// settle waits, within reason, for the container to go quiet. A Sentry frees
// memory in the background, which must not be charged to the next sample.
func (c *localContainer) settle(ctx context.Context) {
	const window = 25 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	last := -window
	_ = poll(ctx, window, func() bool {
		before := last
		last = cpuTime(c.pid)
		return last-before < window/4
	})
}

// Profile implements Profiler.
func (c *localContainer) Profile(ctx context.Context, path string, d time.Duration) error {
	return run(ctx, c.argv("debug", "--profile-cpu="+path, "--duration="+d.String()))
}

// Close implements Container.
func (c *localContainer) Close() error {
	var err error
	if p := c.process; p != nil {
		ctx, cancel := context.WithTimeout(context.Background(), 3*stopGrace)
		defer cancel()
		if p.busy {
			_ = run(ctx, append(c.argv("kill"), "KILL")) // it may be gone already
		}
		p.stop(stopGrace)
		if !p.cmd.ProcessState.Success() {
			err = run(ctx, c.argv("delete", "--force"))
		}
	}
	return errors.Join(err, c.bundle.Remove())
}

func run(ctx context.Context, argv []string) error {
	if out, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, strings.TrimSpace(string(out)))
	}
	return nil
}

func poll(ctx context.Context, interval time.Duration, done func() bool) error {
	for !done() {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(interval):
		}
	}
	return nil
}

// cpuTime returns the usage of pid's cgroup, or 0 if that is not known.
func cpuTime(pid int) time.Duration {
	for line := range strings.Lines(read(fmt.Sprintf("/proc/%d/cgroup", pid))) {
		parts := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(parts) != 3 {
			continue
		}
		if slices.Contains(strings.Split(parts[1], ","), "cpuacct") {
			ns, _ := strconv.ParseInt(read("/sys/fs/cgroup/cpuacct", parts[2], "cpuacct.usage"), 10, 64)
			return time.Duration(ns)
		}
		if parts[1] == "" {
			us, _ := strconv.ParseInt(field(filepath.Join("/sys/fs/cgroup", parts[2], "cpu.stat"), "usage_usec"), 10, 64)
			return time.Duration(us) * time.Microsecond
		}
	}
	return 0
}
