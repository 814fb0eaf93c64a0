//go:build rdmahooks

package memory

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/erofs"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

var (
	forEachMapped = (*mm.MemoryManager).ForEachMappedRange
	isHuge        = (*pgalloc.MemoryFile).IsHuge
	releasing     = (*pgalloc.MemoryFile).Releasing
	isImage       = erofs.IsImage
)

func withCommitGate(ctx context.Context, allow func(pin.Copy) bool) context.Context {
	return memmap.WithCommitGate(ctx, func(c memmap.Commit) error {
		if allow(pin.Copy{Covers: c.Covers, Commits: c.Length + absentSource(c.Source, c.SourceRange), Holds: c.Held}) {
			return nil
		}
		return linuxerr.ENOMEM
	})
}
