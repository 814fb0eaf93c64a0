package uverbs

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/limits"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

// task is a task's memory and rights, on the task's own goroutine.
type task struct{ t *kernel.Task }

// Source returns a task's memory, to pin from on that task's goroutine.
func Source(t *kernel.Task) pin.Source { return task{t} }

func (t task) CopyIn(addr uint64, dst []byte) error {
	_, err := t.t.CopyInBytes(hostarch.Addr(addr), dst)
	return asFault(err)
}

func (t task) CopyOut(addr uint64, src []byte) error {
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

func (t task) Capable(capability int) bool {
	return t.t.HasRootCapability(linux.Capability(capability))
}

func (t task) AddressSpace() any { return t.t.MemoryManager() }

func (t task) Process() (int32, string) {
	return int32(t.t.Kernel().RootPIDNamespace().IDOfThreadGroup(t.t.ThreadGroup())), t.t.Name()
}

func (t task) Memlock() uint64 {
	if t.Capable(unix.CAP_IPC_LOCK) {
		return pin.Unlimited
	}
	return t.t.Limits().Get(limits.MemoryLocked).Cur
}

// Wait implements pin.Waiter.Wait. The request starts again if the task lives on.
func (t task) Wait(wake <-chan struct{}) error {
	if t.t.BlockKillable(wake) != nil {
		return linuxerr.ERESTARTNOINTR
	}
	return nil
}

func (t task) Sleep() { t.t.UninterruptibleSleepStart() }
func (t task) Wake()  { t.t.UninterruptibleSleepFinish() }
