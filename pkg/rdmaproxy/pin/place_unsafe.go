package pin

import (
	"math/bits"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// These are MPOL_MF_STRICT and MPOL_MF_MOVE.
	checkOnly, moveOwn = 1, 2
	// These are MPOL_F_NODE with MPOL_F_ADDR, and MPOL_F_MEMS_ALLOWED.
	nodeOfPage, allowedNodes = 3, 4
)

// hugePageSize is what one entry of a page table's second level covers.
var hugePageSize = pageSize * pageSize / 8

// PlacementFlags are those that mbind is called with.
var PlacementFlags = []uintptr{0, checkOnly, moveOwn}

func mbind(addr uintptr, length uint64, mode int, nodes uint64, flags uintptr) error {
	const maskBits = 65 // The host ignores the last.
	_, _, errno := unix.Syscall6(unix.SYS_MBIND, addr, uintptr(length), uintptr(mode), uintptr(unsafe.Pointer(&nodes)), maskBits, flags)
	if errno != 0 {
		return errno
	}
	return nil
}

// nodeAt returns the node of a page, or 64 if the host does not tell.
func nodeAt(addr uintptr) uint32 {
	node := uint32(64)
	_, _, _ = unix.Syscall6(unix.SYS_GET_MEMPOLICY, uintptr(unsafe.Pointer(&node)), 0, 0, addr, nodeOfPage, 0)
	return node
}

// HostHasSeveralNodes reports whether this process has a choice of memory nodes.
func HostHasSeveralNodes() bool {
	var nodes [16]uint64
	_, _, _ = unix.Syscall6(unix.SYS_GET_MEMPOLICY, 0, uintptr(unsafe.Pointer(&nodes)), uintptr(64*len(nodes)), 0, allowedNodes, 0)
	return bits.OnesCount64(nodes[0]) > 1
}
