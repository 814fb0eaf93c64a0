package abi

import (
	"slices"

	"golang.org/x/sys/unix"
)

// Members that many structs share.
var (
	response    = U64("response").Is(Address)
	userHandle  = U64("user_handle")
	reserved32  = U32("reserved")
	pdHandle    = U32("pd_handle").Handle(UsedHandle, ObjectPD).As(ParamPD)
	cqHandle    = U32("cq_handle").Handle(UsedHandle, ObjectCQ)
	qpHandle    = U32("qp_handle").Handle(UsedHandle, ObjectQP)
	srqHandle   = U32("srq_handle").Handle(UsedHandle, ObjectSRQ)
	compChannel = U32("comp_channel").UsesFD(FDEvents)
	maxWR       = U32("max_wr").As(ParamMaxRecvWR)
	maxSGE      = U32("max_sge").As(ParamMaxRecvSGE)

	region = []Field{
		U64("start").Is(Address).As(ParamStart), U64("length").As(ParamLength), U64("hca_va").As(ParamIOVA),
		pdHandle, U32("access_flags").As(ParamAccess),
	}
	qpCapacity = []Field{
		U32("max_send_wr").As(ParamMaxSendWR), U32("max_recv_wr").As(ParamMaxRecvWR),
		U32("max_send_sge").As(ParamMaxSendSGE), U32("max_recv_sge").As(ParamMaxRecvSGE),
		U32("max_inline_data").As(ParamMaxInline),
	}
	// For an XRC target, pd_handle names an XRC domain.
	qpInit = slices.Concat(
		[]Field{
			userHandle, pdHandle, U32("send_cq_handle").Handle(UsedHandle, ObjectCQ),
			U32("recv_cq_handle").Handle(UsedHandle, ObjectCQ), srqHandle,
		},
		qpCapacity,
		[]Field{U8("sq_sig_all"), U8("qp_type").As(ParamType), U8("is_srq").As(ParamIsSRQ), U8("reserved")},
	)
	qpChange = []Field{
		Bytes("dest", pathSize).As(ParamPath), Bytes("alt_dest", pathSize).As(ParamAltPath),
		U32("qp_handle").Handle(ChangedHandle, ObjectQP), U32("attr_mask").As(ParamAttrMask),
		U32("qkey").Is(Secret).As(ParamQKey), U32("rq_psn").Is(Secret), U32("sq_psn").Is(Secret), U32("dest_qp_num"),
		U32("qp_access_flags"), U16("pkey_index").As(ParamPKeyIndex), U16("alt_pkey_index").As(ParamAltPKeyIndex),
		U8("qp_state").As(ParamState), U8("cur_qp_state"),
		U8("path_mtu"), U8("path_mig_state"), U8("en_sqd_async_notify"), U8("max_rd_atomic"), U8("max_dest_rd_atomic"),
		U8("min_rnr_timer"), U8("port_num").As(ParamPort), U8("timeout"), U8("retry_cnt"), U8("rnr_retry"),
		U8("alt_port_num").As(ParamAltPort), U8("alt_timeout"), Bytes("reserved", 2),
	}
	multicast = []Field{Bytes("gid", 16).As(ParamGroup), U32("qp_handle").Handle(ChangedHandle, ObjectQP), U16("mlid"), U16("reserved")}
)

// Structs that a command shares with a method or with another command.
var (
	qpCap         = layout("qp_cap", qpCapacity...)
	createQPResp  = layout("create_qp_resp", created("qp_handle", ObjectQP), U32("qpn").As(ParamQPN), Skip(24))
	createSRQResp = layout("create_srq_resp", created("srq_handle", ObjectSRQ), U32("max_wr"), U32("max_sge"), U32("srqn"))

	destroyCQResp  = layout("destroy_cq_resp", U32("comp_events_reported"), U32("async_events_reported"))
	destroyQPResp  = layout("destroy_qp_resp", U32("events_reported"))
	destroySRQResp = layout("destroy_srq_resp", U32("events_reported"))
)

// On-demand paging is hidden unless the proxy offers it.
var (
	queryDeviceResp = layout("query_device_resp",
		Skip(60), U32("device_cap_flags").Hiding(deviceOnDemandPaging).paging(), Skip(112))
	exQueryDeviceResp = layout("ex_query_device_resp",
		Skip(60), U32("base.device_cap_flags").Hiding(deviceOnDemandPaging).paging(), Skip(112),
		U32("comp_mask"), U32("response_length"), Bytes(PagingCaps, 24).Is(Hidden).paging(), Skip(16),
		U64("device_cap_flags_ex").Hiding(deviceOnDemandPaging).paging(), Skip(64), U32("xrc_odp_caps").Is(Hidden).paging(), reserved32)
)

func layout(name string, fields ...Field) *Struct { return NewStruct("ib_uverbs_"+name, fields...) }

func created(name string, object Object) Field { return U32(name).Handle(NewHandle, object) }

func destroyed(name string, object Object) Field { return U32(name).Handle(DestroyedHandle, object) }

// noExtensions is a comp_mask in which any bit would announce unknown members.
func noExtensions(errno unix.Errno) Field { return U32("comp_mask").Within(0, errno) }

func fields(head []Field, tail ...Field) []Field { return slices.Concat(head, tail) }
