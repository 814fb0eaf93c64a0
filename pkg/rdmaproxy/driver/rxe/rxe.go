// Package rxe holds the rules for Soft-RoCE. Its rings are kernel memory that the
// application maps, so it pins nothing but memory regions.
package rxe

import (
	"math/bits"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Driver describes rdma_rxe.
var Driver = &driver.Driver{
	Name:            "rxe",
	ID:              abi.DriverRXE,
	Hardware:        "Soft-RoCE, on any Ethernet interface",
	Supports:        "RC, UC and UD queue pairs, SRQs, memory windows, atomics, multicast",
	Tested:          "run on the real kernel driver",
	AddressesInRing: true,
	Pages:           true,
	FreesBoundQPs:   true,
	Extension:       func(driver.Options) abi.Extension { return extension },
	NewContext:      func(driver.Options) driver.Context { return rules{} },
}

func init() { driver.Register(Driver) }

// ring returns the members of a struct mminfo, which says where to map a ring.
func ring(member string) []abi.Field {
	return []abi.Field{abi.U64(member + ".offset"), abi.U32(member + ".size"), abi.U32(member + ".pad")}
}

var (
	createCQResp = abi.NewStruct("rxe_create_cq_resp", ring("mi")...)
	createQPResp = abi.NewStruct("rxe_create_qp_resp", append(ring("rq_mi"), ring("sq_mi")...)...)
	modifySRQ    = abi.NewStruct("rxe_modify_srq_cmd", abi.U64("mmap_info_addr").Is(abi.Address))

	ringOffset  = createCQResp.Field("mi.offset")
	ringSize    = createCQResp.Field("mi.size")
	newRingAddr = modifySRQ.Field("mmap_info_addr")

	extension = abi.Extension{Data: map[abi.Op]abi.Data{
		abi.OpCreateAH:  {Out: abi.NewStruct("rxe_create_ah_resp", abi.U32("ah_num"), abi.U32("reserved"))},
		abi.OpCreateCQ:  {Out: createCQResp},
		abi.OpResizeCQ:  {Out: abi.NewStruct("rxe_resize_cq_resp", ring("mi")...)},
		abi.OpCreateQP:  {Out: createQPResp},
		abi.OpCreateSRQ: {Out: abi.NewStruct("rxe_create_srq_resp", append(ring("mi"), abi.U32("srq_num"), abi.U32("reserved"))...)},
		abi.OpModifySRQ: {In: modifySRQ},
	}}
)

const (
	ringInfoSize = 16
	// ringHeader covers the indexes and the rounding to a page.
	ringHeader = 64 << 10

	// The fixed part of each kind of entry: struct rxe_cqe once rounded up,
	// rxe_recv_wqe and rxe_send_wqe.
	completionSize = 128
	recvEntrySize  = 40
	sendEntrySize  = 208
	sgeSize        = 16

	// The driver refuses more than these, before it allocates anything.
	maxEntries     = 1 << 20
	maxCompletions = 1<<15 - 1
	maxPayload     = 512
	maxSRQPayload  = 27 * sgeSize
)

type rules struct{}

func (rules) Prepare(c driver.Call) error {
	switch c.Verb().Op {
	case abi.OpCreateCQ, abi.OpResizeCQ:
		return c.ReserveQueues(ringBound(min(c.Param(abi.ParamEntries), maxCompletions), completionSize, 0))
	case abi.OpCreateQP:
		payload := max(c.Param(abi.ParamMaxSendSGE)*sgeSize, c.Param(abi.ParamMaxInline))
		bound := ringBound(c.Param(abi.ParamMaxSendWR), sendEntrySize, payload)
		if !driver.UsesSRQ(c) {
			bound += recvRingBound(c)
		}
		return c.ReserveQueues(bound)
	case abi.OpCreateSRQ:
		return c.ReserveQueues(recvRingBound(c))
	case abi.OpModifySRQ:
		if c.Param(abi.ParamAttrMask)&abi.SRQAttrMaxWR != 0 {
			return prepareSRQResize(c)
		}
	}
	return nil
}

func prepareSRQResize(c driver.Call) error {
	bound := ringBound(c.Param(abi.ParamMaxRecvWR), recvEntrySize, maxSRQPayload)
	// The driver writes the new ring's place to an address, if it is given one.
	// It always is here, since the ring's size is needed.
	addr, info := c.CopyOut(newRingAddr.Get(c.Input(abi.AttrDriverIn)), ringInfoSize)
	newRingAddr.Put(c.Host(abi.AttrDriverIn), addr)
	*c.Scratch() = info
	return c.ReserveQueues(bound)
}

func (rules) Finish(c driver.Call) {
	switch c.Verb().Op {
	case abi.OpCreateCQ, abi.OpCreateSRQ:
		chargeRing(c, c.Host(abi.AttrDriverOut))
	case abi.OpCreateQP:
		if resp := c.Host(abi.AttrDriverOut); len(resp) >= createQPResp.Size {
			chargeRing(c, resp)
			chargeRing(c, resp[ringInfoSize:])
		}
	case abi.OpResizeCQ:
		c.Release(0)
		chargeRing(c, c.Host(abi.AttrDriverOut))
	case abi.OpModifySRQ:
		if info, resized := (*c.Scratch()).([]byte); resized {
			c.Release(0)
			chargeRing(c, info)
		}
	}
}

func (rules) Map(_, _ uint64) (driver.Mapping, error) {
	return driver.Mapping{Once: true, Queue: true}, nil
}

func chargeRing(c driver.Call, info []byte) {
	c.Queue(0, ringOffset.Get(info), ringSize.Get(info))
}

func recvRingBound(c driver.Call) uint64 {
	return ringBound(c.Param(abi.ParamMaxRecvWR), recvEntrySize, c.Param(abi.ParamMaxRecvSGE)*sgeSize)
}

// ringBound is the most that rxe_queue_init allocates for a ring. It rounds both the
// number and the size of entries up to a power of two.
func ringBound(entries, fixed, payload uint64) uint64 {
	if entries > maxEntries {
		return 0
	}
	return ringHeader + 1<<(bits.Len64(entries)+bits.Len64(fixed+min(payload, maxPayload)-1))
}
