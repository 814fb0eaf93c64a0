package uverbs

import (
	"encoding/binary"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// HostFD is a simulated mlx5_ib.
type HostFD int

var (
	handles atomic.Uint32
	// firmwareTime is how long a verb sleeps. The client sets it with the size of a completion queue.
	firmwareTime atomic.Int64
	// registers is made before the seccomp filter forbids it.
	registers = func() int {
		fd, _ := unix.MemfdCreate("registers", unix.MFD_CLOEXEC)
		_ = unix.Ftruncate(fd, 1<<40)
		return fd
	}()
)

// attrs holds a request's attributes by their ids.
type attrs map[uint16][]byte

func (a attrs) number(id uint16) uint32 { return abi.ByteOrder.Uint32(a[id][abi.InlineOffset:]) }

func (a attrs) set(id uint16, value uint32) {
	abi.ByteOrder.PutUint64(a[id][abi.InlineOffset:], uint64(value))
}

func (a attrs) out(id uint16, words ...uint32) {
	if a[id] == nil {
		return
	}
	wire := abi.ParseWireAttr(a[id])
	data, _ := binary.Append(nil, abi.ByteOrder, words)
	buffer := unsafe.Slice(*(**byte)(unsafe.Pointer(&wire.Data)), wire.Length)
	clear(buffer[copy(buffer, data):])
	wire.Flags |= abi.FlagValidOutput
	wire.Put(a[id])
}

// Ioctl implements verbs.Host.Ioctl.
func (HostFD) Ioctl(request []byte, _ bool) error {
	const driver, response = abi.DriverNamespace, abi.AttrDriverOut
	header, a := abi.ParseIoctlHeader(request), make(attrs, 16)
	for at := abi.IoctlHeaderSize; at < len(request); at += abi.WireAttrSize {
		a[abi.ByteOrder.Uint16(request[at:])] = request[at:]
	}
	if pause := unix.NsecToTimespec(firmwareTime.Load()); pause.Nsec != 0 {
		_ = unix.Nanosleep(&pause, nil)
	}
	handle := handles.Add(1)
	switch [2]uint16{uint16(header.Object), header.Method} {
	case [2]uint16{0, 0}: // A write command.
		if a.number(abi.AttrWriteCmd)&abi.CommandMask == abi.CommandQueryDevice {
			a.out(abi.AttrCoreOut, []uint32{13: 1 << 17, 1 << 15, 16: 30, 19: 1<<22 - 1, 42: 1 << 24, 45: 184}...)
		} else {
			a.out(abi.AttrCoreOut, handle, handle, handle)
		}
	case [2]uint16{0, 2}: // An active InfiniBand port.
		a.out(1, []uint32{6: 4 << 16, 9: 1 << 8}...)
	case [2]uint16{0, 3}: // The context.
		a.out(0, 1)
		a.out(1, 1)
		a.out(response, 1<<17, 512, 0, 64, 1024|512<<16, 1<<15, 1<<15, 1<<15, 1, 0, 72, 1|3<<8, 0, 0, 12, 1)
	case [2]uint16{uint16(abi.ObjectAsyncEvent), 0}:
		fd, _ := unix.Eventfd(0, unix.EFD_NONBLOCK)
		a.set(0, uint32(fd))
	case [2]uint16{driver + 8, driver}: // A page of doorbells.
		a.set(driver, handle)
		a.out(driver+2, handle<<28|9<<20, handle>>4)
		a.out(driver+3, 4096)
		a.out(driver+4, handle)
	case [2]uint16{uint16(abi.ObjectCQ), 0}:
		firmwareTime.Store(int64(a.number(1)/64) * int64(time.Microsecond))
		a.set(0, handle)
		a.out(6, a.number(1))
	case [2]uint16{uint16(abi.ObjectQP), 0}:
		a.set(0, handle)
		a.out(13, 16, 16, 1, 1, 0)
		a.out(14, handle&0xffff)
	case [2]uint16{uint16(abi.ObjectCQ), 1}, [2]uint16{uint16(abi.ObjectQP), 1}:
		a.out(1)
	case [2]uint16{uint16(abi.ObjectPD), 0}, [2]uint16{uint16(abi.ObjectMR), 1}, [2]uint16{driver + 8, driver + 1}:
	default:
		return unix.EOPNOTSUPP
	}
	if uint16(header.Object) < driver && a[response] != nil && !abi.IsFilled(a[response]) {
		a.out(response)
	}
	return nil
}

// FD implements verbs.Host.FD.
func (fd HostFD) FD() int { return int(fd) }

// Close implements verbs.Host.Close.
func (fd HostFD) Close() { _ = unix.Close(int(fd)) }

// Backing implements Host.Backing.
func (HostFD) Backing(_, _ uint64) (int, uint64, error) { return registers, 0, nil }
