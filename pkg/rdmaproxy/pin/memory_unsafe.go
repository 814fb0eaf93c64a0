package pin

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// reservation is a range of the Sentry's address space that a view owns.
type reservation struct {
	addr   uintptr
	length uint64
}

// mapRuns maps runs side by side at addr, with an inaccessible page after them.
func mapRuns(runs []Run, length uint64, writable bool) (res reservation, addr uintptr, err error) {
	// A huge page is mapped as one only where address and offset agree.
	alignment, phase, at := pageSize, uint64(0), uint64(0)
	for _, run := range runs {
		if run.HugePage != 0 && run.Length >= run.HugePage {
			alignment, phase = run.HugePage, (run.Offset-at)%run.HugePage
			break
		}
		at += run.Length
	}
	res.length = length + alignment
	var errno unix.Errno
	res.addr, _, errno = unix.Syscall6(unix.SYS_MMAP, 0, uintptr(res.length), unix.PROT_NONE,
		unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE, ^uintptr(0), 0)
	if errno != 0 {
		return reservation{}, 0, errno
	}
	addr = res.addr + uintptr((phase-uint64(res.addr))%alignment)
	next := addr
	for _, run := range runs {
		// An old size of zero duplicates a shared mapping, with its huge page advice.
		_, _, errno = unix.Syscall6(unix.SYS_MREMAP, run.Addr, 0, uintptr(run.Length), unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED, next, 0)
		if errno != 0 {
			res.unmap()
			return reservation{}, 0, errno
		}
		next += uintptr(run.Length)
	}
	if !writable {
		if _, _, errno = unix.Syscall(unix.SYS_MPROTECT, addr, uintptr(length), unix.PROT_READ); errno != 0 {
			res.unmap()
			return reservation{}, 0, errno
		}
	}
	return res, addr, nil
}

func (r reservation) unmap() {
	if _, _, errno := unix.Syscall(unix.SYS_MUNMAP, r.addr, uintptr(r.length), 0); errno != 0 {
		panic(fmt.Sprintf("unmapping a mirror: %v", errno))
	}
}

func madvise(addr uintptr, length uint64, advice int) error {
	if _, _, errno := unix.Syscall(unix.SYS_MADVISE, addr, uintptr(length), uintptr(advice)); errno != 0 {
		return errno
	}
	return nil
}

// absentBytes returns how much of a mapped range is not in memory. What the
// host will not tell counts as absent.
func absentBytes(addr uintptr, length uint64) (absent uint64) {
	var resident [2048]byte
	for length > 0 {
		pages := min(length/pageSize, uint64(len(resident)))
		_, _, errno := unix.Syscall(unix.SYS_MINCORE, addr, uintptr(pages*pageSize), uintptr(unsafe.Pointer(&resident[0])))
		if errno != 0 {
			return absent + length
		}
		for _, state := range resident[:pages] {
			absent += uint64(^state&1) * pageSize
		}
		addr, length = addr+uintptr(pages*pageSize), length-pages*pageSize
	}
	return absent
}
