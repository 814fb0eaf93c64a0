package uverbs

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/eventfd"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/memory"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// caller implements verbs.Task, for a request on one file.
type caller struct {
	memory.Task
	t *kernel.Task
	*origin
}

var _ verbs.Task = (*caller)(nil)

func (t *caller) BorrowFD(fd int32, kind abi.FDKind) (int32, func(), error) {
	file := t.t.GetFile(fd)
	if file == nil {
		return 0, nil, unix.EBADF
	}
	k := t.t.Kernel()
	release := func() { file.DecRef(k.SupervisorContext()) }
	if kind == abi.FDInode {
		defer release()
		return t.files.inodeKeys.borrow(t.t, file)
	}
	if events, ok := file.Impl().(*eventFD); ok && kind == abi.FDEvents && events.borrow() {
		return events.hostFD, func() { events.giveBack(); release() }, nil
	}
	hostFD, err := t.hostFDOf(file, kind)
	if err != nil {
		release()
		return 0, nil, err
	}
	return int32(hostFD), release, nil
}

func (t *caller) hostFDOf(file *vfs.FileDescription, kind abi.FDKind) (int, error) {
	switch impl := file.Impl().(type) {
	case *eventfd.EventFileDescription:
		if kind == abi.FDEventFD {
			return t.files.eventfds.hostFD(file, impl)
		}
	case vfs.DMABufProvider:
		if kind == abi.FDDMABuf {
			return impl.DMABufHostFD(), nil
		}
	}
	return 0, unix.EINVAL
}

func (t *caller) InstallEvents(hostFD int32, async bool, closed func()) (int32, func(), error) {
	events := &eventFD{hostFD: hostFD, closed: closed, async: async}
	file, err := events.open(t.t, *t.origin)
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
