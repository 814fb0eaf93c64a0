package uverbs

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// HostFD is a Host that is a file of the host's kernel.
type HostFD int

// Ioctl implements verbs.Host.Ioctl.
func (fd HostFD) Ioctl(request []byte, doorbell bool) error {
	var errno unix.Errno
	if doorbell {
		_, _, errno = unix.RawSyscall(unix.SYS_IOCTL, uintptr(fd), abi.VerbsIoctl, uintptr(unsafe.Pointer(&request[0])))
	} else {
		_, _, errno = unix.Syscall(unix.SYS_IOCTL, uintptr(fd), abi.VerbsIoctl, uintptr(unsafe.Pointer(&request[0])))
	}
	if errno != 0 {
		return errno
	}
	return nil
}

// FD implements verbs.Host.FD.
func (fd HostFD) FD() int { return int(fd) }

// Close implements verbs.Host.Close.
func (fd HostFD) Close() { _ = unix.Close(int(fd)) }

// Backing implements Host.Backing.
func (fd HostFD) Backing(offset, _ uint64) (int, uint64, error) { return int(fd), offset, nil }
