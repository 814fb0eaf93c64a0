//go:build rdmahooks

package memory

import (
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/paging"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/shadow"
)

// followed implements paging.Memory. It does not keep the address space alive, which is empty after its last user.
type followed struct {
	pages
	pid     int32
	command string
}

// Memory implements verbs.Task.Memory.
func (t Task) Memory() paging.Memory {
	f := followed{pages: pages{t.t.Kernel().SupervisorContext(), t.t.MemoryManager()}}
	f.pid, f.command = t.Process()
	return f
}

func (f followed) AddressSpace() any        { return f.space }
func (f followed) Process() (int32, string) { return f.pid, f.command }
func (followed) Lags()                      { memmap.Lags.Add(1) }

func (f followed) Pin(runs []pin.Run, start, length uint64, writable bool, allow func(pin.Copy) bool) ([]pin.Run, error) {
	return f.pinStores(runs, addrRange(start, length), writable, writable, allow)
}

func (f followed) NextMapping(r shadow.Range) (shadow.Range, bool) {
	part, access := f.space.NextReadable(addrRange(r.Start, r.Length()))
	return shadow.Range{Start: uint64(part.Start), End: uint64(part.End)}, access.Write
}

func (f followed) Watch(changed func(shadow.Range)) {
	if changed == nil {
		f.space.Watch(nil)
		return
	}
	f.space.Watch(new(func(ar hostarch.AddrRange) { changed(shadow.Range{Start: uint64(ar.Start), End: uint64(ar.End)}) }))
}
