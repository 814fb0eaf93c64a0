package uverbs

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/internal/hostfile"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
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

	origin  origin
	async   bool
	hostFD  int32
	closed  func()
	watcher hostfile.Watcher

	mu sync.Mutex
	// users counts those who need hostFD: borrowers, and the file until it is revoked.
	users   int  // guarded by mu
	revoked bool // guarded by mu
	// sawFatal says that the program has read DEVICE_FATAL. Guarded by mu.
	sawFatal bool
}

var eventType = abi.AsyncEvent.Field("event_type")

func (fd *eventFD) open(t *kernel.Task, from origin) (*vfs.FileDescription, error) {
	fd.origin, fd.users = from, 1
	err := unix.SetNonblock(int(fd.hostFD), true)
	if err == nil {
		err = fd.watcher.Start(fd.hostFD)
	}
	if err == nil {
		vd := t.Kernel().VFS().NewAnonVirtualDentry("[infinibandevent]")
		defer vd.DecRef(t)
		err = fd.vfsfd.Init(fd, linux.O_RDONLY, t.Credentials(), vd.Mount(), vd.Dentry(), hostfile.Options())
	}
	if err != nil {
		fd.revoke()
		return nil, err
	}
	from.files.events.Add(fd)
	return &fd.vfsfd, nil
}

// Release implements vfs.FileDescriptionImpl.Release.
func (fd *eventFD) Release(context.Context) { fd.revoke() }

func (fd *eventFD) revoke() {
	fd.mu.Lock()
	before := fd.revoked
	fd.revoked = true
	fd.mu.Unlock()
	if before {
		return
	}
	fd.watcher.Stop()
	fd.giveBack()
	fd.origin.files.events.Remove(fd)
	fd.watcher.Queue.Notify(waiter.ReadableEvents | waiter.EventErr)
}

// borrow keeps hostFD open until giveBack, unless the file is revoked.
func (fd *eventFD) borrow() bool {
	fd.mu.Lock()
	defer fd.mu.Unlock()
	if !fd.revoked {
		fd.users++
	}
	return !fd.revoked
}

func (fd *eventFD) giveBack() {
	fd.mu.Lock()
	defer fd.mu.Unlock()
	if fd.users--; fd.users == 0 {
		_ = unix.Close(int(fd.hostFD))
		fd.closed()
	}
}

// Read implements vfs.FileDescriptionImpl.Read.
func (fd *eventFD) Read(ctx context.Context, dst usermem.IOSequence, _ vfs.ReadOptions) (int64, error) {
	record := make([]byte, min(dst.NumBytes(), maxEventSize))
	n, err := fd.take(record)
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

// take reads one record. As on Linux once a device is gone, a file of asynchronous
// events says so once and then stays quiet, and any other fails.
func (fd *eventFD) take(record []byte) (int, error) {
	fd.mu.Lock()
	defer fd.mu.Unlock()
	switch {
	case !fd.revoked:
		n, err := unix.Read(int(fd.hostFD), record)
		fd.sawFatal = fd.sawFatal || fd.async && err == nil && eventType.Get(record) == abi.EventDeviceFatal
		return n, err
	case !fd.async:
		return 0, unix.EIO
	case fd.sawFatal:
		return 0, unix.EAGAIN
	case len(record) < abi.AsyncEvent.Size:
		return 0, unix.EINVAL
	}
	fd.sawFatal = true
	eventType.Put(record, abi.EventDeviceFatal)
	return abi.AsyncEvent.Size, nil
}

// Readiness implements waiter.Waitable.Readiness.
func (fd *eventFD) Readiness(mask waiter.EventMask) waiter.EventMask {
	fd.mu.Lock()
	revoked, sawFatal := fd.revoked, fd.sawFatal
	fd.mu.Unlock()
	switch {
	case !revoked:
		return fd.watcher.Poll(mask)
	case !fd.async:
		return waiter.EventErr
	case !sawFatal:
		return mask & waiter.ReadableEvents
	}
	return 0
}

// EventRegister implements waiter.Waitable.EventRegister.
func (fd *eventFD) EventRegister(e *waiter.Entry) error { return fd.watcher.Register(e) }

// EventUnregister implements waiter.Waitable.EventUnregister.
func (fd *eventFD) EventUnregister(e *waiter.Entry) { fd.watcher.Unregister(e) }

// Epollable implements vfs.FileDescriptionImpl.Epollable.
func (*eventFD) Epollable() bool { return true }
