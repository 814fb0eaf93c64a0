//go:build image

package drivers

import (
	"encoding/binary"
	"math/bits"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
)

const pageSize = 4096

// kernel is the simulated host's side of one open uverbs file.
type kernel struct {
	t      *testing.T
	device device
	memory *os.File
	// sandbox is only there to check against: it tells what the provider asked for.
	sandbox *process

	objects map[uint32]*object
	fds     map[int32]*hostFile
	entries map[uint64]*entry
	umems   []*umem
	serial  uint32
	closed  bool

	// queuePins counts the pins whose length the driver worked out. The one with the
	// number overreach takes a page more.
	queuePins, overreach int
}

// device is a simulated driver with its card, after struct ib_device_ops. A
// handler fails through call.failIf.
type device interface {
	allocContext(*call)
	queryDevice(*call) deviceAttr
	allocPD(*call)
	regMR(c *call, iova uint64, pages *umem)
	createCQ(c *call, entries uint32)
	resizeCQ(c *call, entries uint32)
	pollCQ(*call)
	createQP(*call, qpAttr)
	modifyQP(*call)
	createSRQ(c *call, maxWR, maxSGE uint32)
	createWQ(*call)
	createFlow(*call)
	// method serves what the core does not.
	method(*call)
	mmap(k *kernel, offset, length uint64) (*entry, error)
}

// plainDevice holds the defaults.
type plainDevice struct{}

func (plainDevice) allocPD(*call)                  {}
func (plainDevice) regMR(*call, uint64, *umem)     {}
func (plainDevice) modifyQP(*call)                 {}
func (plainDevice) resizeCQ(c *call, _ uint32)     { c.unexpected() }
func (plainDevice) pollCQ(c *call)                 { c.unexpected() }
func (plainDevice) createSRQ(c *call, _, _ uint32) { c.unexpected() }
func (plainDevice) createWQ(c *call)               { c.unexpected() }
func (plainDevice) createFlow(c *call)             { c.unexpected() }
func (plainDevice) method(c *call)                 { c.unexpected() }

// mmap follows rdma_user_mmap_entry_get.
func (plainDevice) mmap(k *kernel, offset, length uint64) (*entry, error) {
	if e := k.entries[offset]; e != nil && e.length == length {
		return e, nil
	}
	return nil, unix.EINVAL
}

type object struct {
	kind   uint16
	number uint32
	// cleanups run when the object goes.
	cleanups []func()
	private  any
}

func (o *object) onDestroy(cleanup func()) { o.cleanups = append(o.cleanups, cleanup) }

func (o *object) destroy() {
	for _, cleanup := range o.cleanups {
		cleanup()
	}
}

// hostFile is what a host fd refers to.
type hostFile struct {
	kind string
	// users counts the objects that need the file.
	users int
}

// entry is a range that can be mapped.
type entry struct {
	length   uint64
	caching  string
	readOnly bool
	once     bool
	// allocated marks a ring in the kernel's own memory.
	allocated bool
}

const (
	cached    = "write-back"
	combining = "write-combining"
	uncached  = "uncached"
)

// newFD gives out numbers that no sandbox fd has.
func (k *kernel) newFD(kind string) int32 {
	fd := int32(100)
	for k.fds[fd] != nil {
		fd++
	}
	k.fds[fd] = &hostFile{kind: kind}
	return fd
}

// insert follows rdma_user_mmap_entry_insert_range, from a first offset on.
func (c *call) insert(first uint64, e entry) uint64 {
	offset := first
	for taken := true; taken; {
		taken = false
		for at, other := range c.entries {
			if at < offset+e.length && offset < at+other.length {
				offset, taken = at+other.length, true
			}
		}
	}
	c.entries[offset] = &e
	if c.object != nil {
		c.object.onDestroy(func() { delete(c.entries, offset) })
	}
	return offset
}

// Ioctl implements verbs.Host.Ioctl.
func (k *kernel) Ioctl(request []byte, _ bool) (err error) {
	c := &call{kernel: k, message: parse(k.memory, uint64(reflect.ValueOf(request).Pointer())), sent: k.sandbox.current}
	defer func() {
		failure := recover()
		if errno, ok := failure.(unix.Errno); ok {
			if err = errno; c.handleOut != nil {
				c.object.destroy()
			}
		} else if failure != nil {
			panic(failure)
		}
	}()
	c.dispatch()
	if c.handleOut != nil {
		handle := uint32(0)
		for k.objects[handle] != nil {
			handle++
		}
		k.objects[handle] = c.object
		c.handleOut(handle)
	}
	// Other methods give the id of the driver's output to attributes of their own.
	if c.kind < driverNS && c.kind != objectDM && c.method < driverNS {
		c.out(attrUHWOut, nil)
	}
	return nil
}

func (*kernel) FD() int { return -1 }

// Close implements verbs.Host.Close.
func (k *kernel) Close() {
	assert.Empty(k.t, k.objects, "the file was closed before its objects were destroyed")
	k.closed = true
}

// message is an ioctl's header and attributes, in someone's memory.
type message struct {
	memory       *os.File
	kind, method uint16
	attrs        map[uint16]wireAttr
}

type wireAttr struct {
	uverbsAttr
	at uint64
}

type uverbsAttr struct {
	ID, Len, Flags, _ uint16
	Data              uint64
}

func parse(memory *os.File, addr uint64) *message {
	header := decode[struct{ Length, Object, Method, NumAttrs uint16 }](peek(memory, addr, 8))
	m := &message{memory: memory, kind: header.Object, method: header.Method, attrs: make(map[uint16]wireAttr)}
	for i := range uint64(header.NumAttrs) {
		at := addr + 24 + 16*i
		attr := decode[uverbsAttr](peek(memory, at, 16))
		m.attrs[attr.ID] = wireAttr{attr, at}
	}
	return m
}

