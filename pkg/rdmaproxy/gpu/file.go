package gpu

import (
	"sync"

	"gvisor.dev/gvisor/pkg/abi/nvgpu"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
)

// file is an open file of the driver's: a device, UVM, or a dma-buf.
type file struct {
	// turn is held across a host call that changes or reads the file's records.
	turn sync.Mutex

	// refs counts the host's fd, and the files that keep this one open.
	refs    int
	keeps   *bundle
	linked  []*file
	clients map[*client]struct{}
	// showsHostMemory says that a mapping of the file is of memory in keeps.
	showsHostMemory bool
	// exports is keyed by the index that an import names.
	exports map[uint16]*bundle

	// The rest is UVM's. payer is the container that initialised the file.
	payer *account.Container
	// ranges holds the length of each range that UVM_FREE can end, by its base.
	ranges map[uint64]uint64
	// mapped is keyed by the GPU that has the mapping.
	mapped   map[nvgpu.NvUUID]*spans
	channels map[[2]uint32][]*bundle
	managed  spans
}

func (t *Tracker) file(hostFD int32) *file {
	if t.files[hostFD] == nil {
		t.files[hostFD] = &file{
			refs: 1, keeps: t.newBundle(), clients: make(map[*client]struct{}), exports: make(map[uint16]*bundle),
			ranges: make(map[uint64]uint64), mapped: make(map[nvgpu.NvUUID]*spans), channels: make(map[[2]uint32][]*bundle),
		}
	}
	return t.files[hostFD]
}

// link has a file keep another open. The driver allows no cycle.
func (t *Tracker) link(f *file, hostFD int32) {
	if other := t.file(hostFD); other != f {
		other.refs++
		f.linked = append(f.linked, other)
	}
}

// Closing comes before the host's fd is closed, and closed after.
//
// +checklocksignore
func (t *Tracker) Closing(hostFD int32) (closed func()) {
	t.closing.Lock()
	t.mu.Lock()
	var ending []*client
	if f := t.files[hostFD]; f != nil {
		delete(t.files, hostFD)
		ending = t.dropFile(f)
	}
	freed := t.unlock()
	// The host may give their handles to new clients as soon as it has closed the file.
	for _, c := range ending {
		c.turn.Lock()
		t.mu.Lock()
		t.free(c, c.handle)
		freed = append(freed, t.unlock()...)
		c.turn.Unlock()
	}
	return func() {
		t.closing.Unlock()
		release(freed)
	}
}

// dropFile returns the clients that end with the reference.
func (t *Tracker) dropFile(f *file) (ending []*client) {
	if f.refs--; f.refs > 0 {
		return nil
	}
	t.drop(f.keeps)
	for _, b := range f.exports {
		t.drop(b)
	}
	for base := range f.ranges {
		t.freeRange(f, base)
	}
	for _, s := range f.mapped {
		t.cut(s, everything)
	}
	t.cut(&f.managed, everything)
	for _, registered := range f.channels {
		for _, b := range registered {
			t.drop(b)
		}
	}
	for c := range f.clients {
		ending = append(ending, c)
	}
	for _, other := range f.linked {
		ending = append(ending, t.dropFile(other)...)
	}
	return ending
}

// ShowsHostMemory reports whether a mapping of a file is of memory that is charged for as long
// as the file is open.
func (t *Tracker) ShowsHostMemory(hostFD int32) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.files[hostFD] != nil && t.files[hostFD].showsHostMemory
}
