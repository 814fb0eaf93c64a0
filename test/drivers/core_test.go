//go:build image

package drivers

import "golang.org/x/sys/unix"

// This file simulates drivers/infiniband/core, as far as the providers use it.

const (
	objectDevice = iota
	objectPD
	_
	objectCQ
	objectQP
	objectSRQ
	objectAH
	objectMR
	_
	objectFlow
	objectXRCD
	objectIndTable
	objectWQ
	_
	objectDM
	objectCounters
	objectAsyncEvent
)

const (
	driverNS   = 0x1000
	attrUHWIn  = driverNS
	attrUHWOut = driverNS + 1

	qpRC        = 2
	qpRawPacket = 8
	qpXRCSend   = 9
	qpXRCRecv   = 10
	qpDriver    = 0xff

	// writeAccess is what makes ib_access_writable true.
	writeAccess = 1 | 2 | 8 | 16
)

type qpCap struct{ MaxSendWR, MaxRecvWR, MaxSendSGE, MaxRecvSGE, MaxInline uint32 }

type qpAttr struct {
	qpCap
	kind                     uint32
	srq, indTable, sourceQPN bool
}

// deviceAttr is struct ib_uverbs_query_device_resp.
type deviceAttr struct {
	_                           [3]uint64
	MaxMRSize, PageSizeCap      uint64
	_                           [3]uint32
	MaxQP, MaxQPWR, _           uint32
	MaxSGE, MaxSGERead          uint32
	MaxCQ, MaxCQE               uint32
	_                           [19]uint32
	MaxSRQ, MaxSRQWR, MaxSRQSGE uint32
	_                           [3]uint8
	Ports                       uint8
	_                           [4]uint8
}

func (c *call) dispatch() {
	switch [2]uint16{c.kind, c.method} {
	case [2]uint16{objectDevice, 0}:
		c.command()
	case [2]uint16{objectDevice, 2}:
		const active, infiniBand = 4, 1
		c.out(1, [48]uint8{26: active, 37: infiniBand})
	case [2]uint16{objectDevice, 3}:
		c.device.allocContext(c)
		c.out(0, uint32(8))
		c.out(1, uint64(1))
	case [2]uint16{objectAsyncEvent, 0}:
		c.createFD(0, "async events")
	case [2]uint16{objectCQ, 0}:
		c.optionalFile(3, "completion channel")
		c.optionalFile(7, "async events")
		c.createIn(0)
		c.device.createCQ(c, c.u32(1))
	case [2]uint16{objectQP, 0}:
		c.optionalFile(12, "async events")
		c.createIn(0)
		attr := qpAttr{qpCap: decode[qpCap](c.in(8)), kind: c.u32(9), srq: c.has(3), indTable: c.has(6), sourceQPN: c.has(11)}
		c.device.createQP(c, attr)
		c.out(13, attr.qpCap)
		c.out(14, c.object.number)
	case [2]uint16{objectSRQ, 0}:
		c.optionalFile(10, "async events")
		c.createIn(0)
		c.device.createSRQ(c, c.u32(5), c.u32(6))
		c.out(11, c.u32(5))
		c.out(12, c.u32(6))
		c.out(13, c.object.number)
	case [2]uint16{objectWQ, 0}:
		c.optionalFile(5, "async events")
		c.createIn(0)
		c.device.createWQ(c)
		c.out(9, c.u32(6))
		c.out(10, c.u32(7))
		c.out(11, c.object.number)
	case [2]uint16{objectMR, 4}:
		c.createIn(0)
		c.holdFile(int32(c.u32(5)), "dma-buf")
		c.object.private = deviceBytes(c.u64(3))
		c.out(7, c.object.number)
		c.out(8, c.object.number)
	case [2]uint16{objectCounters, 0}:
		c.createIn(0)
	case [2]uint16{objectCQ, 1}, [2]uint16{objectQP, 1}, [2]uint16{objectSRQ, 1}, [2]uint16{objectWQ, 1}:
		c.destroy(0)
		c.out(1, uint64(0))
	case [2]uint16{objectPD, 0}, [2]uint16{objectAH, 0}, [2]uint16{objectMR, 1}, [2]uint16{objectFlow, 0}, [2]uint16{objectXRCD, 0},
		[2]uint16{objectIndTable, 0}, [2]uint16{objectDM, 1}, [2]uint16{objectCounters, 1}:
		c.destroy(0)
	default:
		c.device.method(c)
	}
}

