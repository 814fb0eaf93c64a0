//go:build image

package drivers

import (
	"slices"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
)

// mlx5 simulates drivers/infiniband/hw/mlx5.
type mlx5 struct {
	plainDevice
	// staticUARs is a kernel from before UAR objects.
	staticUARs bool

	devx      bool
	doorbells map[uint64]*doorbellPage
	allocated map[uint64]bool
}

type doorbellPage struct {
	pages *umem
	refs  int
}

type mlx5CQ struct {
	ring             *umem
	entries, cqeSize uint32
}

// The values that the client sends, and that must arrive as they are.
const (
	dcAccessKey  = 0x0123456789abcdef
	rssKeyByte   = 0x5a
	dmabufOffset = 0x3000
)

func (d *mlx5) allocContext(c *call) {
	req := request[struct {
		Total, LowLatency, Flags, CompMask uint32
		_, LibCaps                         uint64
	}](c)
	d.devx, d.doorbells, d.allocated = req.Flags&1 != 0, make(map[uint64]*doorbellPage), make(map[uint64]bool)
	resp := struct {
		QPTableSize, BFRegSize, TotalBFRegs, CacheLine uint32
		MaxSendDesc, MaxRecvDesc                       uint16
		MaxSendWQEBB, MaxRecvWR, MaxSRQWR              uint32
		Ports, _                                       uint16
		CompMask, ResponseLength                       uint32
		CQEVersion, TakesUHW, _, ClockInfoVersions     uint8
		_                                              uint64
		LogUARSize, UARsPerPage, DynamicBFRegs, _      uint32
	}{
		QPTableSize: 1 << 17, BFRegSize: 512, CacheLine: 64, MaxSendDesc: 1024, MaxRecvDesc: 512,
		MaxSendWQEBB: 1 << 15, MaxRecvWR: 1 << 15, MaxSRQWR: 1 << 15, Ports: 1, CompMask: 1, ResponseLength: 72,
		CQEVersion: 1, TakesUHW: 3, ClockInfoVersions: 1, LogUARSize: 12, UARsPerPage: 1,
	}
	if d.staticUARs {
		resp.TotalBFRegs, resp.DynamicBFRegs = req.Total, 1024
	}
	c.respond(resp)
}

func (*mlx5) queryDevice(*call) deviceAttr {
	return deviceAttr{MaxQP: 1 << 17, MaxQPWR: 1 << 15, MaxSGE: 30, MaxCQE: 1<<22 - 1, MaxSRQWR: 1<<15 - 1, MaxSRQSGE: 31, Ports: 1}
}

// mapDoorbell follows mlx5_ib_db_map_user. All of a sandbox is one mm to it.
func (d *mlx5) mapDoorbell(c *call, record uint64) {
	virt, sent := record&^(pageSize-1), c.asSent(record)
	page := d.doorbells[virt]
	if page == nil {
		page = &doorbellPage{pages: c.queueGet(virt, sent&^(pageSize-1), pageSize, false, 0)}
		d.doorbells[virt] = page
	}
	assert.Equal(c.t, sent, arenaBase+page.pages.start+record%pageSize, "the doorbell record that the card reads")
	page.refs++
	c.object.onDestroy(func() {
		if page.refs--; page.refs == 0 {
			delete(d.doorbells, virt)
			c.release(page.pages)
		}
	})
}

func (d *mlx5) createCQ(c *call, entries uint32) {
	cmd := request[struct {
		Buf, DB uint64
		CQESize uint32
	}](c)
	c.failIf(cmd.CQESize != 64 && cmd.CQESize != 128, unix.EINVAL)
	entries = roundupPowOfTwo(entries + 1)
	c.object.private = &mlx5CQ{c.ringGet(cmd.Buf, uint64(entries*cmd.CQESize), true), entries, cmd.CQESize}
	d.mapDoorbell(c, cmd.DB)
	c.respondEntries(entries - 1)
	c.respond(c.object.number)
}

func (*mlx5) resizeCQ(c *call, entries uint32) {
	cq := c.object.private.(*mlx5CQ)
	if entries = roundupPowOfTwo(entries + 1); entries == cq.entries {
		return
	}
	cmd := request[struct {
		Buf     uint64
		CQESize uint16
	}](c)
	ring := c.ringGet(cmd.Buf, uint64(cmd.CQESize)*uint64(entries), true)
	// The card ends the old ring with an entry that says so.
	const resizeOpcode = 5
	c.dma(cq.ring, int(cq.cqeSize)-1, uint8(resizeOpcode<<4))
	c.release(cq.ring)
	cq.ring, cq.entries = ring, entries
}

func (d *mlx5) createSRQ(c *call, maxWR, maxSGE uint32) {
	cmd := request[struct{ Buf, DB uint64 }](c)
	const nextSegment, dataSegment = 16, 16
	descSize := max(32, roundupPowOfTwo(nextSegment+maxSGE*dataSegment))
	c.ringGet(cmd.Buf, uint64(roundupPowOfTwo(maxWR+1)*descSize), false)
	d.mapDoorbell(c, cmd.DB)
	c.respond(c.object.number)
}

func (d *mlx5) createWQ(c *call) {
	cmd := request[struct {
		Buf, DB      uint64
		Count, Shift uint32
	}](c)
	c.ringGet(cmd.Buf, uint64(cmd.Count<<cmd.Shift), false)
	d.mapDoorbell(c, cmd.DB)
}

func (d *mlx5) createQP(c *call, attr qpAttr) {
	if attr.indTable {
		cmd := request[struct {
			Fields           uint64
			Function, KeyLen uint8
			_                [6]uint8
			Key              [40]uint8
		}](c)
		assert.NotZero(c.t, cmd.Fields)
		assert.Equal(c.t, slices.Repeat([]byte{rssKeyByte}, int(cmd.KeyLen)), cmd.Key[:])
		return
	}
	cmd := request[struct {
		Buf, DB                          uint64
		SQCount, RQCount, RQShift, Flags uint32
		_                                [2]uint32
		SQBufOrKey                       uint64
	}](c)
	const typeDCT = 1 << 4
	if cmd.Flags&typeDCT != 0 {
		assert.Equal(c.t, uint64(dcAccessKey), cmd.SQBufOrKey)
		return
	}
	if attr.kind == qpXRCRecv {
		return
	}
	var rqCount, rqShift uint32
	if attr.kind != qpXRCSend && !attr.srq && attr.MaxRecvWR != 0 {
		rqCount, rqShift = cmd.RQCount, cmd.RQShift
	}
	c.failIf(cmd.RQCount != rqCount || cmd.RQShift != rqShift, unix.EINVAL)
	bufSize, sqBufSize := rqCount<<rqShift+cmd.SQCount<<6, uint32(0)
	if attr.kind == qpRawPacket || attr.sourceQPN {
		bufSize, sqBufSize = rqCount<<rqShift, cmd.SQCount<<6
	}
	if bufSize != 0 {
		c.ringGet(cmd.Buf, uint64(bufSize), false)
	}
	d.mapDoorbell(c, cmd.DB)
	if sqBufSize != 0 {
		c.ringGet(cmd.SQBufOrKey, uint64(sqBufSize), false)
	}
}

func (*mlx5) createFlow(c *call) {
	cmd := request[struct {
		Elements, _ uint32
		Counters    uint64
		Count       uint32
	}](c)
	c.failIf(cmd.Elements != 1, unix.EINVAL)
	sent := c.asSent(cmd.Counters)
	c.violateIf(sent == cmd.Counters, unix.EFAULT, "%#x is the sandbox's address", sent)
	assert.Equal(c.t, peek(c.sent.memory, sent, int(cmd.Count)*8), peek(c.kernel.memory, cmd.Counters, int(cmd.Count)*8))
}

const (
	mlx5DEVX = driverNS + iota
	mlx5DEVXObject
	mlx5Umem
	_
	mlx5CommandFD
	mlx5EventFD
	mlx5VAR
	mlx5Pacing
	mlx5UAR
)

// Entries for device memory and for objects start at these.
const (
	mlx5DeviceMemory = 8 << 16 * pageSize
	mlx5ObjectPages  = 9 << 16 * pageSize
)

// mlx5Offset follows mlx5_entry_to_mmap_offset.
func mlx5Offset(key uint64) uint64 {
	command, index := key/pageSize>>16, key/pageSize&0xffff
	return (index>>8<<16 | command<<8 | index&0xff) * pageSize
}

