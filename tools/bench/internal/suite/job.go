package suite

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/container"
	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/probe"
	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/result"
)

var jobNames = []string{"job/ucx/rdma", "job/ucx/tcp", "job/mpi/rdma", "job/mpi/tcp"}

// overTransport leaves UCX no other way between two processes.
func (m Measure) overTransport(port probe.Port, command string) []string {
	settings := []string{"env", "UCX_TLS=rc,self", fmt.Sprintf("UCX_NET_DEVICES=%s:%d", port.Device, port.Number)}
	if m.transport == "tcp" {
		settings = []string{"env", "UCX_TLS=tcp,self", "UCX_NET_DEVICES=all"}
	}
	return slices.Concat(settings, strings.Fields(command))
}

// timeJob times a short job from its launch until its end.
func (s *Sampler) timeJob(ctx context.Context, m Measure, runtime string, sample *result.Sample) error {
	at := s.slot(m, runtime, false)
	if err := s.begin(ctx, at); err != nil {
		return err
	}
	sample.Iterations = 1
	if m.job == "mpi" {
		argv := m.overTransport(s.Client.Port, "mpirun --allow-run-as-root -n 2 --oversubscribe --bind-to none --mca pml ucx "+
			"--mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self "+container.ProbePath+" rank")
		reply, err := s.call(ctx, at, probe.Request{Op: probe.OpRun, Argv: argv}, sample)
		sample.Value = reply.Elapsed.Seconds()
		return err
	}
	server := s.slot(m, runtime, true)
	if err := s.begin(ctx, server); err != nil {
		return err
	}
	command, start := "ucx_perftest -P 0 -t tag_bw -s 4096 -n 10 -w 1 -f -p "+strconv.Itoa(s.TCPPort), time.Now()
	if _, err := s.call(ctx, server, probe.Request{Op: probe.OpStart, Argv: m.overTransport(s.Server.Port, command), TCPPort: s.TCPPort}, sample); err != nil {
		return fmt.Errorf("server: %w", err)
	}
	listening := time.Since(start)
	reply, err := s.call(ctx, at, probe.Request{Op: probe.OpRun, Argv: m.overTransport(s.Client.Port, command+" "+cmp.Or(s.ServerAddress, "127.0.0.1"))}, sample)
	if err != nil {
		return fmt.Errorf("client: %w", err)
	}
	sample.Value = (listening + reply.Elapsed).Seconds()
	_, err = s.call(ctx, server, probe.Request{Op: probe.OpWait}, sample)
	return err
}
