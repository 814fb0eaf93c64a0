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
	// DriverFile is host memory that a GPU's driver has allocated. A Charge covers it for
	// as long as the file is open, and a pin keeps that open, so the pin costs nothing.
	DriverFile
)

// Writable reports whether a device may write to such pages. Linux refuses a
// long-term pin for writing on a file that has to be written back.
func (k Kind) Writable() bool { return !k.cache() }

// hostFile reports whether an offset can get a new page while the old one is
// still pinned, as it does when anyone truncates the file. Two registrations of
// one offset may then hold two pages.
func (k Kind) hostFile() bool { return k == DiskFile || k == TmpfsFile || k == HugeTLBFile }

// cache reports whether the host counts the pages as reclaimable, pinned or not.
func (k Kind) cache() bool { return k == Overlay || k == DiskFile }

// Absent returns how much memory the host would commit to touch a run.
func (r Run) Absent() uint64 {
	switch held := r.held(); r.Store.Kind() {
	case Memory:
		return absentBytes(held.Addr, held.Length)
	case HugeTLBFile, DriverFile:
		// The host has set these aside already.
		return 0
	default:
		// mincore does not tell the truth of a file that the Sentry may not write.
		// Besides, cached pages count as room until they are pinned.
		return held.Length
	}
}