func (m *message) has(id uint16) bool { _, ok := m.attrs[id]; return ok }

func (m *message) input(id uint16) []byte {
	attr := m.attrs[id]
	if attr.Len <= 8 {
		return encode(attr.Data)[:attr.Len]
	}
	return peek(m.memory, attr.Data, int(attr.Len))
}

// call is one request on its way through the kernel.
type call struct {
	*kernel
	*message
	// sent is the provider's own request, or nil for one that the proxy made up.
	sent *message
	// read lists the inputs that the kernel has read.
	read []uint16

	object *object
	// handleOut is set if object is new.
	handleOut func(uint32)
}

func (c *call) failIf(failed bool, errno unix.Errno) {
	if failed {
		panic(errno)
	}
}

// violateIf fails the test, and the call.
func (c *call) violateIf(violated bool, errno unix.Errno, format string, args ...any) {
	if violated {
		c.t.Errorf("object %#x, method %#x: "+format, append([]any{c.kind, c.method}, args...)...)
		panic(errno)
	}
}

func (c *call) unexpected() {
	c.violateIf(true, unix.EOPNOTSUPP, "the simulation lacks this request: %v", c.attrs)
}

func (c *call) checkPointer(id uint16) {
	untranslated := c.sent != nil && c.sent.attrs[id].Data == c.attrs[id].Data
	c.violateIf(untranslated, unix.EFAULT, "attribute %#x points into the sandbox", id)
}

func (c *call) in(id uint16) []byte {
	if c.attrs[id].Len > 8 {
		c.checkPointer(id)
	}
	c.read = append(c.read, id)
	return c.input(id)
}

func (c *call) u32(id uint16) uint32 { return decode[uint32](c.in(id)) }

func (c *call) u64(id uint16) uint64 { return decode[uint64](c.in(id)) }

// out follows uverbs_copy_to.
func (c *call) out(id uint16, value any) {
	attr, ok := c.attrs[id]
	if !ok {
		return
	}
	if data := encode(value); attr.Len > 0 {
		c.checkPointer(id)
		c.poke(attr.Data, data[:min(len(data), int(attr.Len))])
	}
	const validOutput = 2
	c.poke(attr.at+4, encode(attr.Flags|validOutput))
}

func (c *call) poke(addr uint64, data []byte) {
	_, err := c.kernel.memory.WriteAt(data, int64(addr))
	c.violateIf(err != nil, unix.EFAULT, "cannot write to %#x: %v", addr, err)
}

// respond fills the driver's response.
func (c *call) respond(value any) { c.out(attrUHWOut, value) }

// request returns the driver's struct.
func request[T any](c *call) T { return decode[T](c.in(attrUHWIn)) }

// create starts an object. Its handle goes to report, if the call succeeds.
func (c *call) create(kind uint16, report func(handle uint32)) {
	c.serial++
	c.object, c.handleOut = &object{kind: kind, number: c.serial}, report
}

func (c *call) createIn(id uint16) {
	c.create(c.kind, func(handle uint32) { c.poke(c.attrs[id].at+8, encode(uint64(handle))) })
}

func (c *call) lookUp(kind uint16, handle uint64) {
	c.object = c.objects[uint32(handle)]
	c.failIf(c.object == nil, unix.ENOENT)
	c.failIf(c.object.kind != kind, unix.EINVAL)
}

func (c *call) destroy(id uint16) {
	handle := c.attrs[id].Data
	c.lookUp(c.kind, handle)
	c.object.destroy()
	delete(c.objects, uint32(handle))
}

func (c *call) createFD(id uint16, kind string) {
	c.poke(c.attrs[id].at+8, encode(int64(c.newFD(kind))))
}

// file follows fget, and the check of the file's type that comes after it.
func (c *call) file(fd int32, kind string) *hostFile {
	c.violateIf(c.sandbox.fds[fd] != nil, unix.EBADF, "fd %d is the sandbox's", fd)
	c.failIf(c.fds[fd] == nil, unix.EBADF)
	c.violateIf(c.fds[fd].kind != kind, unix.EINVAL, "fd %d is a %s, and not a %s", fd, c.fds[fd].kind, kind)
	return c.fds[fd]
}

// optionalFile checks an attribute that is an fd, if it is there.
func (c *call) optionalFile(id uint16, kind string) {
	if c.has(id) {
		c.file(int32(c.attrs[id].Data), kind)
	}
}

func (c *call) holdFile(fd int32, kind string) {
	f := c.file(fd, kind)
	f.users++
	c.object.onDestroy(func() { f.users-- })
}

// peek returns nothing if the memory is not there.
func peek(memory *os.File, addr uint64, length int) []byte {
	data := make([]byte, length)
	n, _ := memory.ReadAt(data, int64(addr))
	return data[:n]
}

// decode pads a short input with zeros.
func decode[T any](data []byte) (value T) {
	padded := append(slices.Clone(data), make([]byte, binary.Size(value))...)
	if _, err := binary.Decode(padded, binary.LittleEndian, &value); err != nil {
		panic(err)
	}
	return value
}

func encode(value any) []byte {
	if value == nil {
		return nil
	}
	data, err := binary.Append(nil, binary.LittleEndian, value)
	if err != nil {
		panic(err)
	}
	return data
}

func roundupPowOfTwo(n uint32) uint32 {
	if bits.OnesCount32(n) == 1 {
		return n
	}
	return 1 << (32 - bits.LeadingZeros32(n))
}

func pageAlign(n uint64) uint64 { return (n + pageSize - 1) &^ (pageSize - 1) }
