package uverbs

import (
	"sync"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/memory"
)

// mapping is the memory of one mmap call. Each call gets its own, since gVisor
// would merge neighbours of one file into a request that no driver accepts.
//
// systrap maps it straight into the application's host process, through DataFD.
// KVM, and the Sentry's own accesses, need it in the Sentry, through MapInternal.
type mapping struct {
	memmap.NoBufferedIOFallback

	fd     *deviceFD
	permit *verbs.Mapping
	// source is the range of the device, and backing where the host has it.
	source    memmap.MappableRange
	backingFD int
	backing   memmap.FileRange
	prot      int

	// spacesMu comes before the memory manager's activeMu, and mu after.
	spacesMu sync.Mutex
	spaces   memmap.MappingSet // guarded by spacesMu; empty once untracked
	// untracked says that nothing will be invalidated again. Guarded by spacesMu.
	untracked bool

	mu sync.Mutex
	// blank takes the place of the device's memory once that is revoked.
	blank *blank // guarded by mu
	// refs adds up the references to the identity and to each byte of the file.
	refs uint64 // guarded by mu
	// spent says that the host has been asked to map the range.
	spent  bool   // guarded by mu
	memory []byte // guarded by mu
	// lent counts the GPU's holds on the pages, and overdue says that a revoke waits for
	// them to end. Guarded by mu.
	lent    int
	overdue bool
}

var _ memory.Lender = (*mapping)(nil)

// ConfigureMMap implements vfs.FileDescriptionImpl.ConfigureMMap.
func (fd *deviceFD) ConfigureMMap(_ context.Context, opts *memmap.MMapOpts) error {
	length, ok := hostarch.PageRoundUp(opts.Length)
	if !ok || length == 0 || opts.Offset+length < length || opts.Private {
		return linuxerr.EINVAL
	}
	fd.mapMu.RLock()
	defer fd.mapMu.RUnlock()
	if fd.revoked {
		return linuxerr.EIO
	}
	permit, err := fd.file.Map(opts.Offset, length)
	if err != nil {
		return err
	}
	m := &mapping{fd: fd, permit: permit, source: memmap.MappableRange{Start: opts.Offset, End: opts.Offset + length}, refs: 1}
	if err := m.configure(opts); err != nil {
		permit.Close()
		return err
	}
	fd.mappings.Add(m)
	return nil
}

func (m *mapping) configure(opts *memmap.MMapOpts) error {
	opts.MaxPerms.Execute = false
	opts.MaxPerms.Write = opts.MaxPerms.Write && !m.permit.ReadOnly
	if !opts.MaxPerms.SupersetOf(opts.Perms) {
		return linuxerr.EPERM
	}
	m.prot = opts.MaxPerms.Prot()
	fd, offset, err := m.fd.host.Backing(m.source.Start, m.source.Length())
	if err != nil {
		return err
	}
	m.backingFD, m.backing = fd, memmap.FileRange{Start: offset, End: offset + m.source.Length()}
	if err := vfs.GenericProxyDeviceConfigureMMap(&m.fd.vfsfd, m, opts); err != nil {
		return err
	}
	// Committing would read each page, and reading a doorbell is not harmless.
	opts.PlatformEffect = memmap.PlatformEffectPopulate
	opts.MappingIdentity = &identity{opts.MappingIdentity, m}
	return nil
}

// identity lets the mapping know when the last VMA of it has gone.
type identity struct {
	memmap.MappingIdentity
	m *mapping
}

func (id *identity) IncRef() {
	id.MappingIdentity.IncRef()
	id.m.addRefs(1)
}

func (id *identity) DecRef(ctx context.Context) {
	// The Sentry's mapping holds the host's file open, so it goes first.
	id.m.dropRefs(1)
	id.MappingIdentity.DecRef(ctx)
}

func (m *mapping) addRefs(n uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refs += n
}

func (m *mapping) dropRefs(n uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.refs -= n; m.refs > 0 {
		return
	}
	if m.memory != nil {
		_ = unix.Munmap(m.memory)
	}
	if m.blank != nil {
		m.blank.release()
		return
	}
	m.permit.Close()
	m.fd.mappings.Remove(m)
}

// AddMapping implements memmap.Mappable.AddMapping.
func (m *mapping) AddMapping(_ context.Context, ms memmap.MappingSpace, ar hostarch.AddrRange, offset uint64, writable bool) error {
	m.spacesMu.Lock()
	defer m.spacesMu.Unlock()
	if !m.untracked {
		m.spaces.AddMapping(ms, ar, offset, writable)
	}
	return nil
}

