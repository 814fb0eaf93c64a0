//go:build rdmahooks

package netdev

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

func ethtoolIoctl(socket int, name string, data []byte) error {
	request := struct {
		name [unix.IFNAMSIZ]byte
		data *byte
		_    [16]byte
	}{data: &data[0]}
	copy(request.name[:unix.IFNAMSIZ-1], name)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(socket), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return errno
	}
	return nil
}
