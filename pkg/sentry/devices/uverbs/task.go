package uverbs

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/eventfd"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/limits"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// task implements rdmaproxy.Task, on the task's own goroutine.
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

func (t task) BorrowFD(fd int32, kind abi.FDKind) (int32, func(), error) {
	file := t.t.GetFile(fd)
	if file == nil {
		return 0, nil, unix.EBADF
	}
	k := t.t.Kernel()
	release := func() { file.DecRef(k.SupervisorContext()) }
	if kind == abi.FDInode {
		defer release()
		return inodeKeys.borrow(t.t, file)
	}
	hostFD, err := hostFDOf(file, kind)
	if err != nil {
		release()
		return 0, nil, err
	}
	return int32(hostFD), release, nil
}

func hostFDOf(file *vfs.FileDescription, kind abi.FDKind) (int, error) {
	switch impl := file.Impl().(type) {
	case *eventFD:
		if kind == abi.FDEvents {
			return int(impl.hostFD), nil
		}
	case *eventfd.EventFileDescription:
		if kind == abi.FDEventFD {
			return signalled.hostFD(file, impl)
		}
	case vfs.DMABufProvider:
		if kind == abi.FDDMABuf {
			return impl.DMABufHostFD(), nil
		}
	}
	return 0, unix.EINVAL
}

func (t task) InstallEvents(hostFD int32, closed func()) (int32, func(), error) {
	file, err := newEventFD(t.t, hostFD, closed)
	if err != nil {
		return 0, nil, err
	}
	defer file.DecRef(t.t)
	fd, err := t.t.NewFDFrom(0, file, kernel.FDFlags{CloseOnExec: true})
	if err != nil {
		return 0, nil, err
	}
	// Another thread may have closed the fd by then, and reused its number.
	remove := func() {
		t.t.FDTable().RemoveIf(t.t, func(other *vfs.FileDescription, _ kernel.FDFlags) bool { return other == file })
	}
	return fd, remove, nil
}
