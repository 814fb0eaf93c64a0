package uverbs

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/fsutil"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

// memoryStore is the sandbox's own memory, or a file on disk that holds an overlay.
type memoryStore struct{ file *pgalloc.MemoryFile }

func (s memoryStore) Unpin(offset, length uint64) {
	s.file.DecRef(memmap.FileRange{Start: offset, End: offset + length})
}

func (s memoryStore) Anonymous() bool { return !s.file.IsDiskBacked() }

// hostFileStore is a host file that the sandbox maps directly.
type hostFileStore struct{ file *fsutil.MmapCachedFile }

func (s hostFileStore) Unpin(offset, length uint64) {
	s.file.DecRef(memmap.FileRange{Start: offset, End: offset + length})
}

func (hostFileStore) Anonymous() bool { return false }

// storeOf returns nil for the memory of a device, which cannot be pinned.
func storeOf(file memmap.File) pin.Store {
	switch file := file.(type) {
	case *pgalloc.MemoryFile:
		return memoryStore{file}
	case *fsutil.MmapCachedFile:
		return hostFileStore{file}
	}
	return nil
}

func addrRange(start, length uint64) hostarch.AddrRange {
	first := hostarch.UntaggedUserAddr(hostarch.Addr(start))
	return hostarch.AddrRange{Start: first, End: first + hostarch.Addr(length)}
}

func (t task) CopySize(start, length uint64) uint64 {
	ar := addrRange(start, length)
	if !ar.WellFormed() {
		return 0
	}
	return pinCopySize(t.t.MemoryManager(), ar)
}

func (t task) Pin(runs []pin.Run, start, length uint64, writable bool) ([]pin.Run, error) {
	ar, access := addrRange(start, length), hostarch.AccessType{Read: true, Write: writable}
	if !ar.WellFormed() {
		return runs, unix.EFAULT
	}
	if t.t.Killed() {
		return runs, unix.EINTR
	}
	pinned, err := t.t.MemoryManager().Pin(t.t, ar, access, false)
	for i, pr := range pinned {
		if err == nil {
			runs, err = appendRuns(runs, pr, access)
		}
		if err != nil {
			mm.Unpin(pinned[i:])
			break
		}
	}
	return runs, asFault(err)
}

// appendRuns appends all of a range, or none of it.
func appendRuns(runs []pin.Run, pr mm.PinnedRange, access hostarch.AccessType) ([]pin.Run, error) {
	// Linux refuses a long-term pin for writing on a file that has to be written back.
	store := storeOf(pr.File)
	if store == nil || (access.Write && !store.Anonymous()) {
		return runs, unix.EFAULT
	}
	blocks, err := pr.File.MapInternal(pr.FileRange(), access)
	if err != nil {
		return runs, err
	}
	for offset := pr.Offset; !blocks.IsEmpty(); blocks = blocks.Tail() {
		run := pin.Run{Store: store, Offset: offset, Length: uint64(blocks.Head().Len()), Addr: blocks.Head().Addr()}
		if memory, ok := store.(memoryStore); ok && isHuge(memory.file, offset) {
			run.HugePage = uint64(hostarch.HugePageSize)
		}
		runs = append(runs, run)
		offset += run.Length
	}
	return runs, nil
}

// MappedPages returns the pages that any process of the sandbox maps.
func MappedPages(k *kernel.Kernel) *pin.MappedPages {
	pages, seen := new(pin.MappedPages), make(map[*mm.MemoryManager]bool)
	for _, t := range k.RootPIDNamespace().Tasks() {
		var space *mm.MemoryManager
		t.WithMuLocked(func(t *kernel.Task) { space = t.MemoryManager() })
		if space == nil || seen[space] {
			continue
		}
		seen[space] = true
		forEachMapped(space, func(file memmap.File, fr memmap.FileRange) {
			if store := storeOf(file); store != nil {
				pages.Add(store, fr.Start, fr.Length())
			}
		})
	}
	return pages
}
