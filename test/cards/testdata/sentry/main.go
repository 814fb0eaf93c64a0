// Command sentry is the Sentry with a stand-in for a GPU's exporter of dma-bufs,
// for tests only. A dma-buf that runsc is told to pass on is kept aside, since
// gVisor cannot import one, and a system call then gives it to the application.
package main

import (
	"log"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/syscalls"
	table "gvisor.dev/gvisor/pkg/sentry/syscalls/linux"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/rdmaproxy/rdmaproxy/runsc/boot"
)

// keptFD outlives the Sentry's executing itself again.
const keptFD = 900

type dmaBuf struct {
	vfsfd vfs.FileDescription
	vfs.FileDescriptionDefaultImpl
	vfs.DentryMetadataFileDescriptionImpl
	vfs.NoLockFD
}

func (*dmaBuf) DMABufHostFD() int       { return keptFD }
func (*dmaBuf) Release(context.Context) {}

func export(t *kernel.Task, _ uintptr, _ arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
	file, dentry := new(dmaBuf), t.Kernel().VFS().NewAnonVirtualDentry("[dmabuf]")
	defer dentry.DecRef(t)
	options := &vfs.FileDescriptionOptions{UseDentryMetadata: true}
	if err := file.vfsfd.Init(file, linux.O_RDWR, t.Credentials(), dentry.Mount(), dentry.Dentry(), options); err != nil {
		return 0, nil, err
	}
	defer file.vfsfd.DecRef(t)
	fd, err := t.NewFDFrom(0, &file.vfsfd, kernel.FDFlags{})
	return uintptr(fd), nil, err
}

func main() {
	for fd := range keptFD {
		var fs unix.Statfs_t
		if unix.Fstatfs(fd, &fs) != nil || fs.Type != unix.DMA_BUF_MAGIC {
			continue
		}
		substitute, err := unix.MemfdCreate("substitute", unix.MFD_CLOEXEC)
		if err != nil || unix.Dup2(fd, keptFD) != nil || unix.Dup2(substitute, fd) != nil {
			log.Fatal("cannot keep the dma-buf aside")
		}
	}
	table.AMD64.Table[unix.SYS_TUXCALL] = syscalls.Supported("export", export)
	table.AMD64.Init()
	boot.Main()
}
