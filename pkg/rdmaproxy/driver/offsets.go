package driver

import (
	"sync"

	"golang.org/x/sys/unix"
)

// Offsets remembers the mmap offsets that a host driver has handed out, since an
// offset alone does not tell what lies behind it. The zero value is empty.
//
// An entry may outlive its object: the host then refuses the offset, until it
// hands it out again and the entry is replaced.
type Offsets struct {
	mu sync.Mutex
	// +checklocks:mu
	rules map[uint64]*Mapping
}

// Add records an offset. Calling withdraw forgets it, unless it has been replaced.
func (o *Offsets) Add(offset uint64, m Mapping) (withdraw func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.rules == nil {
		o.rules = make(map[uint64]*Mapping)
	}
	o.rules[offset] = &m
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.rules[offset] == &m {
			delete(o.rules, offset)
		}
	}
}

// Map implements Context.Map. As on Linux, an unknown offset is EINVAL.
func (o *Offsets) Map(offset, _ uint64) (Mapping, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if m := o.rules[offset]; m != nil {
		return *m, nil
	}
	return Mapping{}, unix.EINVAL
}
