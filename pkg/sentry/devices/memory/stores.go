package memory

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/fsutil"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

// store is a file that backs pages which can be pinned.
type store interface {
	pin.Store
	// appendRuns appends all of a range, or none of it.
	appendRuns(runs []pin.Run, fr memmap.FileRange) ([]pin.Run, error)
}

// storeOf returns nil for the memory of a device.
func storeOf(file memmap.File) store {
	if memory, ok := file.(*pgalloc.MemoryFile); ok {
		return memoryStore{memory}
	}
	if _, cached := file.(*fsutil.MmapCachedFile); cached || isImage(file) {
		return newHostFileStore(file)
	}
	if gpu, ok := file.(gpuFile); ok && gpu.IsHostMemory() {
		return driverStore{file}
	}
	return nil
}

// memoryStore is the sandbox's own memory, or a file on disk that holds an overlay.
type memoryStore struct{ file *pgalloc.MemoryFile }

func (s memoryStore) Unpin(offset, length uint64) {
	s.file.DecRef(memmap.FileRange{Start: offset, End: offset + length})
}

func (s memoryStore) Kind() pin.Kind {
	if s.file.IsDiskBacked() {
		return pin.Overlay
	}
	return pin.Memory
}

func (s memoryStore) FD() int { return s.file.FD() }

func (s memoryStore) appendRuns(runs []pin.Run, fr memmap.FileRange) ([]pin.Run, error) {
	blocks, err := s.file.MapInternal(fr, hostarch.Read)
	if err != nil {
		return runs, err
	}
	for offset := fr.Start; !blocks.IsEmpty(); blocks = blocks.Tail() {
		run := pin.Run{Store: s, Offset: offset, Length: uint64(blocks.Head().Len()), Addr: blocks.Head().Addr()}
		if s.file.IsDiskBacked() || isHuge(s.file, offset) {
			run.HugePage = uint64(hostarch.HugePageSize)
		}
		runs = append(runs, run)
		offset += run.Length
	}
	return runs, nil
}

// hostFileStore is a host file that the sandbox maps directly.
type hostFileStore struct {
	file     memmap.File
	kind     pin.Kind
	hugePage uint64
}

// newHostFileStore takes what the host will not describe for a file on disk, where
// a pin on one page may keep a whole large folio.
func newHostFileStore(file memmap.File) hostFileStore {
	s := hostFileStore{file: file, kind: pin.DiskFile, hugePage: uint64(hostarch.HugePageSize)}
	var fs unix.Statfs_t
	var stat unix.Stat_t
	if unix.Fstatfs(s.FD(), &fs) != nil || (fs.Type != unix.TMPFS_MAGIC && fs.Type != unix.HUGETLBFS_MAGIC) || unix.Fstat(s.FD(), &stat) != nil {
		return s
	}
	s.kind, s.hugePage = pin.TmpfsFile, 0
	if fs.Type == unix.HUGETLBFS_MAGIC {
		s.kind = pin.HugeTLBFile
	}
	if size := uint64(stat.Blksize); size > uint64(hostarch.PageSize) {
		s.hugePage = size
	}
	return s
}

func (s hostFileStore) Unpin(offset, length uint64) {
	s.file.DecRef(memmap.FileRange{Start: offset, End: offset + length})
}

func (s hostFileStore) Kind() pin.Kind { return s.kind }
func (s hostFileStore) FD() int        { return s.file.FD() }

func (s hostFileStore) appendRuns(runs []pin.Run, fr memmap.FileRange) ([]pin.Run, error) {
	return append(runs, pin.Run{Store: s, Offset: fr.Start, Length: fr.Length(), HugePage: s.hugePage}), nil
}

// gpuFile is a mapping that nvproxy has of NVIDIA's driver.
type gpuFile interface {
	// IsHostMemory says that it shows pages of the host, for which the sandbox is charged.
	IsHostMemory() bool
}

// driverStore is host memory that a GPU's driver has allocated.
type driverStore struct{ file memmap.File }

func (s driverStore) Unpin(offset, length uint64) {
	s.file.DecRef(memmap.FileRange{Start: offset, End: offset + length})
}

func (driverStore) Kind() pin.Kind { return pin.DriverFile }
func (s driverStore) FD() int      { return s.file.FD() }

func (s driverStore) appendRuns(runs []pin.Run, fr memmap.FileRange) ([]pin.Run, error) {
	blocks, err := s.file.MapInternal(fr, hostarch.Read)
	if err != nil {
		return runs, pin.DeviceMemory
	}
	return append(runs, pin.Run{Store: s, Offset: fr.Start, Length: fr.Length(), Addr: blocks.Head().Addr()}), nil
}
