package pci

import (
	"sync/atomic"
	"unsafe"
)

// Publish writes an entry of a queue that the guest polls. The word at owner,
// which holds the entry's phase, shows last.
func Publish(slot, entry []byte, owner int) {
	copy(slot[:owner], entry)
	copy(slot[owner+4:], entry[owner+4:])
	atomic.StoreUint32((*uint32)(unsafe.Pointer(&slot[owner])), le.Uint32(entry[owner:]))
}
