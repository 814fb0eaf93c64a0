//go:build rdmahooks

package numa

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/mm"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// Extend returns an extension that is base, but knows the nodes of the containers' views. It must
// be called before the Sentry has its seccomp filter.
func Extend(base kernel.Extension, views *topology.Views) kernel.Extension {
	return &extension{Extension: base, views: views, hasSeveral: pin.HostHasSeveralNodes()}
}

type extension struct {
	kernel.Extension
	views      *topology.Views
	hasSeveral bool

	// bound says that some process has been confined, whose host threads another may get next.
	bound atomic.Bool
	// placing keeps an older set of CPUs from overtaking a newer one.
	placing sync.Mutex
}

func (e *extension) layoutOf(t *kernel.Task) *topology.Layout {
	if view := e.views.Get(t.ContainerID()); view != nil {
		return view.Layout(int(t.Kernel().ApplicationCores()))
	}
	return nil
}

func (e *extension) HostSyscalls() seccomp.SyscallRules {
	rules := e.Extension.HostSyscalls()
	if !e.hasSeveral {
		return rules
	}
	rules.Add(unix.SYS_SCHED_SETAFFINITY, seccomp.MatchAll{})
	rules.Add(unix.SYS_GET_MEMPOLICY, seccomp.MatchAll{})
	const flagsArgument = 5
	for _, flags := range pin.PlacementFlags {
		rules.Add(unix.SYS_MBIND, seccomp.PerArg{flagsArgument: seccomp.EqualTo(flags)})
	}
	return rules
}

func (e *extension) MemoryNodes(t *kernel.Task) uint64 {
	if layout := e.layoutOf(t); layout != nil {
		return layout.Allowed
	}
	return e.Extension.MemoryNodes(t)
}

func (e *extension) NodeOf(t *kernel.Task, cpu int32) int32 {
	if layout := e.layoutOf(t); layout != nil {
		return int32(layout.Cores[int(cpu)%len(layout.Cores)].Node)
	}
	return 0
}

// PlaceThreads confines a process to the nodes that its threads are bound to. Systrap runs a thread
// on any of the host threads of its address space, and KVM on any of the Sentry's.
func (e *extension) PlaceThreads(t, changed *kernel.Task) {
	if !e.hasSeveral {
		return
	}
	layout := e.layoutOf(changed)
	if !e.bound.Load() && (layout == nil || changed.CPUMask().NumCPUs() == t.Kernel().ApplicationCores()) {
		return
	}
	e.bound.Store(true)
	var space *mm.MemoryManager
	changed.WithMuLocked(func(changed *kernel.Task) {
		if space = changed.MemoryManager(); space != nil && !space.IncUsers() {
			space = nil
		}
	})
	if space == nil {
		return
	}
	defer space.DecUsers(t)
	if host, ok := space.AddressSpace().(interface{ SetHostCPUs(*unix.CPUSet) }); ok {
		e.placing.Lock()
		defer e.placing.Unlock()
		host.SetHostCPUs(hostCPUs(layout, changed.ThreadGroup()))
	}
}

// hostCPUs returns whole nodes, which leaves the host's scheduler room. Without a layout it returns all.
func hostCPUs(layout *topology.Layout, process *kernel.ThreadGroup) *unix.CPUSet {
	var cpus unix.CPUSet
	if layout == nil {
		cpus.Fill()
		return &cpus
	}
	nodes := make(map[int]bool)
	process.ForEachTask(func(t *kernel.Task) bool {
		t.CPUMask().ForEachCPU(func(cpu uint) { nodes[layout.Cores[cpu].Node] = true })
		return true
	})
	for _, cpu := range layout.CPUs {
		if nodes[cpu.Node] {
			cpus.Set(cpu.ID)
		}
	}
	return &cpus
}
