package cm

import (
	"errors"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/ucma/abi"
)

// Do implements Host.Do.
func (fd HostFD) Do(r HostRequest) error {
	wire := make([]byte, abi.HeaderSize+len(r.Body))
	abi.ByteOrder.PutUint32(wire[abi.HeaderOp:], uint32(r.Op))
	abi.ByteOrder.PutUint16(wire[abi.HeaderIn:], uint16(len(r.Body)))
	abi.ByteOrder.PutUint16(wire[abi.HeaderOut:], uint16(len(r.Out)))
	m := abi.Message{Command: r.Command, Body: wire[abi.HeaderSize:]}
	copy(m.Body, r.Body)

	var pinner runtime.Pinner
	defer pinner.Unpin()
	for _, f := range m.Fields {
		switch f.Kind {
		case abi.Response:
			abi.ByteOrder.PutUint64(m.Bytes(f), pinnedAddress(&pinner, r.Out))
		case abi.Pointer:
			abi.ByteOrder.PutUint64(m.Bytes(f), pinnedAddress(&pinner, r.Option))
		case abi.FD:
			from, ok := r.From.(HostFD)
			if !ok {
				return unix.EINVAL
			}
			abi.ByteOrder.PutUint32(m.Bytes(f), uint32(from))
		default:
		}
	}
	for {
		if _, err := unix.Write(int(fd), wire); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func pinnedAddress(pinner *runtime.Pinner, b []byte) uint64 {
	if len(b) == 0 {
		return 0
	}
	pinner.Pin(&b[0])
	return uint64(uintptr(unsafe.Pointer(&b[0])))
}
