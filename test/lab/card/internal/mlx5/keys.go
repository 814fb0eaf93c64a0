package mlx5

import (
	"slices"

	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/layout"
	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/pci"
)

const (
	// endOfList is the key that ends a receive's segments, and nullKey drops what it is given.
	endOfList, nullKey = 0x100, 0x200

	segmentSize = 16
)

// How a key finds its memory.
const modePhysical, modePages, modeKeys, modeEqualKeys, modeMemic = 0, 1, 2, 3, 5

// right is a set of the access bits in the third byte of a key's context.
type right byte

const (
	localRead right = 1 << (2 + iota)
	localWrite
	remoteRead
	remoteWrite
	remoteAtomic

	anyWrite = localWrite | remoteWrite | remoteAtomic
)

// addresses reads a list of pages, whose low bits are flags.
func addresses(table []byte) (pages []uint64) {
	for ; len(table) >= 8; table = table[8:] {
		pages = append(pages, be.Uint64(table)&^7)
	}
	return pages
}

// pageList takes a page size as a shift above 4 KiB, and an offset in 64ths of a page.
func pageList(table []byte, logPageSize, offset, size uint64) pci.PageList {
	return pci.PageList{Pages: addresses(table), Shift: logPageSize + 12, Offset: offset << (logPageSize + 6), Size: size}
}

// umem is memory that a DEVX program names by a number.
type umem struct{ *pci.Buffer }

func (u *umem) release() { u.Release() }

func (c *Card) createUmem(in, out layout.View) status {
	ctx := in.Sub("umem")
	list := pageList(ctx.Bytes("mtt")[:8*ctx.Get("num_of_mtt")], ctx.Get("log_page_size"), 0, 0)
	// The command has no length, and only the start of a large last page may be the umem's.
	list.Offset = ctx.Get("page_offset")
	list.Size = max(uint64(len(list.Pages)-1)<<list.Shift, list.Offset) + 1 - list.Offset
	c.umems[c.newID(out)] = &umem{c.Hold("umem", list, false)}
	return statusOK
}

// record is a doorbell record: two counters that a queue's owner keeps.
type record struct{ *pci.Buffer }

func (r record) word(i uint64) uint32 { return be.Uint32(r.At(4*i, 4, false)) }

func (c *Card) holdRecord(ctx layout.View, umemID uint32) record {
	list := pci.Contiguous(ctx.Get("dbr_addr"), 8)
	if ctx.Is("dbr_umem_valid") {
		list = c.umems[umemID].Part(ctx.Get("dbr_addr"), 8)
	}
	return record{c.Hold("doorbell record", list, false)}
}

type memoryKey struct {
	ctx layout.View
	// table holds pages or, for an indirect key, ranges of other keys.
	table []byte

	// The rest follows from those two.
	pages *pci.Buffer
	// present takes its place for an on-demand region, with a buffer for each entry.
	present           map[uint64]*pci.Buffer
	free, unbounded   bool
	variant           byte
	rights            right
	pd                uint32
	mode, start, size uint64
}

func (k *memoryKey) release() {
	k.pages.Release()
	for _, page := range k.present {
		page.Release()
	}
	k.present = nil
}

func (c *Card) createKey(in, out layout.View) status {
	if in.Is("mkey_umem_valid") {
		return statusBadParam
	}
	k := &memoryKey{ctx: in.Sub("memory_key_mkey_entry").Clone(), table: slices.Clone(in.Bytes("klm_pas_mtt"))}
	c.keys[c.newID(out)] = k
	c.loadKey(k)
	return statusOK
}

func (c *Card) queryKey(in, out layout.View) status {
	k := c.keys[objectID(in)]
	copy(out.Bytes("memory_key_mkey_entry"), k.ctx.Raw)
	// The driver follows a fault through an indirect key by these.
	copy(out.Sub("bsf0_klm0_pas_mtt0_1").Raw, k.table)
	return statusOK
}

func (c *Card) loadKey(k *memoryKey) {
	ctx := k.ctx
	k.free, k.unbounded, k.variant, k.rights = ctx.Is("free"), ctx.Is("length64"), byte(ctx.Get("mkey_7_0")), right(ctx.Raw[2])
	k.pd, k.mode = ctx.ID("pd"), ctx.Get("access_mode_4_2")<<2|ctx.Get("access_mode_1_0")
	k.start, k.size = ctx.Get("start_addr"), ctx.Get("len")
	k.release()
	if k.free || k.mode != modePages {
		return
	}
	if k.hasAbsentPages() {
		k.present = make(map[uint64]*pci.Buffer)
		c.followEntries(k, 0, k.entries())
	} else {
		shift := ctx.Get("log_page_size")
		list := pci.PageList{Pages: addresses(k.table), Shift: shift, Offset: k.start % (1 << shift), Size: k.size}
		k.pages = c.Hold("memory region", list, k.rights&anyWrite != 0)
	}
}

// umrMembers says what each bit of a UMR's mask changes in a key's context.
var umrMembers = map[uint][]string{
	0: {"len", "length64"}, 1: {"log_page_size"}, 6: {"start_addr"}, 7: {"pd"}, 13: {"mkey_7_0"}, 14: {"qpn"},
	17: {"lr"}, 18: {"lw"}, 19: {"rr"}, 20: {"rw"}, 21: {"a"}, 29: {"free"},
}

