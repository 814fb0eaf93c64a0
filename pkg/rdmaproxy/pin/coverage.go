package pin

const (
	slotBits = 4
	slots    = 1 << slotBits
)

// coverage is a multiset of page ranges that knows the size of their union.
//
// It is a segment tree over page numbers: a range is counted in the few slots
// that tile it, never page by page. An update touches at most two nodes on each
// level, however long the range is and however many others overlap it.
type coverage struct {
	root *node
	// shift is log2 of the pages under each slot of the root.
	shift uint
}

type node struct {
	counts   [slots]int32
	children *[slots]*node
	covered  uint64
}

// pages returns the number of pages that lie in at least one range.
func (c *coverage) pages() uint64 {
	if c.root == nil {
		return 0
	}
	return c.root.covered
}

// update adds the range [first, end) if delta is 1. If it is -1, it removes a
// range that was added with the same bounds.
func (c *coverage) update(first, end uint64, delta int32) {
	if c.root == nil {
		c.root = new(node)
	}
	// No range may fill the root, or a later, taller tree would tile it differently.
	for end>>c.shift >= slots {
		taller := &node{covered: c.root.covered}
		if c.root.covered != 0 {
			taller.children = &[slots]*node{c.root}
		}
		c.root, c.shift = taller, c.shift+slotBits
	}
	c.root.update(c.shift, first, end, delta)
}

func (n *node) update(shift uint, first, end uint64, delta int32) {
	span := uint64(1) << shift
	for i := first >> shift; i<<shift < end; i++ {
		base := i << shift
		n.covered -= n.coveredIn(i, span)
		if first <= base && base+span <= end {
			n.counts[i] += delta
		} else {
			child := n.child(i)
			child.update(shift-slotBits, max(first, base)-base, min(end-base, span), delta)
			if child.covered == 0 {
				n.children[i] = nil
			}
		}
		n.covered += n.coveredIn(i, span)
	}
}

func (n *node) coveredIn(i, span uint64) uint64 {
	switch {
	case n.counts[i] > 0:
		return span
	case n.children == nil || n.children[i] == nil:
		return 0
	}
	return n.children[i].covered
}

func (n *node) child(i uint64) *node {
	if n.children == nil {
		n.children = new([slots]*node)
	}
	if n.children[i] == nil {
		n.children[i] = new(node)
	}
	return n.children[i]
}

// footprint measures the distinct memory behind a multiset of runs.
type footprint struct {
	stores map[pageNames]*coverage
	bytes  uint64
}

// pageNames is a space in which an offset always means the same page.
type pageNames struct {
	store Store
	owner *Region
}

// update adds or removes runs. Those of host files are shared with no other owner.
func (f *footprint) update(runs []Run, owner *Region, delta int32) {
	for _, run := range runs {
		if run.Store.Kind() == DriverFile {
			continue
		}
		names := pageNames{store: run.Store}
		if run.Store.Kind().hostFile() {
			names.owner = owner
		}
		c := f.stores[names]
		if c == nil {
			if f.stores == nil {
				f.stores = make(map[pageNames]*coverage)
			}
			c = new(coverage)
			f.stores[names] = c
		}
		held, before := run.held(), c.pages()
		c.update(held.Offset/pageSize, (held.Offset+held.Length)/pageSize, delta)
		f.bytes += (c.pages() - before) * pageSize
		if c.pages() == 0 {
			delete(f.stores, names)
		}
	}
}
