package uverbs

import (
	"errors"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/internal/hostfile"
)

// maxEventSize has room for the longest record, a DEVX command's output.
const maxEventSize = 128 << 10

// eventFD is a completion channel, or a file of asynchronous events. It never
// reads ahead: the host counts the events that were read, and the library waits
// until it has seen as many.
type eventFD struct {
	vfsfd vfs.FileDescription
	vfs.FileDescriptionDefaultImpl
	vfs.DentryMetadataFileDescriptionImpl
	vfs.NoLockFD

	hostFD  int32
	closed  func()
	watcher hostfile.Watcher
}

func newEventFD(t *kernel.Task, hostFD int32, closed func()) (*vfs.FileDescription, error) {
	fd := &eventFD{hostFD: hostFD, closed: closed}
	err := unix.SetNonblock(int(hostFD), true)
	if err == nil {
		err = fd.watcher.Start(hostFD)
	}
	if err != nil {
		fd.closeHost()
		return nil, err
	}
	vd := t.Kernel().VFS().NewAnonVirtualDentry("[infinibandevent]")
	defer vd.DecRef(t)
	if err := fd.vfsfd.Init(fd, linux.O_RDONLY, t.Credentials(), vd.Mount(), vd.Dentry(), hostfile.Options()); err != nil {
		fd.Release(t)
		return nil, err
	}
	return &fd.vfsfd, nil
}

// Release implements vfs.FileDescriptionImpl.Release.
func (fd *eventFD) Release(context.Context) {
	fd.watcher.Stop()
	fd.closeHost()
}

func (fd *eventFD) closeHost() {
	_ = unix.Close(int(fd.hostFD))
	fd.closed()
}

// Read implements vfs.FileDescriptionImpl.Read.
func (fd *eventFD) Read(ctx context.Context, dst usermem.IOSequence, _ vfs.ReadOptions) (int64, error) {
	record := make([]byte, min(dst.NumBytes(), maxEventSize))
	n, err := unix.Read(int(fd.hostFD), record)
	if errors.Is(err, unix.EAGAIN) {
		return 0, linuxerr.ErrWouldBlock
	}
	if err != nil {
		return 0, err
	}
	if _, err := dst.CopyOut(ctx, record[:n]); err != nil {
		return 0, err
	}
	return int64(n), nil
}

// Readiness implements waiter.Waitable.Readiness.
func (fd *eventFD) Readiness(mask waiter.EventMask) waiter.EventMask { return fd.watcher.Poll(mask) }

// EventRegister implements waiter.Waitable.EventRegister.
func (fd *eventFD) EventRegister(e *waiter.Entry) error { return fd.watcher.Register(e) }

// EventUnregister implements waiter.Waitable.EventUnregister.
func (fd *eventFD) EventUnregister(e *waiter.Entry) { fd.watcher.Unregister(e) }

// Epollable implements vfs.FileDescriptionImpl.Epollable.
func (*eventFD) Epollable() bool { return true }
