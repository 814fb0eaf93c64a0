//go:build rdmahooks

package uverbs

import (
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
)

var (
	pinCopySize   = (*mm.MemoryManager).PinCopySize
	forEachMapped = (*mm.MemoryManager).ForEachMappedRange
	isHuge        = (*pgalloc.MemoryFile).IsHuge
)

var _ mm.DriverFile = (*mapping)(nil)

// InstallHooks makes MADV_DONTNEED leave a pinned huge page alone, as Linux does.
// Call it before the kernel starts.
func InstallHooks() { mm.KeepPinnedHugePages = true }
