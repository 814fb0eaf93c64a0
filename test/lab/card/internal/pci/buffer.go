package pci

import "bytes"

// Forbidden starts a page that a program has not given to any card.
const Forbidden = "not for the card"

// PageList is memory as a driver describes it to a card.
type PageList struct {
	// Pages holds bus addresses, each of 1<<Shift bytes.
	Pages []uint64
	Shift uint64
	// The memory starts Offset bytes into the first page.
	Offset, Size uint64
}

// Contiguous returns the list for one range of bus addresses.
func Contiguous(addr, size uint64) PageList {
	return PageList{Pages: []uint64{0}, Shift: 62, Offset: addr, Size: size}
}

// Part returns the list for some of the memory.
func (l PageList) Part(offset, size uint64) PageList {
	l.Offset, l.Size = l.Offset+offset, size
	return l
}

// Addr returns the bus address of a byte.
func (l PageList) Addr(offset uint64) uint64 {
	offset += l.Offset
	if offset>>l.Shift >= uint64(len(l.Pages)) {
		stray("offset %#x is past a list of %d pages", offset, len(l.Pages))
	}
	return l.Pages[offset>>l.Shift] + offset%(1<<l.Shift)
}

// eachPage visits a range, cut at the bounds of the CPU's pages.
func (l PageList) eachPage(offset, length uint64, visit func(addr, length uint64)) {
	for length > 0 {
		addr := l.Addr(offset)
		n := min(length, pageSize-addr%pageSize)
		visit(addr, n)
		offset, length = offset+n, length-n
	}
}

// Buffer is memory that a live object lets the card touch.
type Buffer struct {
	PageList
	memory *Memory
	name   string
	pages  []uint64
}

// Hold checks each page of a new buffer, and notes that the card has it.
func (m *Memory) Hold(name string, list PageList, writable bool) *Buffer {
	b := &Buffer{PageList: list, memory: m, name: name}
	m.Guard(func() {
		list.eachPage(0, list.Size, func(addr, length uint64) {
			b.touch(addr, length, writable)
			b.pages = append(b.pages, addr-addr%pageSize)
			m.held[addr-addr%pageSize]++
		})
	})
	return b
}

// Release ends a buffer, which may be nil.
func (b *Buffer) Release() {
	if b == nil {
		return
	}
	for _, page := range b.pages {
		if b.memory.held[page]--; b.memory.held[page] == 0 {
			delete(b.memory.held, page)
		}
	}
	b.pages = nil
}

func (b *Buffer) touch(addr, length uint64, write bool) []byte {
	page := b.memory.Span(addr-addr%pageSize, pageSize, write)
	if bytes.HasPrefix(page, []byte(Forbidden)) {
		stray("its %s leads to the page at %#x, which is marked %q", b.name, addr-addr%pageSize, Forbidden)
	}
	return page[addr%pageSize:][:length]
}

// At returns a part of the buffer that lies in one page.
func (b *Buffer) At(offset, length uint64, write bool) []byte {
	return b.touch(b.Addr(offset), length, write)
}

// Gather appends a part of the buffer.
func (b *Buffer) Gather(to Pieces, offset, length uint64, write bool) Pieces {
	b.eachPage(offset, length, func(addr, length uint64) { to = append(to, b.touch(addr, length, write)) })
	return to
}
