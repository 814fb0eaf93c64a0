package boot

import (
	"strconv"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostos"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/memory"
)

// podMemoryAnnotation is where containerd notes a pod's memory limit.
const podMemoryAnnotation = "io.kubernetes.cri.sandbox-memory"

// gauge implements pin.Gauge.
type gauge struct{ *proxy }

func (g gauge) Refresh() { g.followMemoryLimit() }

func (g gauge) Room(need, pinnedCache uint64) pin.Room {
	neighbours := g.node.Load().Neighbours()
	for i := range neighbours {
		neighbours[i].Reserved = 0
	}
	return g.cgroups.Load().Room(need, pinnedCache, neighbours)
}

func (g gauge) Releasing() bool {
	g.mu.Lock()
	k := g.kernel
	g.mu.Unlock()
	return k != nil && memory.Releasing(k)
}

// node implements pin.Node.
type node struct{ *proxy }

func (n node) Grow(total uint64) error     { return n.node.Load().Grow(total) }
func (n node) Publish(total, cache uint64) { n.node.Load().Publish(total, cache) }
func (n node) Reserve(bytes uint64)        { n.node.Load().Reserve(bytes) }

func (n node) Room(need, pinnedCache uint64) pin.Room {
	return n.cgroups.Load().Room(need, pinnedCache, n.node.Load().Neighbours())
}

// AdmitForkCopy implements memmap.Extension.AdmitForkCopy.
func (p *proxy) AdmitForkCopy(ctx context.Context, length uint64) (done func(), err error) {
	if t := kernel.TaskFromContext(ctx); t != nil {
		if c := p.container(t.ContainerID()); c != nil {
			done, err = p.account.Ledger().AdmitCopy(length)
			return done, c.account.Report("fork's copy of pinned pages", err)
		}
	}
	return func() {}, nil
}

// CatchUp implements memmap.Extension.CatchUp.
func (p *proxy) CatchUp(ctx context.Context) { p.pager.CatchUp(memory.Of(kernel.TaskFromContext(ctx))) }

// unenforced returns a container's memory limit, or 0 if the sandbox's cgroup
// enforces it. The budget then follows that cgroup, whoever changes it.
func (p *proxy) unenforced(id string, limit uint64) uint64 {
	if enforced := p.cgroups.Load().Refresh(); id == p.rootID && enforced != 0 && enforced <= limit {
		return 0
	}
	return limit
}

func hostPinsForWriting() bool {
	version, err := hostos.KernelVersion()
	return err == nil && version.LessThan(6, 2)
}

// declaredMemory returns the memory limit that a pod's annotations state. Nothing
// enforces it and a pod's author may have written it, so it counts only if it
// lowers the budget.
func declaredMemory(root *specs.Spec, hostMemory uint64) uint64 {
	bytes, err := strconv.ParseUint(root.Annotations[podMemoryAnnotation], 10, 64)
	if err != nil || bytes > hostMemory {
		return 0
	}
	return bytes
}

// followMemoryLimit sets the sandbox's budget by its present memory limit, and
// returns that limit. The kubelet resizes a pod without telling the runtime, so
// this runs at each chance and not only for `runsc update`.
func (p *proxy) followMemoryLimit() uint64 {
	p.limitMu.Lock()
	defer p.limitMu.Unlock()
	limit := p.cgroups.Load().Refresh()
	if limit == 0 {
		limit = p.declaredMemory
	}
	p.account.Ledger().SetMemoryLimit(limit)
	return limit
}