func (d *mlx5) method(c *call) {
	const ns = driverNS
	switch [2]uint16{c.kind, c.method} {
	case [2]uint16{mlx5UAR, ns}:
		c.createIn(ns)
		page := entry{length: pageSize, caching: []string{combining, uncached}[c.u32(ns+1)]}
		c.out(ns+2, mlx5Offset(c.insert(mlx5ObjectPages, page)))
		c.out(ns+3, uint32(pageSize))
		c.out(ns+4, c.object.number)
	case [2]uint16{mlx5VAR, ns}:
		c.createIn(ns)
		c.out(ns+1, mlx5Offset(c.insert(mlx5ObjectPages, entry{length: pageSize, caching: uncached})))
		c.out(ns+2, uint32(pageSize))
		c.out(ns+3, c.object.number)
	case [2]uint16{mlx5Pacing, ns}:
		c.createIn(ns)
		c.out(ns+3, uint16(1))
	case [2]uint16{objectDM, 0}:
		c.createIn(0)
		c.object.private = deviceBytes(c.u64(1))
		key := c.insert(mlx5DeviceMemory, entry{length: pageAlign(c.u64(1)), caching: combining})
		c.out(ns, uint64(0))
		c.out(ns+1, uint16(key/pageSize))
	case [2]uint16{mlx5UAR, ns + 1}, [2]uint16{mlx5VAR, ns + 1}, [2]uint16{mlx5Pacing, ns + 1},
		[2]uint16{mlx5Umem, ns + 1}, [2]uint16{mlx5DEVXObject, ns + 1}:
		c.destroy(ns)
	default:
		c.violateIf(c.sandbox.options.DEVX == driver.DEVXOff, unix.EINVAL, "DEVX is off")
		d.devxMethod(c)
	}
}

func (d *mlx5) devxMethod(c *call) {
	const ns = driverNS
	// The firmware answers with success and zeros.
	execute := func(in, out uint16) {
		assert.Equal(c.t, c.sent.input(in), c.in(in))
		c.out(out, make([]byte, c.attrs[out].Len))
	}
	if c.kind == mlx5DEVX && c.method == ns {
		execute(ns, ns+1)
		return
	}
	c.failIf(!d.devx, unix.EINVAL)
	switch [2]uint16{c.kind, c.method} {
	case [2]uint16{mlx5DEVX, ns + 2}:
		c.out(ns+1, uint32(1))
	case [2]uint16{mlx5DEVX, ns + 3}:
		c.optionalFile(ns, "DEVX events")
		if c.has(ns + 3) {
			c.file(int32(c.u32(ns+3)), "eventfd")
		}
	case [2]uint16{mlx5DEVXObject, ns}:
		c.createIn(ns)
		execute(ns+1, ns+2)
	case [2]uint16{mlx5DEVXObject, ns + 2}, [2]uint16{mlx5DEVXObject, ns + 3}:
		execute(ns+1, ns+2)
	case [2]uint16{mlx5DEVXObject, ns + 4}:
		c.optionalFile(ns+2, "DEVX answers")
	case [2]uint16{mlx5Umem, ns}:
		c.createIn(ns)
		if c.has(ns + 6) {
			assert.Equal(c.t, uint64(dmabufOffset), c.u64(ns+1))
			assert.NotZero(c.t, c.attrs[ns+6].Flags&1, "an older kernel would skip the fd, and pin at the offset")
			c.holdFile(int32(c.attrs[ns+6].Data), "dma-buf")
			c.object.private = deviceBytes(c.u64(ns + 2))
		} else {
			// A card writes completions into a umem whatever its access flags are.
			c.ringGet(c.u64(ns+1), c.u64(ns+2), true)
		}
		c.out(ns+4, c.object.number)
	case [2]uint16{mlx5CommandFD, ns}:
		c.createFD(ns, "DEVX answers")
	case [2]uint16{mlx5EventFD, ns}:
		c.createFD(ns, "DEVX events")
	default:
		c.unexpected()
	}
}

// mmap follows mlx5_ib_mmap.
func (d *mlx5) mmap(k *kernel, offset, length uint64) (*entry, error) {
	pgoff := offset / pageSize
	command, index := pgoff>>8&0xff, pgoff&0xff|pgoff>>16&0xff<<8
	switch {
	case command > 7:
		return d.plainDevice.mmap(k, (command<<16|index)*pageSize, length)
	case length != pageSize:
	case command == 5:
		return &entry{caching: uncached, readOnly: true}, nil
	case command == 7:
		return &entry{caching: cached, readOnly: true}, nil
	case !d.staticUARs:
	case command == 0 || command == 2:
		return &entry{caching: combining}, nil
	case command == 3:
		return &entry{caching: uncached}, nil
	case command == 6 && !d.allocated[index]:
		d.allocated[index] = true
		return &entry{caching: combining, once: true}, nil
	}
	return nil, unix.EINVAL
}
