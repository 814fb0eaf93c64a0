package pin

import "slices"

// maxSlots is enough for as many threads as make queues at once.
const maxSlots = 16

// GuardedMirror lays out a region for a host that works out the length itself.
// No other open mirror has its address, and the page after those that it is
// charged for faults.
func (r *Region) GuardedMirror() (Mirror, error) {
	pool := &r.account.ledger.mirrors
	fitsSlot := len(r.runs) == 1 && r.runs[0].Store.Kind() == Memory && r.span < minCachedSize
	if fitsSlot {
		if v := pool.takeSlot(r.span); v != nil {
			// One host call then does the work of four.
			if mapFile(r.runs[0], v.addr, r.Writable || pool.alwaysWritable, true, true) == nil {
				return r.placed(r.mirrorAt(v.addr, v), nil)
			}
			pool.discard(v)
		}
	}
	if err := pool.take(stitchedMappings(r.runs)); err != nil {
		return Mirror{}, err
	}
	v, err := r.stitch()
	if err != nil {
		return Mirror{}, err
	}
	v.slot = fitsSlot
	return r.placed(r.mirrorAt(v.addr, v), nil)
}

func (m *mirrors) takeSlot(length uint64) *alias {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, v := range slices.Backward(m.slots) {
		if v.length == length {
			m.slots = slices.Delete(m.slots, i, i+1)
			return v
		}
	}
	return nil
}

// putSlot leaves the last ring mapped. That holds no page, and the host is given no address in it.
func (m *mirrors) putSlot(v *alias) {
	var oldest []*alias
	m.mu.Lock()
	if m.slots = append(m.slots, v); len(m.slots) > maxSlots {
		oldest = append(oldest, m.slots[0])
		m.slots = slices.Delete(m.slots, 0, 1)
	}
	m.mu.Unlock()
	m.discard(oldest...)
}
