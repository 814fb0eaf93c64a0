package verbs

import (
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/paging"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Task is the thread that makes a request.
type Task interface {
	pin.Source

	// Memory returns its address space, for an on-demand region.
	Memory() paging.Memory

	CopyIn(addr uint64, dst []byte) error
	CopyOut(addr uint64, src []byte) error
	// Capable reports whether the task has a capability in the sandbox's root user
	// namespace.
	Capable(capability int) bool

	// BorrowFD returns the host fd behind a sandbox fd. It stays open until release
	// is called, from any goroutine. The error is unix.EBADF if the sandbox fd is
	// not open, and unix.EINVAL if it is not of the given kind.
	BorrowFD(fd int32, kind abi.FDKind) (hostFD int32, release func(), err error)
	// InstallEvents gives the task an fd that reads from a host fd of events. Also
	// when it fails, it owns hostFD, and calls closed once it has closed it. The
	// task loses the fd again if remove is called. async tells the file of a device's own events.
	InstallEvents(hostFD int32, async bool, closed func()) (fd int32, remove func(), err error)
}

// Host is one open uverbs file of the host.
type Host interface {
	// Ioctl issues RDMA_VERBS_IOCTL. The request's pointers are addresses in this
	// process. A doorbell is known not to sleep.
	Ioctl(request []byte, doorbell bool) error
	// FD is for a shadow to make a request on.
	FD() int
	Close()
}

// Device names a host device.
type Device struct {
	// Name is the device's name, such as mlx5_0.
	Name string
	// DriverID is its enum rdma_driver_id.
	DriverID uint32
	// Near is the mask of its memory node, or 0.
	Near uint64
}
