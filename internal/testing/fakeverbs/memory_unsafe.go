package fakeverbs

import (
	"runtime/debug"
	"unsafe"
)

// bytesAt returns this process's memory, as the kernel would reach it.
//
//go:nocheckptr
func bytesAt(addr uint64, length int) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(nil, addr)), length)
}

// peek reads this process's memory, and reports whether it could. It may come
// upon another goroutine's data, and so hides from the race detector.
//
//go:norace
func peek(addr uint64, dst []byte) (ok bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { ok = recover() == nil }()
	for i, b := range bytesAt(addr, len(dst)) {
		dst[i] = b
	}
	return true
}

func addressOf(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }
