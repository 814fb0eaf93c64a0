package mlx5

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/mlx5/firmware"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

const recordSize = 8

// A umem is memory that commands name by a number.
type umem struct {
	id, length uint64
	writable   bool
	// users counts the queues in it, or is -1 while it is being deregistered. Guarded by umems.mu.
	users int
}

// umems are those of one context. They count their users, so that no pin rests on the firmware's count.
type umems struct {
	mu sync.Mutex
	// +checklocks:mu
	byID map[uint64]*umem
}

// prepareUmem follows devx_umem_get.
func prepareUmem(c driver.Call) error {
	// With a dma-buf, this is an offset into it.
	addr, u := c.Param(abi.ParamStart), &umem{length: c.Param(abi.ParamLength), writable: true}
	if !c.Has(abi.ParamBufferFD) {
		// NCCL puts a completion queue into a umem that it registers without the right to write.
		buffer := driver.Buffer{Addr: addr, Length: u.length, Writable: true, Tentative: c.Param(abi.ParamAccess)&abi.AccessWritable == 0}
		var err error
		if addr, err = c.Pin(buffer); errors.Is(err, unix.EFAULT) && buffer.Tentative {
			buffer.Writable, buffer.Tentative, u.writable = false, false, false
			addr, err = c.Pin(buffer)
		}
		if err != nil {
			return err
		}
	}
	u64.Put(c.Host(attrUmemAddr), addr)
	*c.State() = u
	return nil
}

func (m *umems) finishRegistration(c driver.Call) {
	u := (*c.State()).(*umem)
	u.id = driver.Answered(c, attrUmemID)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byID == nil {
		m.byID = make(map[uint64]*umem)
	}
	m.byID[u.id] = u
	c.Hold(ringSlot, func() { m.forget(u) })
}

func (m *umems) forget(u *umem) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byID[u.id] == u {
		delete(m.byID, u.id)
	}
}

func (m *umems) prepareDeregistration(c driver.Call) error {
	u := (*c.State()).(*umem)
	m.mu.Lock()
	defer m.mu.Unlock()
	if u.users > 0 {
		return unix.EBUSY
	}
	m.countLocked(c, u, -1)
	return nil
}

// countLocked adds to a umem's users, until the call fails or its object ends.
//
// +checklocks:m.mu
func (m *umems) countLocked(c driver.Call, u *umem, delta int) {
	u.users += delta
	c.Hold(ringSlot, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		u.users -= delta
	})
}

func (m *umems) useRings(c driver.Call, command []byte, r firmware.Rings, size uint64, written bool) error {
	if err := m.use(c, r.Umem.Get(command), r.Offset.Get(command), size, written); err != nil {
		return err
	}
	return m.use(c, r.RecordUmem.Get(command), r.RecordOffset.Get(command), recordSize, false)
}

// use keeps a range of a umem for the object that the call creates.
func (m *umems) use(c driver.Call, id, offset, size uint64, written bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch u := m.byID[id]; {
	case u == nil || u.users < 0:
		return refusal.Invalid("%#x is no umem of this context", id)
	case offset > u.length || size > u.length-offset:
		return refusal.Invalid("%d bytes at %d do not fit into a umem of %d", size, offset, u.length)
	case written && !u.writable:
		return refusal.Invalid("the card would write completions into a read-only umem")
	default:
		m.countLocked(c, u, 1)
		return nil
	}
}
