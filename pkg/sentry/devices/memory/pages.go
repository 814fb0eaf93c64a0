package memory

import (
	"errors"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

const errOwnPages = pin.Fault("has pages of an RDMA device's own queues or doorbells")

func addrRange(start, length uint64) hostarch.AddrRange {
	first := hostarch.UntaggedUserAddr(hostarch.Addr(start))
	return hostarch.AddrRange{Start: first, End: first + hostarch.Addr(length)}
}

// Pin implements pin.Source.Pin.
func (t Task) Pin(runs []pin.Run, start, length uint64, writable bool, allow func(pin.Copy) bool) ([]pin.Run, error) {
	return t.pages().pinStores(runs, addrRange(start, length), writable, writable, allow)
}

// pages is an address space, and the context in which to pin it.
type pages struct {
	ctx   context.Context
	space *mm.MemoryManager
}

func (t Task) pages() pages { return pages{t.t, t.t.MemoryManager()} }

// pinStores refuses files on disk if onlyWritable is set.
func (p pages) pinStores(runs []pin.Run, ar hostarch.AddrRange, writable, onlyWritable bool, allow func(pin.Copy) bool) ([]pin.Run, error) {
	pinned, err := p.pinRanges(ar, writable, allow)
	if err != nil {
		return runs, p.explain(err, ar, pinned)
	}
	var s store
	for i, pr := range pinned {
		if i == 0 || pr.File != pinned[i-1].File {
			s = storeOf(pr.File)
		}
		if err = checkPinnable(pr.File, s, onlyWritable); err == nil {
			runs, err = s.appendRuns(runs, pr.FileRange())
		}
		if err != nil {
			mm.Unpin(pinned[i:])
			break
		}
	}
	return runs, err
}

// pinRanges stops without an error where allow refuses. After an error, it has
// unpinned the ranges that it returns.
func (p pages) pinRanges(ar hostarch.AddrRange, writable bool, allow func(pin.Copy) bool) ([]mm.PinnedRange, error) {
	if !ar.WellFormed() {
		return nil, linuxerr.EFAULT
	}
	if t := kernel.TaskFromContext(p.ctx); t != nil && t.Killed() {
		return nil, unix.EINTR
	}
	stopped := false
	ctx := withCommitGate(p.ctx, func(c pin.Copy) bool {
		stopped = !allow(c)
		return !stopped
	})
	pinned, err := p.space.Pin(ctx, ar, hostarch.AccessType{Read: true, Write: writable}, false)
	if err == nil || stopped {
		return pinned, nil
	}
	mm.Unpin(pinned)
	return pinned, err
}

// absentSource returns what the host commits when it reads the source of a copy.
func absentSource(file memmap.File, fr memmap.FileRange) (bytes uint64) {
	memory, ok := file.(*pgalloc.MemoryFile)
	if !ok || memory.IsDiskBacked() {
		return 0
	}
	runs, _ := memoryStore{memory}.appendRuns(nil, fr) // Without runs there is nothing to read.
	for _, run := range runs {
		bytes += run.Absent()
	}
	return bytes
}

func checkPinnable(file memmap.File, s store, writable bool) error {
	switch _, ours := file.(Lender); {
	case ours:
		return errOwnPages
	case s == nil:
		return pin.DeviceMemory
	case writable && !s.Kind().Writable():
		return pin.Fault("is in a shared mapping of a file on disk, to which a device may not write; " +
			"register it read-only, map it privately, or put the file on tmpfs or hugetlbfs")
	}
	return nil
}

// explain names the cause of an error that came after the ranges in pinned.
func (p pages) explain(err error, ar hostarch.AddrRange, pinned []mm.PinnedRange) error {
	if len(pinned) > 0 {
		ar.Start = pinned[len(pinned)-1].Source.End
	}
	switch _, bus := errors.AsType[*memmap.BusError](err); {
	case errors.Is(err, unix.EINTR):
		return err
	case bus:
		return pin.Fault("goes past the end of its file, or the file's file system is full")
	case linuxerr.Equals(linuxerr.EFAULT, err):
		return pin.Fault("is not all mapped")
	case !linuxerr.Equals(linuxerr.EPERM, err):
		return pin.Fault("has pages that the sandbox cannot get")
	}
	readable, err := p.pinRanges(addrRange(uint64(ar.Start), uint64(hostarch.PageSize)), false, func(pin.Copy) bool { return false })
	if err != nil {
		return pin.Inaccessible
	}
	mm.Unpin(readable)
	return pin.Fault("has read-only pages, and the device is to write to it")
}

// Releasing reports whether freed pages have yet to go back to the host.
func Releasing(k *kernel.Kernel) bool { return releasing(k.MemoryFile()) }

// MappedPages returns the pages that any process of the sandbox maps.
func MappedPages(k *kernel.Kernel) *pin.MappedPages {
	mapped, seen, stores := new(pin.MappedPages), make(map[*mm.MemoryManager]bool), make(map[memmap.File]store)
	for _, t := range k.RootPIDNamespace().Tasks() {
		var space *mm.MemoryManager
		t.WithMuLocked(func(t *kernel.Task) { space = t.MemoryManager() })
		if space == nil || seen[space] {
			continue
		}
		seen[space] = true
		forEachMapped(space, func(file memmap.File, fr memmap.FileRange) {
			if stores[file] == nil {
				stores[file] = storeOf(file)
			}
			if stores[file] != nil {
				mapped.Add(stores[file], fr.Start, fr.Length())
			}
		})
	}
	return mapped
}
