package fakeverbs

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/paging"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// The sandbox's addresses and fds lie where the host has none, so one that gets
// through is noticed.
const (
	// ScratchAddr is where a Thread has its scratch memory.
	ScratchAddr = 0x00a5_0000_0000_0000
	// Unmapped is an address that no task maps.
	Unmapped  = ScratchAddr + 1<<30
	firstPage = ScratchAddr + 1<<32

	scratchSize = 320 << 10
	firstFD     = 3
	firstHostFD = 1 << 20
)

// Layout says how Map lays pages out.
type Layout uint8

// The layouts, which may be combined.
const (
	// Scattered pages need a mirror.
	Scattered Layout = 1 << iota
	ReadOnly
)

// Task is a process: an address space and a table of fds. It starts with every
// capability and no RLIMIT_MEMLOCK.
type Task struct {
	// MemlockLimit and Dropped must not change while a request runs.
	MemlockLimit uint64
	Dropped      []int

	w   *World
	pid int32
	// World.mu guards the rest.
	pages map[uint64]page
	next  uint64
	fds   map[int32]*hostFD
}

type page struct {
	frame    uint64
	readOnly bool
	// absent says that a pin must be allowed to commit it, as after a fork.
	absent bool
}

// hostFD is a file of the host that a task has an fd for.
type hostFD struct {
	number int32
	kind   abi.FDKind
	// A file of events has the host that made it, and closed once it is installed.
	host   *Host
	closed func()
	// It stays open while it is installed or borrowed.
	installed bool
	borrows   int
}

// NewTask starts a process.
func (w *World) NewTask() *Task {
	w.mu.Lock()
	defer w.mu.Unlock()
	t := &Task{
		MemlockLimit: pin.Unlimited, w: w, pid: int32(len(w.tasks) + 1),
		pages: make(map[uint64]page), next: firstPage, fds: make(map[int32]*hostFD),
	}
	w.tasks = append(w.tasks, t)
	return t
}

// Map maps new pages, with a gap after them. They can be pinned. To a copy they
// read as zeros, and forget what is written.
func (t *Task) Map(length uint64, layout Layout) (addr uint64) {
	t.w.mu.Lock()
	defer t.w.mu.Unlock()
	frames := make([]uint64, (length+pageSize-1)/pageSize)
	for i := range frames {
		frames[i] = t.w.store.allocLocked()
	}
	slices.Sort(frames)
	if layout&Scattered != 0 {
		slices.Reverse(frames)
	}
	addr, t.next = t.next, t.next+uint64(len(frames)+1)*pageSize
	for i, n := range frames {
		t.pages[addr+uint64(i)*pageSize] = page{frame: n, readOnly: layout&ReadOnly != 0}
	}
	return addr
}

// Unmap gives pages back to the allocator, unless they are pinned.
func (t *Task) Unmap(addr, length uint64) {
	t.w.mu.Lock()
	defer t.w.mu.Unlock()
	for at := addr; at < addr+length; at += pageSize {
		if p, ok := t.pages[at]; ok {
			delete(t.pages, at)
			t.w.store.unmapLocked(p.frame)
		}
	}
}

// Fork starts a process with new pages at the same addresses, and no fds.
func (t *Task) Fork() *Task {
	child := t.w.NewTask()
	t.w.mu.Lock()
	defer t.w.mu.Unlock()
	child.next = t.next
	for _, at := range slices.Sorted(maps.Keys(t.pages)) {
		child.pages[at] = page{frame: t.w.store.allocLocked(), readOnly: t.pages[at].readOnly, absent: true}
	}
	return child
}

// Frames returns the frames behind the mapped pages of a range.
func (t *Task) Frames(addr, length uint64) (frames []uint64) {
	t.w.mu.Lock()
	defer t.w.mu.Unlock()
	for at := addr - addr%pageSize; at < addr+length; at += pageSize {
		if p, ok := t.pages[at]; ok {
			frames = append(frames, p.frame)
		}
	}
	return frames
}

// AddressSpace implements pin.Source.AddressSpace.
func (t *Task) AddressSpace() any { return t }

// Process implements pin.Source.Process.
func (t *Task) Process() (int32, string) { return t.pid, "fake" }

// Memlock implements pin.Source.Memlock.
func (t *Task) Memlock() uint64 { return t.MemlockLimit }

// Wait implements pin.Waiter.Wait.
func (t *Task) Wait(wake <-chan struct{}) error {
	if err := t.w.step(Wait, nil); err != nil {
		return err
	}
	<-wake
	return nil
}

// Sleep implements pin.Waiter.Sleep.
func (*Task) Sleep() {}

// Wake implements pin.Waiter.Wake.
func (*Task) Wake() {}

// Pin implements pin.Source.Pin. A failing hook takes effect after the first page.
func (t *Task) Pin(runs []pin.Run, start, length uint64, writable bool, allow func(pin.Copy) bool) ([]pin.Run, error) {
	err := t.w.step(Pin, nil)
	t.w.mu.Lock()
	defer t.w.mu.Unlock()
	s := t.w.store
	for at := start; at < start+length && (err == nil || at == start); at += pageSize {
		p, ok := t.pages[at]
		if !ok || (writable && p.readOnly) {
			return runs, unix.EFAULT
		}
		if p.absent {
			if !allow(pin.Copy{Covers: pageSize, Commits: pageSize, Holds: pageSize}) {
				break
			}
			p.absent = false
			t.pages[at] = p
		}
		s.pinLocked(p.frame)
		offset := p.frame * pageSize
		runs = append(runs, pin.Run{Store: s, Offset: offset, Length: pageSize, Addr: addressOf(s.memory) + uintptr(offset)})
	}
	return runs, err
}

