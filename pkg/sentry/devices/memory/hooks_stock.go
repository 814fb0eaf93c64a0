//go:build !rdmahooks

package memory

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/paging"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

// Stock gVisor has none of these. No Sentry is built this way, but tests and tools are.

func withCommitGate(ctx context.Context, _ func(pin.Copy) bool) context.Context { return ctx }

func forEachMapped(*mm.MemoryManager, func(memmap.File, memmap.FileRange)) {}

func isHuge(file *pgalloc.MemoryFile, _ uint64) bool { return file.HugepagesEnabled() }

func releasing(*pgalloc.MemoryFile) bool { return false }

func isImage(memmap.File) bool { return false }

// Memory implements verbs.Task.Memory.
func (Task) Memory() paging.Memory { return nil }
