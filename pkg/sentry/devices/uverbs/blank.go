package uverbs

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sentry/usage"
)

// blank is the zeroed memory that a revoked mapping shows, so that a store to a
// doorbell or a queue is harmless. It is allocated at its first use.
type blank struct {
	file  *pgalloc.MemoryFile
	pages memmap.FileRange
}

func (b *blank) translate(ctx context.Context, whole, part memmap.MappableRange) ([]memmap.Translation, error) {
	if b.pages.Length() == 0 {
		file := pgalloc.MemoryFileFromContext(ctx)
		pages, err := file.Allocate(whole.Length(), pgalloc.AllocOpts{Kind: usage.Anonymous, MemCgID: pgalloc.MemoryCgroupIDFromContext(ctx)})
		if err != nil {
			return nil, &memmap.BusError{Err: err}
		}
		b.file, b.pages = file, pages
	}
	return []memmap.Translation{{Source: part, File: b.file, Offset: b.pages.Start + part.Start - whole.Start, Perms: hostarch.AnyAccess}}, nil
}

func (b *blank) release() {
	if b.pages.Length() != 0 {
		b.file.DecRef(b.pages)
	}
}

// revokeMappings leaves nothing that maps the host's file, which a mapping would
// hold open.
func (fd *deviceFD) revokeMappings() {
	fd.mapMu.Lock()
	fd.revoked = true
	fd.mapMu.Unlock()
	for _, m := range fd.mappings.All() {
		m.revoke()
		fd.mappings.Remove(m)
	}
}

func (m *mapping) revoke() {
	m.spacesMu.Lock()
	defer m.spacesMu.Unlock()
	m.mu.Lock()
	live := m.refs > 0
	if live {
		m.blank = new(blank)
	}
	m.mu.Unlock()
	if !live {
		return
	}
	// An mremap that is under way may move pages to where the first pass has been.
	for range 2 {
		m.spaces.InvalidateAll(memmap.InvalidateOpts{})
	}
	m.spaces, m.untracked = memmap.MappingSet{}, true

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.overdue = m.lent > 0; !m.overdue {
		m.letGoLocked()
	}
}

// letGoLocked ends a revoked mapping's hold on the host's file.
func (m *mapping) letGoLocked() {
	if m.memory != nil && m.refs > 0 {
		// A system call may still hold the Sentry's mapping, so that is covered over.
		coverWithZeros(m.memory)
	}
	m.permit.Close()
}

// Lend implements memory.Lender. A GPU's driver keeps only the address of a doorbell. The
// Sentry's mapping keeps the host from giving that page to another tenant meanwhile.
func (m *mapping) Lend() (giveBack func(), ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.blank != nil {
		return nil, false
	}
	m.lent++
	return m.giveBack, true
}

func (m *mapping) giveBack() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.lent--; m.lent == 0 && m.overdue {
		m.letGoLocked()
	}
}
