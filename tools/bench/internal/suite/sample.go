package suite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/container"
	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/probe"
	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/result"
)

// Node is a host and its description.
type Node struct {
	Host container.Host
	container.Description
}

// Sampler takes single samples, in containers that it keeps running.
type Sampler struct {
	// Client does the measuring. Server is the other end of perftest.
	Client, Server Node
	// ServerAddress is how perftest's client reaches its server over TCP.
	ServerAddress string
	TCPPort       int
	PerftestFlags []string
	// SampleTime is about how long the timed part of a sample lasts.
	SampleTime time.Duration
	Timeout    time.Duration
	// Runtimes is how many runtimes share the host's memory.
	Runtimes int
	// Warn is told of a container that could not be removed.
	Warn func(error)

	profiling bool
	running   map[slot]*tracked
	// pace holds perftest's iterations a second in the warm-up.
	pace map[paceKey]float64
}

type slot struct {
	container.Options
	server bool
}

type paceKey struct{ measure, runtime string }

// tracked is a container with its CPU time at the last reply.
type tracked struct {
	container.Container
	cpu time.Duration
}

func (s *Sampler) slot(m Measure, runtime string, server bool) slot {
	options := container.Options{Runtime: runtime, SmallPages: runtime != result.Baseline && m.pages == smallPages, Profiling: s.profiling}
	if m.pages == limitedPages {
		options.MemoryLimit = 2*int64(m.buffers.Size)*int64(m.buffers.Threads) + 256*mib
	}
	return slot{options, server}
}

func (s *Sampler) container(ctx context.Context, at slot) (*tracked, error) {
	if c := s.running[at]; c != nil {
		return c, nil
	}
	host := s.Client.Host
	if at.server {
		host = s.Server.Host
	}
	c, err := host.Start(ctx, at.Options)
	if err != nil {
		return nil, err
	}
	if s.running == nil {
		s.running = map[slot]*tracked{}
	}
	s.running[at] = &tracked{Container: c}
	return s.running[at], nil
}

// call makes a request, and adds the CPU time since the last one to sample.
func (s *Sampler) call(ctx context.Context, at slot, req probe.Request, sample *result.Sample) (container.Reply, error) {
	c, err := s.container(ctx, at)
	if err != nil {
		return container.Reply{}, err
	}
	reply, err := c.Call(ctx, req)
	if err != nil {
		return container.Reply{}, err
	}
	sample.CPUSeconds += (reply.CPU - c.cpu).Seconds()
	sample.SentryBytes = max(sample.SentryBytes, reply.SentryBytes)
	c.cpu = reply.CPU
	return reply, nil
}

func (s *Sampler) close(match func(slot) bool) {
	for at, c := range s.running {
		if match(at) {
			delete(s.running, at)
			if err := c.Close(); err != nil {
				s.Warn(err)
			}
		}
	}
}

// Close removes every container.
func (s *Sampler) Close() {
	s.close(func(slot) bool { return true })
}

// Release frees the memory that the containers kept for the last measures.
func (s *Sampler) Release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	s.close(func(at slot) bool {
		_, err := s.call(ctx, at, probe.Request{Op: probe.OpRelease}, new(result.Sample))
		return err != nil
	})
}

// WarmUp starts the containers, fills their caches and finds perftest's pace.
func (s *Sampler) WarmUp(ctx context.Context, m Measure, runtime string) error {
	if m.op != probe.OpRun {
		_, err := s.Sample(ctx, m, runtime)
		return err
	}
	if s.pace == nil {
		s.pace = map[paceKey]float64{}
	}
	// A short run shows too slow a pace, most of all in a sandbox, where its first
	// faults cost more. Grow it until it takes most of a sample's time.
	key := paceKey{m.Name, runtime}
	for range 6 {
		sample, err := s.Sample(ctx, m, runtime)
		if err != nil {
			return err
		}
		s.pace[key] = m.iterationsPerSecond(sample.Value)
		if 2*s.iterations(m, runtime) <= 3*sample.Iterations {
			break
		}
	}
	return nil
}

// iterations is the length of a perftest run. Both sides of a pair do the same
// work, unless the sandbox would take far longer over it.
func (s *Sampler) iterations(m Measure, runtime string) int {
	own, pace := s.pace[paceKey{m.Name, runtime}], s.pace[paceKey{m.Name, result.Baseline}]
	if own == 0 {
		return min(max(8*mib/m.size, minIterations), 200)
	}
	if pace == 0 || own < pace/3 {
		pace = own
	}
	least := float64(minIterations)
	if m.tail {
		least = minTailIterations
	}
	return int(min(max(pace*s.SampleTime.Seconds(), least), maxIterations))
}

// Sample takes one sample. A failure removes the runtime's containers, so that
// the next sample starts clean.
func (s *Sampler) Sample(ctx context.Context, m Measure, runtime string) (sample result.Sample, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, s.Timeout, fmt.Errorf("no result in %v; --timeout allows longer", s.Timeout))
	defer cancel()
	switch m.op {
	case "":
		err = s.timeStart(ctx, runtime, &sample)
	case probe.OpPoll:
		err = s.watchPoller(ctx, m, runtime, &sample)
	case probe.OpRun:
		err = s.runPerftest(ctx, m, runtime, &sample)
	case probe.OpWait:
		err = s.timeJob(ctx, m, runtime, &sample)
	default:
		err = s.runProbe(ctx, m, runtime, &sample)
	}
	if err != nil {
		s.close(func(at slot) bool { return at.Runtime == runtime })
		return result.Sample{}, err
	}
	return sample, nil
}

