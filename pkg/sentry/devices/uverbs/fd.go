// Package uverbs puts the proxy behind gVisor's file descriptions: the device
// file, its event fds and its mappings.
package uverbs

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"

	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/internal/hostfile"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/memory"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// deviceFD is an open /dev/infiniband/uverbs*. It can be saved once it is revoked.
type deviceFD struct {
	vfsfd vfs.FileDescription
	vfs.FileDescriptionDefaultImpl
	vfs.DentryMetadataFileDescriptionImpl
	vfs.NoLockFD

	origin
	host   Host
	opener *auth.Credentials
	// pid is the opener's, in its own namespace.
	pid int32

	// mapMu is held for reading while a mapping is made, and guards revoked.
	mapMu    sync.RWMutex
	revoked  bool
	mappings hostfile.Set[*mapping]

	// revocation is set once a revoke has begun, and closed at its end.
	revocation atomic.Pointer[chan struct{}]

	// These carry file's and files' through a checkpoint.
	tombstones map[uint64]uint64
	generation uint32
}

// Release implements vfs.FileDescriptionImpl.Release. Each mapping holds a
// reference on the file, so none is left by now.
func (fd *deviceFD) Release(ctx context.Context) {
	ctx.UninterruptibleSleepStart()
	defer ctx.UninterruptibleSleepFinish()
	fd.file.Close()
	fd.files.devices.Remove(fd)
}

// callers keeps a doorbell from allocating.
var callers = sync.Pool{New: func() any { return new(caller) }}

func (fd *deviceFD) callerFor(t *kernel.Task) *caller {
	c := callers.Get().(*caller)
	*c = caller{memory.Of(t), t, &fd.origin}
	return c
}

// Ioctl implements vfs.FileDescriptionImpl.Ioctl.
func (fd *deviceFD) Ioctl(ctx context.Context, _ usermem.IO, _ uintptr, args arch.SyscallArguments) (uintptr, error) {
	t := kernel.TaskFromContext(ctx)
	if t == nil || args[1].Uint() != abi.VerbsIoctl {
		return 0, linuxerr.ENOTTY
	}
	c := fd.callerFor(t)
	defer callers.Put(c)
	return 0, fd.file.Ioctl(c, args[2].Uint64())
}

// Write implements vfs.FileDescriptionImpl.Write. As on Linux, each buffer of a
// writev is a command of its own.
func (fd *deviceFD) Write(ctx context.Context, src usermem.IOSequence, _ vfs.WriteOptions) (int64, error) {
	// A command holds addresses, which mean something only in the writer's own memory.
	t := kernel.TaskFromContext(ctx)
	if t == nil || src.IO != usermem.IO(t.MemoryManager()) || src.NumBytes() == 0 {
		return 0, linuxerr.EINVAL
	}
	if !hostfile.MayWrite(t.Credentials(), fd.opener) {
		return 0, linuxerr.EACCES
	}
	c := fd.callerFor(t)
	defer callers.Put(c)
	var done int64
	for buffers := src.Addrs; !buffers.IsEmpty(); buffers = buffers.Tail() {
		buffer := buffers.Head()
		if buffer.Length() == 0 {
			continue
		}
		err := fd.file.Write(c, uint64(buffer.Start), uint64(buffer.Length()))
		switch {
		case err == nil:
			done += int64(buffer.Length())
		case done > 0:
			return done, nil
		default:
			return 0, writeError(err)
		}
	}
	return done, nil
}

// writeError keeps the rdma cgroup's EAGAIN from being taken for "would block".
func writeError(err error) error {
	if errors.Is(err, unix.EAGAIN) {
		return &os.SyscallError{Syscall: "write", Err: err}
	}
	return err
}
