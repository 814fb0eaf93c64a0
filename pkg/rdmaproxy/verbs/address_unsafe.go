package verbs

import "unsafe"

// addressOf returns the address of a buffer on the heap, where Go moves nothing.
func addressOf(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }
