// Package cm presents the rdma_cm proxy to the sandbox as a device file.
package cm

import (
	"errors"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/cm"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/internal/hostfile"
	"github.com/rdmaproxy/rdmaproxy/pkg/ucma/abi"
)

// Params is what Open needs besides the arguments of vfs.Device.Open.
type Params struct {
	// HostFD is the host's rdma_cm, opened O_RDWR|O_NONBLOCK as cm.HostFD
	// requires. Open takes it over, even if it fails. The file only writes to
	// it, polls it and closes it, which the stock seccomp filter allows.
	HostFD int
	Grant  cm.Grant
	// OnClose is called once HostFD is closed.
	OnClose func()
}

// file is an open rdma_cm. It can be saved while it is detached.
type file struct {
	vfsfd vfs.FileDescription
	vfs.FileDescriptionDefaultImpl
	vfs.DentryMetadataFileDescriptionImpl
	vfs.NoLockFD

	files   *Files
	channel *cm.Channel
	opener  *auth.Credentials
	watcher hostfile.Watcher

	// attached says that the channel has a host file. It changes under mu.
	attached atomic.Bool
	mu       sync.Mutex
	// container and onClose are those of the host file. Guarded by mu.
	container *account.Container
	onClose   func()

	// tombstones carries those of channel through a checkpoint.
	tombstones map[uint32][2]uint64
}

// Open returns a new event channel.
func (fs *Files) Open(ctx context.Context, mnt *vfs.Mount, d *vfs.Dentry, opts vfs.OpenOptions, p Params) (*vfs.FileDescription, error) {
	f := &file{files: fs, opener: auth.CredentialsFromContext(ctx)}
	if err := f.attachLocked(p); err != nil {
		return nil, guestError(err)
	}
	if err := f.vfsfd.Init(f, opts.Flags, f.opener, mnt, d, hostfile.Options()); err != nil {
		f.Release(ctx)
		return nil, err
	}
	return &f.vfsfd, nil
}

// attachLocked gives the file a host file, and a channel if it has none.
func (f *file) attachLocked(p Params) error {
	f.container, f.onClose = p.Grant.Account(), p.OnClose
	host := cm.HostFD(p.HostFD)
	err := f.watcher.Start(int32(p.HostFD))
	switch {
	case err != nil:
	case f.channel == nil:
		f.channel, err = f.files.Proxy.Open(host, p.Grant, f.watcher.NotifyReadable)
	default:
		f.channel.Attach(host, p.Grant)
	}
	if err != nil {
		f.watcher.Stop()
		host.Close()
		f.onClose()
		return err
	}
	f.attached.Store(true)
	f.files.attached.Add(f)
	return nil
}

// detach closes the host's file by one of the channel's methods.
func (f *file) detach(closeHost func(*cm.Channel)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.attached.Load() {
		f.watcher.Stop()
		closeHost(f.channel)
		f.onClose()
		f.attached.Store(false)
		f.files.attached.Remove(f)
	}
}

// reattach lets a channel that a checkpoint has detached serve new ids, as one on
// Linux does after the removal of a device.
func (f *file) reattach(t *kernel.Task) error {
	return f.files.Reopen(t, func(p Params) error {
		f.mu.Lock()
		defer f.mu.Unlock()
		if !f.attached.Load() {
			return f.attachLocked(p)
		}
		cm.HostFD(p.HostFD).Close()
		p.OnClose()
		return nil
	})
}

// Release implements vfs.FileDescriptionImpl.Release.
func (f *file) Release(ctx context.Context) {
	// The host waits for each id's work in progress.
	ctx.UninterruptibleSleepStart()
	defer ctx.UninterruptibleSleepFinish()
	closeChannel := sync.OnceFunc(f.channel.Close)
	f.detach(func(*cm.Channel) { closeChannel() })
	closeChannel()
}

// Write implements vfs.FileDescriptionImpl.Write.
func (f *file) Write(ctx context.Context, src usermem.IOSequence, _ vfs.WriteOptions) (int64, error) {
	t := kernel.TaskFromContext(ctx)
	if t == nil || !hostfile.MayWrite(t.Credentials(), f.opener) {
		return 0, linuxerr.EACCES
	}
	size := src.NumBytes()
	data := make([]byte, min(size, cm.MaxRequest))
	if _, err := src.CopyIn(ctx, data); err != nil {
		return 0, err
	}
	if !f.attached.Load() && len(data) >= abi.HeaderSize && abi.Op(abi.ByteOrder.Uint32(data[abi.HeaderOp:])) == abi.OpCreateID {
		if err := f.reattach(t); err != nil {
			return 0, guestError(err)
		}
	}
	err := f.channel.Write(task{t}, data, size)
	if errors.Is(err, unix.EAGAIN) && f.vfsfd.StatusFlags()&linux.O_NONBLOCK == 0 {
		err = f.awaitEvent(t, data, size)
	}
	if err != nil {
		return 0, guestError(err)
	}
	return size, nil
}

// awaitEvent repeats a GET_EVENT until it has an answer. write(2) cannot do the
// waiting: it would wait for the file to be writable, not readable.
func (f *file) awaitEvent(t *kernel.Task, data []byte, size int64) error {
	entry, ready := waiter.NewChannelEntry(waiter.ReadableEvents)
	if err := f.EventRegister(&entry); err != nil {
		return err
	}
	defer f.EventUnregister(&entry)
	for {
		if err := f.channel.Write(task{t}, data, size); !errors.Is(err, unix.EAGAIN) {
			return err
		}
		// Block overlooks signals for as long as wake-ups keep coming.
		if t.Interrupted() {
			return linuxerr.ErrInterrupted
		}
		if err := t.Block(ready); err != nil {
			return err
		}
	}
}

// Readiness implements waiter.Waitable.Readiness. As in Linux, the file is
// never writable.
func (f *file) Readiness(mask waiter.EventMask) waiter.EventMask {
	if f.channel.HoldsEvent() {
		return mask & waiter.ReadableEvents
	}
	return f.watcher.Poll(mask & waiter.ReadableEvents)
}

// EventRegister implements waiter.Waitable.EventRegister.
func (f *file) EventRegister(e *waiter.Entry) error { return f.watcher.Register(e) }

// EventUnregister implements waiter.Waitable.EventUnregister.
func (f *file) EventUnregister(e *waiter.Entry) { f.watcher.Unregister(e) }

// Epollable implements vfs.FileDescriptionImpl.Epollable.
func (f *file) Epollable() bool { return true }

func guestError(err error) error {
	errno, ok := errors.AsType[unix.Errno](err)
	if !ok {
		return err
	}
	// Drivers leak the kernel's internal errors, on which linuxerr panics.
	if unix.ErrnoName(errno) == "" {
		return linuxerr.EIO
	}
	return linuxerr.ErrorFromUnix(errno)
}