// begin brings a container up and leaves the CPU time so far uncounted.
func (s *Sampler) begin(ctx context.Context, at slot) error {
	_, err := s.call(ctx, at, probe.Request{Op: probe.OpPing}, new(result.Sample))
	return err
}

func (s *Sampler) timeStart(ctx context.Context, runtime string, sample *result.Sample) error {
	start := time.Now()
	c, err := s.Client.Host.Start(ctx, container.Options{Runtime: runtime})
	if err != nil {
		return err
	}
	elapsed := time.Since(start)
	reply, err := c.Call(ctx, probe.Request{Op: probe.OpPing})
	*sample = result.Sample{Value: elapsed.Seconds(), Iterations: 1, CPUSeconds: reply.CPU.Seconds(), SentryBytes: reply.SentryBytes}
	return errors.Join(err, c.Close())
}

// watchPoller gives the container's CPU time for each second of a thread that only polls.
func (s *Sampler) watchPoller(ctx context.Context, m Measure, runtime string, sample *result.Sample) error {
	reply, err := s.call(ctx, s.slot(m, runtime, false), probe.Request{Op: m.op, Duration: s.SampleTime}, sample)
	sample.Value, sample.Iterations = 1+reply.Beside.Seconds()/reply.Elapsed.Seconds(), 1
	sample.Interruptions = float64(reply.Switches) / reply.Elapsed.Seconds()
	return err
}

func (s *Sampler) runProbe(ctx context.Context, m Measure, runtime string, sample *result.Sample) error {
	req := probe.Request{Op: m.op, Duration: s.SampleTime, Port: s.Client.Port, Buffers: m.buffers, Pairs: m.pairs, TCPPort: s.TCPPort}
	// Touching a buffer takes far longer than registering it, so each runtime
	// keeps its own between samples if there is room.
	need, have := int64(m.buffers.Size)*int64(m.buffers.Threads), s.Client.AvailableBytes
	req.Buffers.Keep = need*int64(s.Runtimes) < have*2/3
	if need > have*3/4 {
		return fmt.Errorf("needs %d MiB, and the host has only %d MiB available", need/mib, have/mib)
	}
	if m.op == probe.OpConnectCM && req.Port.IP == "" {
		return fmt.Errorf("%s has no IP address that rdma_cm can use; pass --address", req.Port.Device)
	}
	at := s.slot(m, runtime, false)
	if err := s.begin(ctx, at); err != nil {
		return err
	}
	reply, err := s.call(ctx, at, req, sample)
	if err != nil {
		return err
	}
	if reply.Elapsed <= 0 {
		return errors.New("the container's clock did not advance")
	}
	sample.Value, sample.Iterations = reply.Elapsed.Seconds()/float64(reply.Iterations), reply.Iterations
	return nil
}

func (s *Sampler) runPerftest(ctx context.Context, m Measure, runtime string, sample *result.Sample) error {
	client, server := s.slot(m, runtime, false), s.slot(m, runtime, true)
	for _, at := range []slot{server, client} {
		if err := s.begin(ctx, at); err != nil {
			return err
		}
	}
	sample.Iterations = s.iterations(m, runtime)
	argv := func(n Node) []string { return m.perftestArgv(n.Port, s.TCPPort, sample.Iterations, s.PerftestFlags) }
	if _, err := s.call(ctx, server, probe.Request{Op: probe.OpStart, Argv: argv(s.Server), TCPPort: s.TCPPort}, sample); err != nil {
		return fmt.Errorf("server: %w", err)
	}
	address := cmp.Or(s.ServerAddress, "127.0.0.1")
	reply, err := s.call(ctx, client, probe.Request{Op: probe.OpRun, Argv: append(argv(s.Client), address)}, sample)
	if err != nil {
		return fmt.Errorf("client: %w", err)
	}
	if _, err := s.call(ctx, server, probe.Request{Op: probe.OpWait}, sample); err != nil {
		return fmt.Errorf("server: %w", err)
	}
	sample.Value, err = m.parsePerftest(reply.Output)
	return err
}

// Profile repeats a measure on a platform for d, and writes the CPU profile of
// the client's Sentry to path. It returns the samples taken meanwhile.
func (s *Sampler) Profile(ctx context.Context, m Measure, platform, path string, d time.Duration) ([]float64, error) {
	if m.op == "" {
		return nil, errors.New("a sandbox's start cannot be profiled from outside; use runsc's --profile-cpu")
	}
	s.profiling = true
	if err := s.WarmUp(ctx, m, platform); err != nil {
		return nil, err
	}
	profiler, ok := s.running[s.slot(m, platform, false)].Container.(container.Profiler)
	if !ok {
		return nil, errors.New("only a sandbox on this host can be profiled")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- profiler.Profile(ctx, path, d) }()
	var values []float64
	for {
		sample, err := s.Sample(ctx, m, platform)
		if err != nil {
			return nil, err
		}
		values = append(values, sample.Value)
		select {
		case err := <-done:
			return values, err
		default:
		}
	}
}
