// Package memory presents a gVisor task's memory to the engine, which copies and pins it.
package memory

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/limits"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

// Task is a task's memory and rights. It is a pin.Source.
type Task struct{ t *kernel.Task }

// Of returns a task's, for use on its own goroutine.
func Of(t *kernel.Task) Task { return Task{t} }

func (t Task) CopyIn(addr uint64, dst []byte) error {
	_, err := t.t.CopyInBytes(hostarch.Addr(addr), dst)
	return asFault(err)
}

func (t Task) CopyOut(addr uint64, src []byte) error {
	_, err := t.t.CopyOutBytes(hostarch.Addr(addr), src)
	return asFault(err)
}

// asFault gives Linux's one answer to every failure to reach user memory.
func asFault(err error) error {
	if err != nil {
		return unix.EFAULT
	}
	return nil
}

func (t Task) Capable(capability int) bool {
	return t.t.HasRootCapability(linux.Capability(capability))
}

func (t Task) AddressSpace() any { return t.t.MemoryManager() }

func (t Task) Process() (int32, string) {
	return int32(t.t.Kernel().RootPIDNamespace().IDOfThreadGroup(t.t.ThreadGroup())), t.t.Name()
}

func (t Task) Memlock() uint64 {
	if t.Capable(unix.CAP_IPC_LOCK) {
		return pin.Unlimited
	}
	return t.t.Limits().Get(limits.MemoryLocked).Cur
}

// Wait implements pin.Waiter.Wait. The request starts again if the task lives on.
func (t Task) Wait(wake <-chan struct{}) error {
	if t.t.BlockKillable(wake) != nil {
		return linuxerr.ERESTARTNOINTR
	}
	return nil
}

func (t Task) Sleep() { t.t.UninterruptibleSleepStart() }
func (t Task) Wake()  { t.t.UninterruptibleSleepFinish() }
