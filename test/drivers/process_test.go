//go:build image

package drivers

import (
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/paging"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// The client maps the arena, a memory file, at arenaBase. Whatever it allocates by
// pages is there, and can be pinned.
const (
	arenaName = "sandbox-memory"
	arenaBase = 0x2000_0000_0000
	arenaSize = 1 << 30
	// firstFD is above the client's own fds, and the simulated host's.
	firstFD = 600
)

// process stands in for the Sentry's view of the client: it is the proxy's Task.
type process struct {
	t       *testing.T
	host    *kernel
	options driver.Options
	dropped []int

	memory  *os.File
	arena   []byte
	arenaFD int
	// blocks holds the length of each allocation, by offset. A gap follows each.
	blocks map[uint64]uint64
	next   uint64
	// pins counts references by the offset of the page.
	pins map[uint64]int
	fds  map[int32]*sandboxFile
	// current is the request that is being served.
	current *message
}

type sandboxFile struct {
	hostFD int32
	kind   abi.FDKind
	refs   int
	closed func()
}

func (p *process) allocate(length uint64) uint64 {
	offset := p.next
	p.blocks[offset] = pageAlign(length)
	p.next += pageAlign(length) + pageSize
	return arenaBase + offset
}

func (p *process) AddressSpace() any           { return p }
func (*process) Process() (int32, string)      { return 1, "client" }
func (*process) Memlock() uint64               { return pin.Unlimited }
func (*process) Kind() pin.Kind                { return pin.Memory }
func (p *process) FD() int                     { return p.arenaFD }
func (*process) Sleep()                        {}
func (*process) Wake()                         {}
func (p *process) Capable(capability int) bool { return !slices.Contains(p.dropped, capability) }

func (*process) Memory() paging.Memory { return nil }

func (*process) Wait(wake <-chan struct{}) error {
	<-wake
	return nil
}

func (p *process) Pin(runs []pin.Run, start, length uint64, _ bool, _ func(pin.Copy) bool) ([]pin.Run, error) {
	offset := start - arenaBase
	for block, size := range p.blocks {
		if block <= offset && offset < block+size && length <= block+size-offset {
			for page := offset; page < offset+length; page += pageSize {
				p.pins[page]++
			}
			return append(runs, pin.Run{Store: p, Offset: offset, Length: length, Addr: reflect.ValueOf(p.arena[offset:]).Pointer()}), nil
		}
	}
	return runs, pin.Inaccessible
}

func (p *process) Unpin(offset, length uint64) {
	for page := offset; page < offset+length; page += pageSize {
		if p.pins[page]--; p.pins[page] == 0 {
			delete(p.pins, page)
			reached := slices.ContainsFunc(p.host.umems, func(u *umem) bool { return u.start <= page && page < u.end })
			assert.False(p.t, reached, "the page at %#x was unpinned while the card can reach it", arenaBase+page)
		}
	}
}

func (p *process) CopyIn(addr uint64, dst []byte) error {
	if _, err := p.memory.ReadAt(dst, int64(addr)); err != nil {
		return unix.EFAULT
	}
	return nil
}

func (p *process) CopyOut(addr uint64, src []byte) error {
	if _, err := p.memory.WriteAt(src, int64(addr)); err != nil {
		return unix.EFAULT
	}
	return nil
}

func (p *process) BorrowFD(fd int32, kind abi.FDKind) (int32, func(), error) {
	switch f := p.fds[fd]; {
	case f == nil:
		return 0, nil, unix.EBADF
	case f.kind != kind:
		return 0, nil, unix.EINVAL
	default:
		f.refs++
		return f.hostFD, func() { p.drop(f) }, nil
	}
}

func (p *process) InstallEvents(hostFD int32, _ bool, closed func()) (int32, func(), error) {
	assert.Contains(p.t, p.host.fds, hostFD)
	fd := p.install(hostFD, abi.FDEvents, closed)
	return fd, func() { p.closeFD(fd) }, nil
}

func (p *process) install(hostFD int32, kind abi.FDKind, closed func()) int32 {
	fd := int32(firstFD)
	for p.fds[fd] != nil {
		fd++
	}
	p.fds[fd] = &sandboxFile{hostFD: hostFD, kind: kind, refs: 1, closed: closed}
	return fd
}

func (p *process) closeFD(fd int32) {
	if f := p.fds[fd]; assert.NotNil(p.t, f, "fd %d is not open", fd) {
		delete(p.fds, fd)
		p.drop(f)
	}
}

func (p *process) drop(f *sandboxFile) {
	if f.refs--; f.refs == 0 {
		assert.Zero(p.t, p.host.fds[f.hostFD].users, "a %s was closed under an object that needs it", p.host.fds[f.hostFD].kind)
		delete(p.host.fds, f.hostFD)
		f.closed()
	}
}
