package mlx5

import (
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Every queue's struct starts with these two.
var (
	bufAddr = abi.U64("buf_addr").Is(abi.Address)
	dbAddr  = abi.U64("db_addr").Is(abi.Address)
)

var (
	allocContext = layout("alloc_ucontext_req_v2", abi.U32("total_num_bfregs"), abi.U32("num_low_latency_bfregs"),
		abi.U32("flags"), abi.U32("comp_mask"), abi.U8("max_cqe_version"), abi.Reserved(7, unix.EOPNOTSUPP), abi.U64("lib_caps"))
	allocContextResp = layout("alloc_ucontext_resp", abi.U32("qp_tab_size"), abi.U32("bf_reg_size"), abi.U32("tot_bfregs"),
		abi.Skip(24), abi.U32("comp_mask"), abi.Skip(32))

	createCQ = layout("create_cq", bufAddr, dbAddr, abi.U32("cqe_size"), abi.U8("cqe_comp_en"), abi.U8("cqe_comp_res_format"),
		abi.U16("flags"), abi.U16("uar_page_index"), abi.Reserved(6, unix.EINVAL))
	resizeCQ  = layout("resize_cq", bufAddr, abi.U16("cqe_size"), abi.Reserved(6, unix.EINVAL))
	createSRQ = layout("create_srq", bufAddr, dbAddr, abi.U32("flags"), abi.Reserved(4, unix.EINVAL), abi.U32("uidx"),
		abi.Reserved(4, unix.EINVAL))
	createWQ = layout("create_wq", bufAddr, dbAddr, abi.U32("rq_wqe_count"), abi.U32("rq_wqe_shift"), abi.U32("user_index"),
		abi.U32("flags"), abi.U32("comp_mask"), abi.U32("single_stride_log_num_of_bytes"),
		abi.U32("single_wqe_log_num_of_strides"), abi.U32("two_byte_shift_en"))
	createQP = layout("create_qp", bufAddr, dbAddr, abi.U32("sq_wqe_count"), abi.U32("rq_wqe_count"), abi.U32("rq_wqe_shift"),
		abi.U32("flags"), abi.U32("uidx"), abi.U32("bfreg_index"), addressOrKey("sq_buf_addr"), abi.U32("ece_options"),
		abi.U8("dci_streams.log_num_concurent"), abi.U8("dci_streams.log_num_errored"), abi.Skip(2))
	// createRSS takes createQP's place for a queue pair with an indirection table.
	createRSS = layout("create_qp_rss", abi.U64("rx_hash_fields_mask"), abi.U8("rx_hash_function"), abi.U8("rx_key_len"),
		abi.Skip(6), abi.Bytes("rx_hash_key", 128), abi.U32("comp_mask"), abi.U32("flags"))

	// The driver takes at most one element of createFlow's array.
	flowWithCounters = layout("create_flow", abi.U32("ncounters_data"), abi.Skip(4),
		abi.U64("data[0].counters_data").Is(abi.Address), abi.U32("data[0].ncounters"))
	createFlow = &abi.Struct{Name: flowWithCounters.Name, Size: flowCounters.Offset, Fields: flowWithCounters.Fields}
)

// The members that rules read.
var (
	contextFlags = allocContext.Field("flags")

	ringAddr        = createCQ.Field("buf_addr")
	doorbellAddr    = createCQ.Field("db_addr")
	cqEntrySize     = createCQ.Field("cqe_size")
	resizeEntrySize = resizeCQ.Field("cqe_size")
	wqCount         = createWQ.Field("rq_wqe_count")
	wqShift         = createWQ.Field("rq_wqe_shift")
	sqCount         = createQP.Field("sq_wqe_count")
	rqCount         = createQP.Field("rq_wqe_count")
	rqShift         = createQP.Field("rq_wqe_shift")
	qpFlags         = createQP.Field("flags")
	sqAddrOrKey     = createQP.Field("sq_buf_addr")

	flowElements     = flowWithCounters.Field("ncounters_data")
	flowCounters     = flowWithCounters.Field("data[0].counters_data")
	flowCounterCount = flowWithCounters.Field("data[0].ncounters")
)

const (
	contextFlagDEVX = 1 << 0
	qpFlagDCT       = 1 << 4
	qpFlagDCI       = 1 << 5
	flowCounterSize = 8
)

func driverData() map[abi.Op]abi.Data {
	return map[abi.Op]abi.Data{
		abi.OpGetContext: {In: allocContext, Out: allocContextResp},
		abi.OpAllocPD:    {Out: layout("alloc_pd_resp", abi.U32("pdn"))},
		abi.OpAllocMW:    {In: layout("alloc_mw", abi.U32("comp_mask"), abi.U8("num_klms"), abi.Reserved(3, unix.EOPNOTSUPP))},
		abi.OpCreateCQ: {
			In: createCQ, MinIn: createCQ.Through("cqe_comp_res_format"),
			Out: layout("create_cq_resp", abi.U32("cqn"), abi.Skip(4)),
		},
		abi.OpResizeCQ:  {In: resizeCQ, MinIn: resizeCQ.Size},
		abi.OpCreateSRQ: {In: createSRQ, MinIn: createSRQ.Through("db_addr"), Out: layout("create_srq_resp", abi.U32("srqn"), abi.Skip(4))},
		abi.OpCreateWQ:  {In: createWQ, MinIn: createWQ.Through("single_stride_log_num_of_bytes")},
		abi.OpModifyWQ:  {In: layout("modify_wq", abi.U32("comp_mask"), abi.Reserved(4, unix.EOPNOTSUPP))},
		abi.OpCreateQP: {
			In: createQP, MinIn: createQP.Through("sq_buf_addr"), MaxIn: createRSS.Size,
			Out: layout("create_qp_resp", abi.U32("bfreg_index"), abi.U32("ece_options"), abi.U32("comp_mask"), abi.Skip(28)),
		},
		abi.OpModifyQP: {
			In: layout("modify_qp", abi.U32("comp_mask"), abi.U32("burst_info.max_burst_sz"), abi.U16("burst_info.typical_pkt_sz"),
				abi.Reserved(2, unix.EOPNOTSUPP), abi.U32("ece_options")),
			Out: layout("modify_qp_resp", abi.U32("response_length"), abi.U32("dctn"), abi.U32("ece_options"), abi.Skip(4)),
		},
		abi.OpCreateFlow: {In: createFlow, MaxIn: flowWithCounters.Size},
	}
}

func layout(name string, fields ...abi.Field) *abi.Struct {
	return abi.NewStruct("mlx5_ib_"+name, fields...)
}

// addressOrKey is a union of an address and a DC target's access key.
func addressOrKey(name string) abi.Field {
	f := abi.U64(name).Is(abi.Address)
	f.Unlogged = true
	return f
}
