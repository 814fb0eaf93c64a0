package nodebudget

import (
	"cmp"
	"io"
	"unsafe"

	"golang.org/x/sys/unix"
)

const recordSize = unsafe.Sizeof(record{})

func mapRecord(fd, prot int) (*record, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Size < int64(recordSize) {
		return nil, cmp.Or[error](err, io.ErrUnexpectedEOF)
	}
	memory, err := unix.MmapPtr(fd, 0, nil, recordSize, prot, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return (*record)(memory), nil
}

func (r *record) unmap() {
	if r != nil {
		_ = unix.MunmapPtr(unsafe.Pointer(r), recordSize)
	}
}