// RemoveMapping implements memmap.Mappable.RemoveMapping.
func (m *mapping) RemoveMapping(_ context.Context, ms memmap.MappingSpace, ar hostarch.AddrRange, offset uint64, writable bool) {
	m.spacesMu.Lock()
	defer m.spacesMu.Unlock()
	if !m.untracked {
		m.spaces.RemoveMapping(ms, ar, offset, writable)
	}
}

// CopyMapping implements memmap.Mappable.CopyMapping.
func (m *mapping) CopyMapping(ctx context.Context, ms memmap.MappingSpace, from, to hostarch.AddrRange, offset uint64, writable bool) error {
	if to.Length() > from.Length() {
		return linuxerr.EFAULT
	}
	if err := m.CheckRemap(); err != nil {
		return err
	}
	return m.AddMapping(ctx, ms, to, offset, writable)
}

// CheckRemap implements mm.DriverFile.CheckRemap. To fail mremap, mprotect or
// madvise is kinder than to lose the queue at its next use.
func (m *mapping) CheckRemap() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.memory == nil && m.blank == nil {
		return m.checkUnspentLocked()
	}
	return nil
}

// Translate implements memmap.Mappable.Translate.
func (m *mapping) Translate(ctx context.Context, required, optional memmap.MappableRange, _ hostarch.AccessType) ([]memmap.Translation, error) {
	// mremap can grow a VMA in place without asking.
	if !m.source.IsSupersetOf(required) {
		return nil, &memmap.BusError{Err: linuxerr.EFAULT}
	}
	source := optional.Intersect(m.source)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.blank != nil {
		return m.blank.translate(ctx, m.source, source)
	}
	return []memmap.Translation{{
		Source: source, File: m, Offset: m.backing.Start + source.Start - m.source.Start, Perms: hostarch.AnyAccess,
	}}, nil
}

// MayUseHugepages implements memmap.Mappable.MayUseHugepages.
func (*mapping) MayUseHugepages() bool { return false }

// InvalidateUnsavable implements memmap.Mappable.InvalidateUnsavable.
func (m *mapping) InvalidateUnsavable(context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.blank == nil {
		return linuxerr.EOPNOTSUPP
	}
	return nil
}

// IncRef implements memmap.File.IncRef.
func (m *mapping) IncRef(fr memmap.FileRange, _ uint32) { m.addRefs(fr.Length()) }

// DecRef implements memmap.File.DecRef.
func (m *mapping) DecRef(fr memmap.FileRange) { m.dropRefs(fr.Length()) }

// DataFD implements memmap.File.DataFD. A MAP_FIXED call that the driver refuses
// destroys the mapping that was there, so one that must fail is stopped here.
func (m *mapping) DataFD(fr memmap.FileRange) (int, error) {
	if fr != m.backing {
		// To a driver, another offset is another request.
		return -1, m.permit.Refuse(unix.EINVAL, "a device mapping can be restored only as a whole")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.blank != nil {
		// The number may be another file's by now.
		return -1, unix.EFAULT
	}
	if err := m.checkUnspentLocked(); err != nil {
		return -1, err
	}
	m.spent = true
	return m.backingFD, nil
}

// FD implements memmap.File.FD.
func (m *mapping) FD() int { return m.backingFD }

// MapInternal implements memmap.File.MapInternal.
func (m *mapping) MapInternal(fr memmap.FileRange, _ hostarch.AccessType) (safemem.BlockSeq, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.memory == nil {
		if err := m.mapIntoSentryLocked(); err != nil {
			return safemem.BlockSeq{}, err
		}
	}
	return safemem.BlockSeqOf(deviceBlock(m.memory[fr.Start-m.backing.Start : fr.End-m.backing.Start])), nil
}

func (m *mapping) mapIntoSentryLocked() (err error) {
	if m.blank != nil || m.checkUnspentLocked() != nil {
		return unix.EFAULT
	}
	m.spent = true
	m.memory, err = unix.Mmap(m.backingFD, int64(m.backing.Start), int(m.backing.Length()), m.prot, unix.MAP_SHARED)
	return err
}

func (m *mapping) checkUnspentLocked() error {
	if m.spent && m.permit.Once {
		return m.permit.Refuse(unix.EINVAL, "the driver lets this queue be mapped only once, so on systrap only the process "+
			"that mapped it can use it, at that address, with those rights, and not in system calls")
	}
	return nil
}

// MemoryType implements memmap.File.MemoryType.
func (m *mapping) MemoryType() hostarch.MemoryType {
	switch m.permit.Type {
	case driver.WriteCombining:
		return hostarch.MemoryTypeWriteCombine
	case driver.Uncached:
		return hostarch.MemoryTypeUncached
	default:
		return hostarch.MemoryTypeWriteBack
	}
}