// Capable implements verbs.Task.Capable.
func (t *Task) Capable(capability int) bool { return !slices.Contains(t.Dropped, capability) }

// OpenFD opens a file that is not one of events.
func (t *Task) OpenFD(kind abi.FDKind) int32 {
	t.w.mu.Lock()
	defer t.w.mu.Unlock()
	return t.installLocked(t.w.newHostFDLocked(kind, nil))
}

func (w *World) newHostFDLocked(kind abi.FDKind, host *Host) *hostFD {
	fd := &hostFD{number: w.nextHostFD, kind: kind, host: host}
	w.nextHostFD++
	w.hostFDs[fd.number] = fd
	return fd
}

func (t *Task) installLocked(file *hostFD) int32 {
	fd := int32(firstFD)
	for t.fds[fd] != nil {
		fd++
	}
	t.fds[fd], file.installed = file, true
	return fd
}

// CloseFD closes an fd, if it is open.
func (t *Task) CloseFD(fd int32) {
	t.w.mu.Lock()
	file := t.fds[fd]
	delete(t.fds, fd)
	t.w.mu.Unlock()
	if file != nil {
		t.w.drop(file, func() { file.installed = false })
	}
}

// drop gives up one reference to a file, and closes it after the last.
func (w *World) drop(file *hostFD, reference func()) {
	w.mu.Lock()
	reference()
	if file.borrows < 0 {
		w.violateLocked("host fd %d was released twice", file.number)
	}
	last := !file.installed && file.borrows == 0
	if last {
		delete(w.hostFDs, file.number)
	}
	w.mu.Unlock()
	if last && file.closed != nil {
		file.closed()
	}
}

func (t *Task) eventFDsLocked() (fds []int32) {
	for fd, file := range t.fds {
		if file.kind == abi.FDEvents {
			fds = append(fds, fd)
		}
	}
	return fds
}

func (t *Task) closeEventFDs() {
	t.w.mu.Lock()
	fds := t.eventFDsLocked()
	t.w.mu.Unlock()
	for _, fd := range fds {
		t.CloseFD(fd)
	}
}

// BorrowFD implements verbs.Task.BorrowFD.
func (t *Task) BorrowFD(fd int32, kind abi.FDKind) (int32, func(), error) {
	if err := t.w.step(BorrowFD, nil); err != nil {
		return 0, nil, err
	}
	t.w.mu.Lock()
	defer t.w.mu.Unlock()
	file := t.fds[fd]
	switch {
	case file == nil:
		return 0, nil, unix.EBADF
	case kind == abi.FDInode:
		// Any file has an inode, and the host gets a stand-in for it.
		file = t.w.newHostFDLocked(kind, nil)
	case file.kind != kind:
		return 0, nil, unix.EINVAL
	}
	file.borrows++
	return file.number, func() { t.w.drop(file, func() { file.borrows-- }) }, nil
}

// InstallEvents implements verbs.Task.InstallEvents.
func (t *Task) InstallEvents(number int32, _ bool, closed func()) (int32, func(), error) {
	err := t.w.step(InstallFD, nil)
	t.w.mu.Lock()
	file := t.w.hostFDs[number]
	if file == nil || file.kind != abi.FDEvents || file.closed != nil {
		t.w.violateLocked("the task was given fd %d of the Sentry, which is no new file of events", number)
		file, err = &hostFD{}, unix.EBADF
	}
	file.closed = closed
	if err != nil {
		t.w.mu.Unlock()
		t.w.drop(file, func() {})
		return 0, nil, err
	}
	defer t.w.mu.Unlock()
	fd := t.installLocked(file)
	return fd, func() { t.CloseFD(fd) }, nil
}

// Thread is a thread of a task, with scratch memory of its own at ScratchAddr.
// The scratch memory cannot be pinned.
type Thread struct {
	*Task
	Scratch []byte
}

var _ verbs.Task = (*Thread)(nil)

// NewThread starts a thread.
func (t *Task) NewThread() *Thread { return &Thread{Task: t, Scratch: make([]byte, scratchSize)} }

// CopyIn implements verbs.Task.CopyIn.
func (t *Thread) CopyIn(addr uint64, dst []byte) error {
	src, err := t.reach(CopyIn, addr, uint64(len(dst)))
	if err == nil {
		clear(dst[copy(dst, src):])
	}
	return err
}

// CopyOut implements verbs.Task.CopyOut.
func (t *Thread) CopyOut(addr uint64, src []byte) error {
	dst, err := t.reach(CopyOut, addr, uint64(len(src)))
	copy(dst, src)
	return err
}

// reach returns the scratch memory at an address, or nil for mapped pages.
func (t *Thread) reach(step Step, addr, length uint64) ([]byte, error) {
	if err := t.w.step(step, nil); err != nil || length == 0 {
		return nil, err
	}
	if offset := addr - ScratchAddr; offset < scratchSize && length <= scratchSize-offset {
		return t.Scratch[offset : offset+length], nil
	}
	t.w.mu.Lock()
	defer t.w.mu.Unlock()
	for done := uint64(0); done < addr%pageSize+length; done += pageSize {
		if p, ok := t.pages[addr-addr%pageSize+done]; !ok || (step == CopyOut && p.readOnly) {
			return nil, unix.EFAULT
		}
	}
	return nil, nil
}

// Memory implements verbs.Task.Memory. No shadow serves the fakes.
func (*Task) Memory() paging.Memory { return nil }
