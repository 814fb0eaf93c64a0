// Package pin holds sandbox pages for a device. It charges them to the sandbox,
// the container and the process, and lays them out side by side in the Sentry,
// where the host can pin them in turn.
package pin

import "os"

var pageSize = uint64(os.Getpagesize())

// Source is the address space that a request's addresses belong to.
type Source interface {
	Waiter
	// AddressSpace returns a comparable value that all its threads share.
	AddressSpace() any
	// Process names the caller, for statistics.
	Process() (pid int32, command string)
	// Memlock returns RLIMIT_MEMLOCK, or Unlimited given CAP_IPC_LOCK.
	Memlock() uint64
	// Pin takes a reference on each page of a page-aligned range, and appends the
	// pages to runs in order. It may append some and fail. It stops without an error
	// at a Copy that allow refuses. allow does not block.
	Pin(runs []Run, start, length uint64, writable bool, allow func(Copy) bool) ([]Run, error)
}

// Copy is memory that an address space must commit before its pages can be named,
// as for copy-on-write.
type Copy struct {
	// Covers is how much of the range it serves.
	Covers uint64
	// Commits is the memory that it takes, and Holds how much of that a pin keeps.
	Commits, Holds uint64
}

// Store is a file that backs sandbox pages. It must be comparable.
type Store interface {
	// Unpin drops the references that Source.Pin took.
	Unpin(offset, length uint64)
	Kind() Kind
	// FD is open for as long as any page is pinned.
	FD() int
}

// Run is a range of pages that are consecutive in a store.
type Run struct {
	Store          Store
	Offset, Length uint64
	// Addr is where the Sentry has the pages in a shared mapping, for as long as
	// they are pinned. It is zero in a host file, since a mapping for each would use
	// up the Sentry's.
	Addr uintptr
	// HugePage is the size of the huge pages or folios that may be behind the run,
	// or zero. The mapping at Addr includes them whole.
	HugePage uint64
}

// held returns the memory that a pin on the run keeps, since the host can free a
// huge page only as a whole.
func (r Run) held() Run {
	if r.HugePage != 0 {
		head := r.Offset % r.HugePage
		r.Offset, r.Addr, r.Length = r.Offset-head, r.Addr-uintptr(head), roundUp(head+r.Length, r.HugePage)
	}
	return r
}

func (r Run) continuesWith(next Run) bool {
	return r.Store == next.Store && r.HugePage == next.HugePage &&
		r.Offset+r.Length == next.Offset && (r.Addr == 0 || r.Addr+uintptr(r.Length) == next.Addr)
}

// coalesce joins each run from runs[from] on to its predecessor, where it can.
func coalesce(runs []Run, from int) []Run {
	joined := runs[:from]
	for _, run := range runs[from:] {
		if last := len(joined) - 1; last >= 0 && joined[last].continuesWith(run) {
			joined[last].Length += run.Length
		} else {
			joined = append(joined, run)
		}
	}
	return joined
}

func unpin(runs []Run) {
	for _, run := range runs {
		run.Store.Unpin(run.Offset, run.Length)
	}
}

func roundUp(n, unit uint64) uint64 { return (n + unit - 1) / unit * unit }
