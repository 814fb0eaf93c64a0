package uverbs

import (
	"unsafe"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/safemem"

	"github.com/rdmaproxy/rdmaproxy/internal/ratelog"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
)

// Host is an open uverbs file that can also be mapped.
type Host interface {
	verbs.Host
	// Backing returns the host fd and the offset to mmap for a range of the device.
	Backing(offset, length uint64) (fd int, fileOffset uint64, err error)
}

// deviceBlock has accesses go through safecopy, since a device's memory can vanish.
func deviceBlock(memory []byte) safemem.Block {
	return safemem.BlockFromUnsafePointer(unsafe.Pointer(&memory[0]), len(memory))
}

// coverWithZeros replaces a mapping of the Sentry's. That takes no more mappings, and
// so fails only if the host cannot go on either.
func coverWithZeros(memory []byte) {
	const flags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_FIXED
	if _, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&memory[0]), uintptr(len(memory)), unix.PROT_READ|unix.PROT_WRITE, flags); err != nil {
		ratelog.Warnf("covering a revoked device mapping: %v", err)
	}
}
