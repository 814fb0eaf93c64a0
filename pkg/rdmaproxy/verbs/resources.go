package verbs

import (
	"cmp"
	"slices"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Resource describes an object to the container that owns it.
type Resource struct {
	Kind   abi.Object
	Handle uint32
	// Size is a region's length, or the entries that a completion queue was asked to have.
	Size uint64
	// QPN, State and Port are a queue pair's. Type is that or a shared receive queue's.
	QPN               uint32
	Type, State, Port uint8
}

// Resources returns a file's objects, the oldest first. It leaves out those that a verb is changing.
//
// +checklocksignore
func (f *File) Resources() (list []Resource) {
	if !f.gate.Enter() {
		return nil
	}
	defer f.gate.Leave()
	objects := f.liveObjects()
	slices.SortFunc(objects, func(a, b *object) int { return cmp.Compare(a.serial, b.serial) })
	for _, o := range objects {
		if o.mu.TryLock() {
			if !o.dead {
				list = append(list, Resource{Kind: o.typ, Handle: o.handle, Size: o.size, QPN: o.qp.Number, Type: o.qp.Type, State: o.qp.State, Port: o.qp.Port})
			}
			o.mu.Unlock()
		}
	}
	return list
}
