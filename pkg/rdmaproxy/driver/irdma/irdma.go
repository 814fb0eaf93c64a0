// Package irdma holds the rules for Intel's Ethernet cards. The provider registers
// each ring as a memory region, which the proxy pins like any other. A new queue
// then names its ring by the region's iova, so no address needs translating.
package irdma

import (
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Driver describes irdma.
var Driver = &driver.Driver{
	Name:       "irdma",
	ID:         abi.DriverIRDMA,
	Hardware:   "Intel Ethernet 800 series, X722, IPU E2000",
	Supports:   "RC and UD queue pairs, SRQs, CQ resize, push mode, dma-buf",
	Tested:     driver.Simulated,
	Extension:  func(driver.Options) abi.Extension { return extension },
	NewContext: func(driver.Options) driver.Context { return &context{rings: rings{byKey: make(map[ringKey]*ring)}} },
}

func init() { driver.Register(Driver) }

var (
	allocContext     = layout("alloc_ucontext_req", abi.Skip(4), abi.U8("userspace_ver"), abi.U64("comp_mask"))
	allocContextResp = layout("alloc_ucontext_resp", abi.Skip(16), abi.U64("feature_flags"), abi.U64("db_mmap_key"),
		abi.Skip(30), abi.U8("hw_rev"), abi.U64("comp_mask"), abi.Skip(8))
	registerRing = layout("mem_reg_req", abi.U16("reg_type"), abi.U16("cq_pages"), abi.U16("rq_pages"), abi.U16("sq_pages"))
	createCQ     = layout("create_cq_req", abi.U64("user_cq_buf"), abi.U64("user_shadow_area"))
	resizeCQ     = layout("resize_cq_req", abi.U64("user_cq_buffer"))
	createSRQ    = layout("create_srq_req", abi.U64("user_srq_buf"), abi.U64("user_shadow_area"))
	// user_compl_ctx is a cookie that comes back in completions.
	createQP     = layout("create_qp_req", abi.U64("user_wqe_bufs"), abi.U64("user_compl_ctx"), abi.Bytes("legacy_dontuse", 16))
	modifyQPResp = layout("modify_qp_resp", abi.U64("push_wqe_mmap_key"), abi.U64("push_db_mmap_key"), abi.U16("push_offset"),
		abi.U8("push_valid"))

	providerVersion, providerWishes = allocContext.Field("userspace_ver"), allocContext.Field("comp_mask")
	features, generation            = allocContextResp.Field("feature_flags"), allocContextResp.Field("hw_rev")
	granted, doorbellKey            = allocContextResp.Field("comp_mask"), allocContextResp.Field("db_mmap_key")
	ringType, cqPages               = registerRing.Field("reg_type"), registerRing.Field("cq_pages")
	rqPages, sqPages                = registerRing.Field("rq_pages"), registerRing.Field("sq_pages")
	// ringIOVA is the first member of each queue's struct.
	ringIOVA, shadowIOVA     = createCQ.Field("user_cq_buf"), createCQ.Field("user_shadow_area")
	pushKey, pushDoorbellKey = modifyQPResp.Field("push_wqe_mmap_key"), modifyQPResp.Field("push_db_mmap_key")
	pushValid                = modifyQPResp.Field("push_valid")

	extension = abi.Extension{Data: map[abi.Op]abi.Data{
		// A shorter response is libi40iw's, which the driver serves by other rules.
		abi.OpGetContext: {In: allocContext, Out: allocContextResp, MinOut: allocContextResp.Through("hw_rev")},
		abi.OpAllocPD:    {Out: layout("alloc_pd_resp", abi.U32("pd_id"), abi.Skip(4))},
		abi.OpCreateAH:   {Out: layout("create_ah_resp", abi.U32("ah_id"), abi.Skip(4))},
		abi.OpRegMR:      {In: registerRing},
		abi.OpCreateCQ: {
			In: createCQ, MinIn: createCQ.Through("user_cq_buf"), Out: layout("create_cq_resp", abi.U32("cq_id"), abi.U32("cq_size")),
		},
		abi.OpResizeCQ:  {In: resizeCQ, MinIn: resizeCQ.Size},
		abi.OpCreateSRQ: {In: createSRQ, MinIn: createSRQ.Size, Out: layout("create_srq_resp", abi.U32("srq_id"), abi.U32("srq_size"))},
		abi.OpCreateQP: {
			In: createQP, MinIn: createQP.Through("user_compl_ctx"),
			Out: layout("create_qp_resp", abi.U32("qp_id"), abi.U32("actual_sq_size"), abi.U32("actual_rq_size"), abi.Skip(12)),
		},
		abi.OpModifyQP: {In: layout("modify_qp_req", abi.U8("sq_flush"), abi.U8("rq_flush"), abi.Skip(6)), Out: modifyQPResp},
	}}
)

func layout(name string, fields ...abi.Field) *abi.Struct {
	return abi.NewStruct("irdma_"+name, fields...)
}

type context struct {
	driver.Offsets
	rings rings
	// card is nil until the file has a context.
	card atomic.Pointer[card]
}

func (x *context) Prepare(c driver.Call) error {
	switch c.Verb().Op {
	case abi.OpRegMR:
		return x.rings.add(c)
	case abi.OpReregMR:
		// Older hosts would move a ring's pin away from its queue.
		if ringOf(c) != nil {
			return unix.EINVAL
		}
	case abi.OpDestroy:
		return x.rings.checkDestroy(c)
	case abi.OpCreateCQ, abi.OpResizeCQ, abi.OpCreateQP, abi.OpCreateSRQ:
		return x.prepareQueue(c)
	}
	return nil
}

func (x *context) Finish(c driver.Call) {
	resp := c.Host(abi.AttrDriverOut)
	switch c.Verb().Op {
	case abi.OpGetContext:
		x.card.Store(newCard(c.Input(abi.AttrDriverIn), resp))
		x.Add(doorbellKey.Get(resp), driver.Mapping{Type: driver.Uncached})
	case abi.OpRegMR:
		x.rings.markReady(c)
	case abi.OpCreateCQ:
		*c.State() = cqDepth(c)
	case abi.OpResizeCQ:
		if !keepsRing(c) {
			*c.State() = cqDepth(c)
			c.Release(ringSlot)
		}
	case abi.OpModifyQP:
		// Where the driver writes no response, this is what the sandbox left in the
		// buffer. That can only give its own pages the wrong memory type.
		if pushValid.Get(resp) != 0 {
			c.Release(pushSlot)
			c.Hold(pushSlot, x.Add(pushKey.Get(resp), driver.Mapping{Type: driver.WriteCombining}))
			c.Hold(pushSlot, x.Add(pushDoorbellKey.Get(resp), driver.Mapping{Type: driver.Uncached}))
		}
	}
}
