package pci

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const pageSize = 4096

// Witness hears what a function sees of the guest's memory.
type Witness interface {
	// Violation reports something that no driver or program should bring about.
	Violation(text string)
	// Holds answers a write to ReportRegister, with offsets into the guest's RAM.
	Holds(pages []uint64)
}

// window is a range of bus addresses that leads to RAM.
type window struct {
	addr, offset uint64
	ram          []byte
	// fileSize tells the guest's RAM from the smaller memory of a GPU.
	fileSize int64
	writable bool
}

// Memory is what QEMU lets a function reach: all of the guest's RAM or, behind an
// IOMMU, what the driver has mapped.
type Memory struct {
	witness Witness
	files   map[uint64][]byte // by inode
	windows []window          // by address
	// firstNode is the inode of the RAM that QEMU maps first. Another file of its size comes after it.
	firstNode uint64
	// held counts the live buffers in each page, by bus address.
	held map[uint64]int
}

func newMemory(witness Witness) Memory {
	return Memory{witness: witness, files: make(map[uint64][]byte), held: make(map[uint64]int)}
}

// Violation tells the witness of something wrong.
func (m *Memory) Violation(format string, args ...any) {
	m.witness.Violation(fmt.Sprintf(format, args...))
}

func (m *Memory) search(addr uint64) (int, bool) {
	return slices.BinarySearchFunc(m.windows, addr, func(w window, addr uint64) int { return cmp.Compare(w.addr, addr) })
}

func (m *Memory) windowAt(addr uint64) *window {
	i, exact := m.search(addr)
	if !exact {
		i--
	}
	if i < 0 || addr-m.windows[i].addr >= uint64(len(m.windows[i].ram)) {
		return nil
	}
	return &m.windows[i]
}

func (m *Memory) addWindow(addr, size uint64, file *os.File, offset uint64, writable bool) {
	defer file.Close()
	var stat unix.Stat_t
	err := unix.Fstat(int(file.Fd()), &stat)
	if err == nil && m.files[stat.Ino] == nil {
		m.files[stat.Ino], err = unix.Mmap(int(file.Fd()), 0, int(stat.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		m.Violation("cannot map the guest's RAM: %v", err)
		return
	}
	w := window{addr, offset, m.files[stat.Ino][offset:][:size], stat.Size, writable}
	if m.firstNode = cmp.Or(m.firstNode, stat.Ino); stat.Ino != m.firstNode {
		w.offset += uint64(len(m.files[m.firstNode]))
	}
	i, _ := m.search(addr)
	m.windows = slices.Insert(m.windows, i, w)
}

func (m *Memory) removeWindows(addr, size uint64) {
	first, _ := m.search(addr)
	end := first
	for ; end < len(m.windows) && m.windows[end].addr-addr < size; end++ {
		w := m.windows[end]
		for at := 0; at < len(w.ram) && len(m.held) > 0; at += pageSize {
			if m.held[w.addr+uint64(at)] > 0 {
				m.Violation("the page at %#x was unmapped while the card held it", w.addr+uint64(at))
				break
			}
		}
	}
	m.windows = slices.Delete(m.windows, first, end)
}

func (m *Memory) unmapFiles() {
	m.windows = nil
	for _, ram := range m.files {
		_ = unix.Munmap(ram)
	}
	clear(m.files)
}

func (m *Memory) heldOffsets() (offsets []uint64) {
	var ramSize int64
	for _, file := range m.files {
		ramSize = max(ramSize, int64(len(file)))
	}
	for addr := range m.held {
		if w := m.windowAt(addr); w != nil && w.fileSize == ramSize {
			offsets = append(offsets, w.offset+addr-w.addr)
		}
	}
	return offsets
}

// strayAccess is the value of the panic that ends an operation which strays.
type strayAccess string

func stray(format string, args ...any) { panic(strayAccess(fmt.Sprintf(format, args...))) }

// Guard runs an operation. A stray access ends it, and goes to the witness.
func (m *Memory) Guard(operation func()) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case strayAccess:
			m.witness.Violation(string(cause))
		default:
			panic(cause)
		}
	}()
	operation()
}

// Span returns the RAM at a bus address: length bytes, or fewer where a window
// ends. All DMA comes through here.
func (m *Memory) Span(addr, length uint64, write bool) []byte {
	w := m.windowAt(addr)
	if w == nil || write && !w.writable {
		stray("DMA of %d bytes at %#x (write: %t) is outside the card's mappings", length, addr, write)
	}
	ram := w.ram[addr-w.addr:]
	return ram[:min(length, uint64(len(ram)))]
}

// Gather appends the RAM behind a range of bus addresses.
func (m *Memory) Gather(to Pieces, addr, length uint64, write bool) Pieces {
	for end := addr + length; addr < end; {
		piece := m.Span(addr, end-addr, write)
		to, addr = append(to, piece), addr+uint64(len(piece))
	}
	return to
}

// Load returns a copy of a range of bus addresses.
func (m *Memory) Load(addr, length uint64) []byte {
	return slices.Concat(m.Gather(nil, addr, length, false)...)
}

// Pieces is memory that need not be contiguous.
type Pieces [][]byte

// Len returns the number of bytes.
func (p Pieces) Len() (n uint64) {
	for _, piece := range p {
		n += uint64(len(piece))
	}
	return n
}

// Fill copies all of from, for which p must have room.
func (p Pieces) Fill(from Pieces) {
	var room []byte
	for _, piece := range from {
		for len(piece) > 0 {
			for len(room) == 0 {
				room, p = p[0], p[1:]
			}
			n := copy(room, piece)
			room, piece = room[n:], piece[n:]
		}
	}
}
