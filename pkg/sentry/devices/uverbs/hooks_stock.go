//go:build !rdmahooks

package uverbs

import (
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
)

// Stock gVisor does not tell these things, so they assume the worst. No Sentry is
// built this way, but tests and tools are.

func pinCopySize(_ *mm.MemoryManager, ar hostarch.AddrRange) uint64 { return uint64(ar.Length()) }

func forEachMapped(*mm.MemoryManager, func(memmap.File, memmap.FileRange)) {}

func isHuge(file *pgalloc.MemoryFile, _ uint64) bool { return file.HugepagesEnabled() }
