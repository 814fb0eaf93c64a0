package pin

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// reservation is a range of the Sentry's address space that an alias owns.
type reservation struct {
	addr   uintptr
	length uint64
}

// mapRuns maps runs side by side at addr, with an inaccessible page after them.
// With alwaysWritable, only a file that is on disk or open for reading stays read-only.
func mapRuns(runs []Run, length uint64, writable, alwaysWritable bool) (res reservation, addr uintptr, err error) {
	alignment, phase, slack := layOut(runs)
	res.length = length + alignment + 2*slack
	var errno unix.Errno
	res.addr, _, errno = unix.Syscall6(unix.SYS_MMAP, 0, uintptr(res.length), unix.PROT_NONE,
		unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE, ^uintptr(0), 0)
	if errno != 0 {
		return reservation{}, 0, errno
	}
	addr = res.addr + uintptr(slack)
	addr += uintptr((phase - uint64(addr)) % alignment)
	next := addr
	for i, run := range runs {
		if kind := run.Store.Kind(); kind == Memory || kind == Overlay {
			err = duplicate(run, next, writable || alwaysWritable)
		} else {
			forWriting := writable || alwaysWritable && kind.Writable() && openForWriting(run.Store)
			err = mapFile(run, next, forWriting, i == 0, i == len(runs)-1)
		}
		if err != nil {
			res.unmap()
			return reservation{}, 0, err
		}
		next += uintptr(run.Length)
	}
	return res, addr, nil
}

// layOut returns where a mirror should start: a huge page is mapped as one only
// where address and offset agree. slack is how far a file's mapping may stick out.
func layOut(runs []Run) (alignment, phase, slack uint64) {
	alignment = pageSize
	var at uint64
	for _, run := range runs {
		must := run.Store.Kind() == HugeTLBFile && run.HugePage > slack
		if must || (alignment == pageSize && run.HugePage != 0 && run.Length >= run.HugePage) {
			alignment, phase = run.HugePage, (run.Offset-at)%run.HugePage
		}
		if must {
			slack = run.HugePage
		}
		at += run.Length
	}
	if runs[0].Store.Kind() == DriverFile {
		slack = max(slack, runs[0].Offset)
	}
	return alignment, phase, slack
}

func duplicate(run Run, at uintptr, writable bool) error {
	// An old size of zero duplicates a shared mapping, with its huge page advice.
	_, _, errno := unix.Syscall6(unix.SYS_MREMAP, run.Addr, 0, uintptr(run.Length), unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED, at, 0)
	if errno == 0 && !writable {
		_, _, errno = unix.Syscall(unix.SYS_MPROTECT, at, uintptr(run.Length), unix.PROT_READ)
	}
	if errno != 0 {
		return errno
	}
	return nil
}

func openForWriting(file Store) bool {
	flags, err := unix.FcntlInt(uintptr(file.FD()), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_ACCMODE == unix.O_RDWR
}

func mapFile(run Run, at uintptr, writable, first, last bool) error {
	file := run.Store
	if file.Kind() == DriverFile {
		// The driver maps only from the start of its memory.
		if run.Offset != 0 && !first {
			return Fault("joins other memory to the middle of an allocation by the GPU's driver")
		}
		run.Offset, run.Length, at = 0, run.Offset+run.Length, at-uintptr(run.Offset)
	}
	if file.Kind() == HugeTLBFile {
		// The host maps only whole pages, which must not cover a neighbour.
		held := run.held()
		head := run.Offset - held.Offset
		tail := held.Length - head - run.Length
		if run, at = held, at-uintptr(head); (head != 0 && !first) || (tail != 0 && !last) || uint64(at)%run.HugePage != 0 {
			return Fault("joins part of a hugetlbfs page to other memory")
		}
	}
	protection := unix.PROT_READ
	if writable {
		protection |= unix.PROT_WRITE
	}
	_, _, errno := unix.Syscall6(unix.SYS_MMAP, at, uintptr(run.Length), uintptr(protection),
		unix.MAP_SHARED|unix.MAP_FIXED, uintptr(file.FD()), uintptr(run.Offset))
	if errno != 0 {
		return errno
	}
	return nil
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
