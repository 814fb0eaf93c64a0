// Package uverbs puts the proxy behind gVisor's file descriptions: the device
// file, its event fds and its mappings.
package uverbs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/internal/hostfile"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// deviceFD is an open /dev/infiniband/uverbs*. It cannot be saved, so a
// checkpoint must first pass rdmaproxy.Sandbox.Freeze.
type deviceFD struct {
	vfsfd vfs.FileDescription
	vfs.FileDescriptionDefaultImpl
	vfs.DentryMetadataFileDescriptionImpl
	vfs.NoLockFD

	file   *rdmaproxy.File
	host   Host
	opener *auth.Credentials
}

// NewFD returns the file description for a host file that was just opened for
// it. It owns host, also when it fails.
func NewFD(ctx context.Context, c *rdmaproxy.Container, device rdmaproxy.Device, host Host,
	mnt *vfs.Mount, dentry *vfs.Dentry, opts vfs.OpenOptions,
) (*vfs.FileDescription, error) {
	file, err := c.Open(device, host)
	if errors.Is(err, rdmaproxy.ErrFrozen) {
		// The task stops for the checkpoint on its way out, and then tries again.
		return nil, linuxerr.ERESTARTNOINTR
	}
	if err != nil {
		return nil, err
	}
	fd := &deviceFD{file: file, host: host, opener: auth.CredentialsFromContext(ctx)}
	if err := fd.vfsfd.Init(fd, opts.Flags, fd.opener, mnt, dentry, hostfile.Options()); err != nil {
		file.Close()
		return nil, err
	}
	return &fd.vfsfd, nil
}

// Release implements vfs.FileDescriptionImpl.Release. Each mapping holds a
// reference on the file, so none is left by now.
func (fd *deviceFD) Release(ctx context.Context) {
	ctx.UninterruptibleSleepStart()
	defer ctx.UninterruptibleSleepFinish()
	fd.file.Close()
}

// Ioctl implements vfs.FileDescriptionImpl.Ioctl.
func (fd *deviceFD) Ioctl(ctx context.Context, _ usermem.IO, _ uintptr, args arch.SyscallArguments) (uintptr, error) {
	t := kernel.TaskFromContext(ctx)
	if t == nil || args[1].Uint() != abi.VerbsIoctl {
		return 0, linuxerr.ENOTTY
	}
	return 0, fd.file.Ioctl(task{t}, args[2].Uint64())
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
	var done int64
	for buffers := src.Addrs; !buffers.IsEmpty(); buffers = buffers.Tail() {
		buffer := buffers.Head()
		if buffer.Length() == 0 {
			continue
		}
		err := fd.file.Write(task{t}, uint64(buffer.Start), uint64(buffer.Length()))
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
