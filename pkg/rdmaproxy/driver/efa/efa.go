// Package efa holds the rules for Amazon's Elastic Fabric Adapter. Its rings are
// kernel or device memory that the application maps, so it pins nothing but memory
// regions.
package efa

import (
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Driver describes efa.
var Driver = &driver.Driver{
	Name:       "efa",
	ID:         abi.DriverEFA,
	Hardware:   "Amazon Elastic Fabric Adapter",
	Supports:   "SRD and UD queue pairs, efadv's queries, dma-buf",
	Tested:     driver.Emulated,
	Extension:  func(driver.Options) abi.Extension { return extension },
	NewContext: func(driver.Options) driver.Context { return new(context) },
}

func init() { driver.Register(Driver) }

const (
	ns = abi.DriverNamespace
	// cqHasDoorbell is in the comp_mask of a new CQ's response.
	cqHasDoorbell = 1 << 0
	// offersOutsideCQs is in device_caps. It offers CQs in memory that is not the driver's.
	offersOutsideCQs = 1 << 7

	counterBuffers = "counters in the application's memory are not supported"
)

var (
	// Any bit in an input's comp_mask would announce unknown members.
	noExtensions = abi.U32("comp_mask").Within(0, unix.EINVAL)
	compMask     = abi.U32("comp_mask")
	reserved     = abi.Reserved(5, unix.EINVAL)

	createCQ     = layout("create_cq", noExtensions, abi.U32("cq_entry_size"), abi.U16("num_sub_cqs"), abi.U8("flags"), reserved)
	createCQResp = layout("create_cq_resp", compMask, abi.U64("q_mmap_key"), abi.U64("q_mmap_size"), abi.U16("cq_idx"),
		abi.U32("db_off"), abi.U64("db_mmap_key"))
	createQP = layout("create_qp", noExtensions, abi.U32("rq_ring_size"), abi.U32("sq_ring_size"), abi.U32("driver_qp_type"),
		abi.U16("flags"), abi.U8("sl"), reserved)
	createQPResp = layout("create_qp_resp", compMask, abi.Skip(12), abi.U64("rq_mmap_key"), abi.U64("rq_mmap_size"),
		abi.U64("rq_db_mmap_key"), abi.U64("sq_db_mmap_key"), abi.U64("llq_desc_mmap_key"), abi.Skip(8))

	cqEntrySize, subCQs = createCQ.Field("cq_entry_size"), createCQ.Field("num_sub_cqs")
	cqMembers           = createCQResp.Field("comp_mask")
	cqKey, cqSize       = createCQResp.Field("q_mmap_key"), createCQResp.Field("q_mmap_size")
	cqDoorbellKey       = createCQResp.Field("db_mmap_key")
	serviceLevel        = createQP.Field("sl")
	rqWantedSize        = createQP.Field("rq_ring_size")
	rqKey, rqSize       = createQPResp.Field("rq_mmap_key"), createQPResp.Field("rq_mmap_size")
	rqDoorbellKey       = createQPResp.Field("rq_db_mmap_key")
	sqKey               = createQPResp.Field("llq_desc_mmap_key")
	sqDoorbellKey       = createQPResp.Field("sq_db_mmap_key")

	extension = abi.Extension{
		Data: map[abi.Op]abi.Data{
			abi.OpGetContext:  {In: layout("alloc_ucontext_cmd", abi.U32("supported_caps"), abi.Skip(4))},
			abi.OpQueryDevice: {Out: layout("ex_query_device_resp", compMask, abi.Skip(16), abi.U32("device_caps").Hiding(offersOutsideCQs))},
			abi.OpAllocPD:     {Out: layout("alloc_pd_resp", compMask, abi.U16("pdn"))},
			abi.OpCreateAH:    {Out: layout("create_ah_resp", compMask, abi.U16("efa_address_handle"))},
			abi.OpCreateCQ: {
				In: createCQ, MinIn: createCQ.Through("num_sub_cqs"), Out: createCQResp, MinOut: createCQResp.Through("q_mmap_size"),
			},
			abi.OpCreateQP: {
				In: createQP, MinIn: createQP.Through("driver_qp_type"), Out: createQPResp, MinOut: createQPResp.Through("llq_desc_mmap_key"),
			},
		},
		Attrs: map[abi.Op][]abi.Attr{abi.OpCreateCompCounter: {
			abi.Refused(ns, "EFA_IB_ATTR_CREATE_COMP_CNTR_COMP_BUFFER", counterBuffers),
			abi.Refused(ns+1, "EFA_IB_ATTR_CREATE_COMP_CNTR_ERR_BUFFER", counterBuffers),
		}},
		Methods: []abi.Verb{driver.Method(abi.ObjectMR, ns, "EFA_IB_METHOD_MR_QUERY", "EFA_IB_ATTR_QUERY_MR_",
			abi.HandleRef(ns, "HANDLE", abi.UsedHandle, abi.ObjectMR), abi.Out(ns+1, "RESP_IC_ID_VALIDITY", abi.U16("")),
			abi.Out(ns+2, "RESP_RECV_IC_ID", abi.U16("")), abi.Out(ns+3, "RESP_RDMA_READ_IC_ID", abi.U16("")),
			abi.Out(ns+4, "RESP_RDMA_RECV_IC_ID", abi.U16("")))},
	}
)

func layout(name string, fields ...abi.Field) *abi.Struct {
	return abi.NewStruct("efa_ibv_"+name, fields...)
}

type context struct{ driver.Offsets }

// Prepare reserves what efa_create_cq and efa_create_qp allocate.
func (*context) Prepare(c driver.Call) error {
	in := c.Input(abi.AttrDriverIn)
	switch c.Verb().Op {
	case abi.OpCreateCQ:
		subCQSize := c.Param(abi.ParamEntries) * cqEntrySize.Get(in)
		// The driver multiplies in 32 bits, and allows nothing that comes near.
		if subCQSize > math.MaxUint32 || subCQSize*subCQs.Get(in) > math.MaxUint32 {
			return unix.EINVAL
		}
		return reserve(c, subCQSize*subCQs.Get(in))
	case abi.OpCreateQP:
		// EFA takes the level from here, and not from a path.
		if err := c.Reach().CheckServiceLevel(uint8(serviceLevel.Get(in))); err != nil {
			return err
		}
		return reserve(c, rqWantedSize.Get(in))
	}
	return nil
}

func reserve(c driver.Call, bytes uint64) error {
	page := uint64(os.Getpagesize())
	return c.ReserveQueues((bytes + page - 1) / page * page)
}

func (x *context) Finish(c driver.Call) {
	resp, doorbell := c.Host(abi.AttrDriverOut), driver.Mapping{Type: driver.Uncached}
	switch c.Verb().Op {
	case abi.OpCreateCQ:
		x.addRing(c, cqKey.Get(resp), cqSize.Get(resp))
		if cqMembers.Get(resp)&cqHasDoorbell != 0 && len(resp) >= createCQResp.Size {
			x.Add(cqDoorbellKey.Get(resp), doorbell)
		}
	case abi.OpCreateQP:
		// The send queue is in the card's own memory.
		x.Add(sqKey.Get(resp), driver.Mapping{Type: driver.WriteCombining})
		x.Add(sqDoorbellKey.Get(resp), doorbell)
		if rqSize.Get(resp) != 0 {
			x.addRing(c, rqKey.Get(resp), rqSize.Get(resp))
			x.Add(rqDoorbellKey.Get(resp), doorbell)
		}
	}
}

func (x *context) addRing(c driver.Call, key, size uint64) {
	c.Queue(0, key, size)
	x.Add(key, driver.Mapping{Queue: true})
}