// deviceBytes is the private part of an object that stands for a device's memory.
type deviceBytes uint64

// The write commands.
const (
	extended = 1 << 31

	cmdQueryDevice    = 1
	cmdAllocPD        = 3
	cmdCreateAH       = 5
	cmdRegMR          = 9
	cmdReregMR        = 11
	cmdCreateChannel  = 17
	cmdResizeCQ       = 19
	cmdPollCQ         = 21
	cmdModifyQP       = 26
	cmdOpenXRCD       = 37
	cmdCreateFlow     = 50
	cmdCreateIndTable = 55
)

type regionRequest struct {
	Start, Length, IOVA uint64
	PD, Access          uint32
}

// command serves INVOKE_WRITE.
func (c *call) command() {
	const coreIn, coreOut, number = 0, 1, 2
	in := c.in(coreIn)
	handleAt := func(word int) func(uint32) {
		return func(handle uint32) {
			resp := [4]uint32{c.object.number, c.object.number, c.object.number, c.object.number}
			resp[word] = handle
			c.out(coreOut, resp)
		}
	}
	switch c.u32(number) {
	case cmdQueryDevice:
		c.out(coreOut, c.device.queryDevice(c))
	case cmdQueryDevice | extended:
		c.out(coreOut, struct {
			deviceAttr
			_, ResponseLength  uint32
			_                  [13]uint64
			MaxDeviceMemory, _ uint64
		}{deviceAttr: c.device.queryDevice(c), MaxDeviceMemory: 128 << 10, ResponseLength: uint32(c.attrs[coreOut].Len)})
	case cmdAllocPD:
		c.create(objectPD, handleAt(0))
		c.device.allocPD(c)
	case cmdCreateAH:
		c.create(objectAH, handleAt(0))
	case cmdRegMR:
		c.create(objectMR, handleAt(0))
		mr := decode[regionRequest](in[8:])
		c.failIf((mr.Start^mr.IOVA)%pageSize != 0, unix.EINVAL)
		pages := c.own(c.umemGet(mr.Start, mr.Length, mr.Access&writeAccess != 0))
		c.object.private = pages
		c.device.regMR(c, mr.IOVA, pages)
	case cmdReregMR:
		c.lookUp(objectMR, uint64(decode[uint32](in[8:])))
		mr, old := decode[regionRequest](in[16:]), c.object.private.(*umem)
		c.object.private = c.own(c.umemGet(mr.Start, mr.Length, mr.Access&writeAccess != 0))
		c.release(old)
		c.out(coreOut, [2]uint32{})
	case cmdCreateChannel:
		c.out(coreOut, c.newFD("completion channel"))
	case cmdResizeCQ:
		c.lookUp(objectCQ, uint64(decode[uint32](in[8:])))
		entries := decode[uint32](in[12:])
		c.device.resizeCQ(c, entries)
		c.out(coreOut, uint64(entries))
	case cmdPollCQ:
		c.lookUp(objectCQ, uint64(decode[uint32](in[8:])))
		if decode[uint32](in[12:]) > 0 {
			c.device.pollCQ(c)
		}
		c.out(coreOut, uint64(0))
	case cmdModifyQP, cmdModifyQP | extended:
		c.lookUp(objectQP, uint64(decode[uint32](in[64:])))
		c.device.modifyQP(c)
		c.out(coreOut, [2]uint32{0, 8})
	case cmdOpenXRCD:
		c.create(objectXRCD, handleAt(0))
		c.failIf(decode[int32](in[8:]) != -1, unix.EBADF)
	case cmdCreateFlow | extended:
		c.create(objectFlow, handleAt(1))
		c.device.createFlow(c)
	case cmdCreateIndTable | extended:
		c.create(objectIndTable, func(handle uint32) { c.out(coreOut, [4]uint32{0, 16, handle, c.object.number}) })
	default:
		c.unexpected()
	}
}

// respondEntries fills UVERBS_ATTR_CREATE_CQ_RESP_CQE.
func (c *call) respondEntries(entries uint32) { c.out(6, entries) }
