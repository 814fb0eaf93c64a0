package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/probe"
)

// threadUse is a line of /proc/PID/schedstat.
type threadUse struct{ running, waiting, switches int64 }

// watchPoller starts a program that spins, as one that polls a card's queue does, and
// reads from the host's scheduler what else the container does meanwhile.
func (c *localContainer) watchPoller(ctx context.Context, d time.Duration) (Reply, error) {
	const lead = 2 * time.Second
	script := fmt.Sprintf(`timeout %.1f sh -c 'while :; do :; done'; true`, (d + lead + time.Second/2).Seconds())
	if err := c.process.exchange(ctx, probe.Request{Op: probe.OpStart, Argv: []string{"sh", "-c", script}}, new(probe.Response)); err != nil {
		return Reply{}, err
	}
	time.Sleep(lead)
	before, start := c.threads(), time.Now()
	time.Sleep(d)
	after, elapsed := c.threads(), time.Since(start)
	reply, err := c.Call(ctx, probe.Request{Op: probe.OpWait})
	var poller threadUse
	for id, use := range after {
		use.running, use.switches = use.running-before[id].running, use.switches-before[id].switches
		if reply.Beside += time.Duration(use.running); use.running > poller.running {
			poller = use
		}
	}
	if time.Duration(poller.running) < elapsed/4 {
		err = cmp.Or(err, errors.New("found no thread that polls in the container's cgroup"))
	}
	reply.Elapsed, reply.Beside, reply.Switches = elapsed, reply.Beside-time.Duration(poller.running), poller.switches
	return reply, err
}

func (c *localContainer) threads() map[string]threadUse {
	uses := make(map[string]threadUse)
	ids := cmp.Or(read("/sys/fs/cgroup", c.bundle.ID(), "cgroup.threads"), read("/sys/fs/cgroup/cpu", c.bundle.ID(), "tasks"))
	for id := range strings.FieldsSeq(ids) {
		var use threadUse
		if _, err := fmt.Sscan(read("/proc", id, "schedstat"), &use.running, &use.waiting, &use.switches); err == nil {
			uses[id] = use
		}
	}
	return uses
}