// rewriteKey serves a UMR work request. This, and no command, is how ibv_reg_mr
// gives the card its pages.
func (c *Card) rewriteKey(qp *queuePair, w request) syndrome {
	const inline, hasOffset = 0x80, 0x10
	k, control, ctx, table := c.keys[w.immediate()>>8], w[16:64], c.view("mkc", w[64:128]), []byte(w[128:])
	if k == nil {
		return failedBind
	}
	if control[0]&inline == 0 && len(table) > 0 {
		pieces, ok := c.segments(qp.pd, table[:segmentSize], localRead)
		if !ok {
			return failedLocalAccess
		}
		table = slices.Concat(pieces...)
	}
	table = table[:min(len(table), int(be.Uint16(control[4:]))*segmentSize)]
	at := 0
	if control[0]&hasOffset != 0 {
		at = (int(be.Uint32(control[16:]))<<16 | int(be.Uint16(control[6:]))) * segmentSize
	}
	k.table = append(k.table, make([]byte, max(0, at+len(table)-len(k.table)))...)
	copy(k.table[at:], table)
	if changesContext := be.Uint64(control[8:]) != 0; k.present != nil && !changesContext {
		c.followEntries(k, uint64(at/pageEntrySize), uint64((at+len(table))/pageEntrySize))
		return succeeded
	}
	for bit, members := range umrMembers {
		if be.Uint64(control[8:])>>bit&1 != 0 {
			k.ctx.Take(ctx, members...)
		}
	}
	c.loadKey(k)
	return succeeded
}

func (c *Card) invalidate(key uint32) {
	if k := c.keys[key>>8]; k != nil {
		k.ctx.Set("free", 1)
		c.loadKey(k)
	}
}

// resolve appends the memory behind a key and an address, if the key allows it.
func (c *Card) resolve(to pci.Pieces, pd, key uint32, addr, length uint64, need right) (pci.Pieces, bool) {
	return c.resolvePart(to, pd, key, addr, length, need, need&anyWrite != 0)
}

func (c *Card) resolvePart(to pci.Pieces, pd, key uint32, addr, length uint64, need right, write bool) (pci.Pieces, bool) {
	if length == 0 || key == nullKey {
		return append(to, make([]byte, length)), true
	}
	k := c.keys[key>>8]
	if k == nil || k.free || k.variant != byte(key) || k.pd != pd || k.rights&need != need {
		return nil, false
	}
	offset := addr - k.start
	if k.mode == modeMemic {
		// Its start is a place in the card's memory, and its addresses count from zero.
		offset = addr
	}
	if !k.unbounded && (offset > k.size || length > k.size-offset) {
		return nil, false
	}
	switch k.mode {
	case modePhysical:
		return c.Gather(to, addr, length, write), true
	case modePages:
		if k.present != nil {
			return c.gatherPaged(to, k, offset, length, write)
		}
		return k.pages.Gather(to, offset, length, write), true
	case modeMemic:
		return append(to, c.memic[(k.start+offset)%memicSize:][:length]), true
	case modeKeys, modeEqualKeys:
		return c.resolveIndirect(to, k, offset, length, write)
	}
	return nil, false
}

func (c *Card) resolveIndirect(to pci.Pieces, k *memoryKey, offset, length uint64, write bool) (_ pci.Pieces, ok bool) {
	// Equal ranges are aligned, as pages are.
	each := uint64(1) << k.ctx.Get("log_page_size")
	table := k.table
	if k.mode == modeEqualKeys {
		offset += k.start % each
		table, offset = table[min(offset/each, uint64(len(table))/segmentSize)*segmentSize:], offset%each
	}
	for ; len(table) >= segmentSize && length > 0; table = table[segmentSize:] {
		size := uint64(be.Uint32(table))
		if k.mode == modeEqualKeys {
			size = each
		}
		if offset >= size {
			offset -= size
			continue
		}
		part := min(length, size-offset)
		if implicit := k.unbounded; implicit && be.Uint32(table[4:]) == nullKey {
			c.metAbsentPage = true
			return nil, false
		}
		if to, ok = c.resolvePart(to, k.pd, be.Uint32(table[4:]), be.Uint64(table[8:])+offset, part, 0, write); !ok {
			return nil, false
		}
		offset, length = 0, length-part
	}
	return to, length == 0
}

// segments resolves the data segments of a work request.
func (c *Card) segments(pd uint32, list []byte, need right) (to pci.Pieces, ok bool) {
	const inline = 1 << 31
	for ok = true; ok && len(list) >= segmentSize; {
		length, key := uint64(be.Uint32(list)), be.Uint32(list[4:])
		switch {
		case length&inline != 0 && need == localRead:
			end := 4 + int(length&0x3ff)
			if end > len(list) {
				return nil, false
			}
			to, list = append(to, list[4:end]), list[(end+segmentSize-1)/segmentSize*segmentSize:]
		case key == endOfList:
			return to, true
		default:
			to, ok = c.resolve(to, pd, key, be.Uint64(list[8:]), length&^inline, need)
			list = list[segmentSize:]
		}
	}
	return to, ok
}
