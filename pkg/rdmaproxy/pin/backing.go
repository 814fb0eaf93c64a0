package pin

// Kind says what a store's pages are, which decides what a pin on them costs.
type Kind uint8

// The kinds of store.
const (
	// Memory is the sandbox's own.
	Memory Kind = iota
	// Overlay is a file on disk whose offsets the sandbox allocates.
	Overlay
	// DiskFile, TmpfsFile and HugeTLBFile are host files that the sandbox maps.
	DiskFile
	TmpfsFile
	HugeTLBFile
)

// Writable reports whether a device may write to such pages. Linux refuses a
// long-term pin for writing on a file that has to be written back.
func (k Kind) Writable() bool { return k == Memory || k == TmpfsFile || k == HugeTLBFile }

// hostFile reports whether an offset can get a new page while the old one is
// still pinned, as it does when anyone truncates the file. Two registrations of
// one offset may then hold two pages.
func (k Kind) hostFile() bool { return k >= DiskFile }

// cache reports whether the host counts the pages as reclaimable, pinned or not.
func (k Kind) cache() bool { return k == Overlay || k == DiskFile }

// FileStore is a Store that is a host file. Its runs have no Addr, since a
// mapping for each would use up the Sentry's.
type FileStore interface {
	Store
	Kind() Kind
	// FD is open for as long as any page is pinned.
	FD() int
}

func kindOf(s Store) Kind {
	if file, ok := s.(FileStore); ok {
		return file.Kind()
	}
	if s.Anonymous() {
		return Memory
	}
	return Overlay
}

// Absent returns how much memory the host would commit to touch a run.
func (r Run) Absent() uint64 {
	switch held := r.held(); kindOf(r.Store) {
	case Memory:
		return absentBytes(held.Addr, held.Length)
	case HugeTLBFile:
		// These come from a pool that the host has set aside.
		return 0
	default:
		// mincore does not tell the truth of a file that the Sentry may not write.
		// Besides, cached pages count as room until they are pinned.
		return held.Length
	}
}
