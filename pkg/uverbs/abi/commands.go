package abi

import (
	"slices"

	"golang.org/x/sys/unix"
)

const postsThroughRings = "every supported driver posts receives through shared rings"

func commands() []Verb {
	return slices.Concat(deviceCommands(), memoryCommands(), cqCommands(), qpCommands(), srqCommands(), steeringCommands())
}

func deviceCommands() []Verb {
	return []Verb{
		command(0, "GET_CONTEXT", OpGetContext, layout("get_context", response),
			layout("get_context_resp", U32("async_fd").Is(NewFD), U32("num_comp_vectors").As(ParamVectors))).withDriverData(),
		command(CommandQueryDevice, "QUERY_DEVICE", OpQueryDevice, layout("query_device", response), queryDeviceResp),
		extended(1, "QUERY_DEVICE", OpQueryDevice, layout("ex_query_device", noExtensions(unix.EINVAL), reserved32),
			exQueryDeviceResp).responseThrough("response_length"),
		command(2, "QUERY_PORT", OpQueryPort, layout("query_port", response, U8("port_num"), Bytes("reserved", 7)),
			layout("query_port_resp", Skip(40))),
		command(17, "CREATE_COMP_CHANNEL", OpCreateEvents, layout("create_comp_channel", response),
			layout("create_comp_channel_resp", U32("fd").Is(NewFD))),
		command(5, "CREATE_AH", OpCreateAH, layout("create_ah", response, userHandle, pdHandle, reserved32, Bytes("attr", pathSize).As(ParamPath)),
			layout("create_ah_resp", created("ah_handle", ObjectAH))).withDriverData(),
		command(8, "DESTROY_AH", OpDestroy, layout("destroy_ah", destroyed("ah_handle", ObjectAH)), nil),
		command(37, "OPEN_XRCD", OpOpenXRCD, layout("open_xrcd", response, U32("fd").UsesFD(FDInode), U32("oflags")),
			layout("open_xrcd_resp", created("xrcd_handle", ObjectXRCD))).withDriverData(),
		command(38, "CLOSE_XRCD", OpDestroy, layout("close_xrcd", destroyed("xrcd_handle", ObjectXRCD)), nil),
	}
}

func memoryCommands() []Verb {
	keys := []Field{U32("lkey").Is(Secret), U32("rkey").Is(Secret)}
	return []Verb{
		command(3, "ALLOC_PD", OpAllocPD, layout("alloc_pd", response),
			layout("alloc_pd_resp", created("pd_handle", ObjectPD))).withDriverData(),
		command(4, "DEALLOC_PD", OpDestroy, layout("dealloc_pd", destroyed("pd_handle", ObjectPD)), nil),
		command(9, "REG_MR", OpRegMR, layout("reg_mr", fields([]Field{response}, region...)...),
			layout("reg_mr_resp", fields([]Field{created("mr_handle", ObjectMR)}, keys...)...)).withDriverData(),
		command(11, "REREG_MR", OpReregMR, layout("rereg_mr", fields([]Field{
			response, U32("mr_handle").Handle(ChangedHandle, ObjectMR),
			U32("flags").As(ParamFlags).Within(ReregTranslation|ReregPD|ReregAccess, unix.EOPNOTSUPP),
		}, region...)...), layout("rereg_mr_resp", keys...)).withDriverData(),
		command(13, "DEREG_MR", OpDestroy, layout("dereg_mr", destroyed("mr_handle", ObjectMR)), nil),
		command(14, "ALLOC_MW", OpAllocMW, layout("alloc_mw", response, pdHandle, U8("mw_type").As(ParamType), Bytes("reserved", 3)),
			layout("alloc_mw_resp", created("mw_handle", ObjectMW), U32("rkey").Is(Secret))).withDriverData(),
		command(16, "DEALLOC_MW", OpDestroy, layout("dealloc_mw", destroyed("mw_handle", ObjectMW)), nil),
	}
}

func cqCommands() []Verb {
	entries := U32("cqe").As(ParamEntries)
	changedCQ := U32("cq_handle").Handle(ChangedHandle, ObjectCQ)
	newCQ := []Field{created("cq_handle", ObjectCQ), U32("cqe")}
	return []Verb{
		command(18, "CREATE_CQ", OpCreateCQ,
			layout("create_cq", response, userHandle, entries, U32("comp_vector"), compChannel, reserved32),
			layout("create_cq_resp", newCQ...)).withDriverData(),
		extended(18, "CREATE_CQ", OpCreateCQ,
			layout("ex_create_cq", userHandle, entries, U32("comp_vector"), compChannel, noExtensions(unix.EINVAL),
				U32("flags").As(ParamFlags).Within(cqFlags, unix.EOPNOTSUPP), reserved32),
			layout("ex_create_cq_resp", fields(nested("base", newCQ...), U32("comp_mask"), U32("response_length"))...)),
		command(19, "RESIZE_CQ", OpResizeCQ, layout("resize_cq", response, changedCQ, entries),
			layout("resize_cq_resp", U32("cqe"), reserved32)).withDriverData(),
		command(20, "DESTROY_CQ", OpDestroy, layout("destroy_cq", response, destroyed("cq_handle", ObjectCQ), reserved32),
			destroyCQResp),
		command(21, "POLL_CQ", OpPollCQ, layout("poll_cq", response, changedCQ, U32("ne").As(ParamEntries)),
			layout("poll_cq_resp", U32("count"), reserved32)),
		command(23, "REQ_NOTIFY_CQ", OpNotifyCQ, layout("req_notify_cq", cqHandle, U32("solicited_only")), nil),
		extended(57, "MODIFY_CQ", OpModifyCQ,
			layout("ex_modify_cq", cqHandle, U32("attr_mask"), U16("attr.cq_count"), U16("attr.cq_period"), reserved32), nil),
	}
}

func qpCommands() []Verb {
	post := func(name string, queue Field) *Struct {
		return layout(name, response, queue, U32("wr_count").As(ParamEntries), U32("sge_count"), U32("wqe_size").As(ParamEntrySize))
	}
	return []Verb{
		command(24, "CREATE_QP", OpCreateQP, layout("create_qp", fields([]Field{response}, qpInit...)...),
			createQPResp).withDriverData(),
		extended(24, "CREATE_QP", OpCreateQP,
			layout("ex_create_qp", fields(qpInit,
				U32("comp_mask").As(ParamCompMask).Within(QPCompMaskIndTable, unix.EINVAL),
				U32("create_flags").As(ParamFlags).Within(qpCommandFlags, unix.EINVAL),
				U32("rwq_ind_tbl_handle").Handle(UsedHandle, ObjectIndTable), U32("source_qpn"))...),
			layout("ex_create_qp_resp", created("base.qp_handle", ObjectQP), U32("base.qpn").As(ParamQPN), Skip(24),
				U32("comp_mask"), U32("response_length"))).requestThrough("comp_mask"),
		command(40, "OPEN_QP", OpOpenQP,
			layout("open_qp", response, userHandle, U32("pd_handle").Handle(UsedHandle, ObjectXRCD), U32("qpn"),
				U8("qp_type"), Bytes("reserved", 7)), createQPResp).withDriverData(),
		command(25, "QUERY_QP", OpQueryQP, layout("query_qp", response, qpHandle, U32("attr_mask")),
			layout("query_qp_resp", Skip(128))),
		command(26, "MODIFY_QP", OpModifyQP, layout("modify_qp", qpChange...), nil),
		extended(26, "MODIFY_QP", OpModifyQP,
			layout("ex_modify_qp", fields(nested("base", qpChange...), U32("rate_limit"), reserved32)...),
			layout("ex_modify_qp_resp", U32("comp_mask"), U32("response_length"))).requestThrough("base.reserved"),
		command(27, "DESTROY_QP", OpDestroy, layout("destroy_qp", response, destroyed("qp_handle", ObjectQP), reserved32),
			destroyQPResp),
		command(28, "POST_SEND", OpPostSend, post("post_send", qpHandle), layout("post_send_resp", U32("bad_wr"))).withTail(),
		command(29, "POST_RECV", OpPostRecv, post("post_recv", qpHandle),
			layout("post_recv_resp", U32("bad_wr"))).refused(postsThroughRings),
		command(36, "POST_SRQ_RECV", OpPostRecv, post("post_srq_recv", srqHandle),
			layout("post_srq_recv_resp", U32("bad_wr"))).refused(postsThroughRings),
		command(30, "ATTACH_MCAST", OpAttachMulticast, layout("attach_mcast", multicast...), nil),
		command(CommandDetachMulticast, "DETACH_MCAST", OpDetachMulticast, layout("detach_mcast", multicast...), nil),
	}
}

func srqCommands() []Verb {
	return []Verb{
		command(32, "CREATE_SRQ", OpCreateSRQ,
			layout("create_srq", response, userHandle, pdHandle, maxWR, maxSGE, U32("srq_limit")),
			createSRQResp).withDriverData(),
		command(39, "CREATE_XSRQ", OpCreateSRQ,
			layout("create_xsrq", response, userHandle, U32("srq_type").As(ParamType), pdHandle, maxWR, maxSGE,
				U32("srq_limit"), U32("max_num_tags"), U32("xrcd_handle").Handle(UsedHandle, ObjectXRCD), cqHandle),
			createSRQResp).withDriverData(),
		command(33, "MODIFY_SRQ", OpModifySRQ,
			layout("modify_srq", U32("srq_handle").Handle(ChangedHandle, ObjectSRQ), U32("attr_mask").As(ParamAttrMask),
				maxWR, U32("srq_limit")), nil).withDriverData(),
		command(34, "QUERY_SRQ", OpQuerySRQ, layout("query_srq", response, srqHandle, reserved32),
			layout("query_srq_resp", U32("max_wr"), U32("max_sge"), U32("srq_limit"), reserved32)),
		command(35, "DESTROY_SRQ", OpDestroy,
			layout("destroy_srq", response, destroyed("srq_handle", ObjectSRQ), reserved32), destroySRQResp),
	}
}

func steeringCommands() []Verb {
	header := []Field{U32("comp_mask"), U32("response_length")}
	return []Verb{
		// The tails hold filters and handles, never an address or an fd.
		extended(50, "CREATE_FLOW", OpCreateFlow,
			layout("create_flow", fields([]Field{noExtensions(unix.EINVAL), qpHandle}, nested("flow_attr", U32("type"),
				U16("size"), U16("priority"), U8("num_of_specs"), Bytes("reserved", 2), U8("port"), U32("flags"))...)...),
			layout("create_flow_resp", U32("comp_mask"), created("flow_handle", ObjectFlow))).withTail(),
		extended(51, "DESTROY_FLOW", OpDestroy,
			layout("destroy_flow", noExtensions(unix.EINVAL), destroyed("flow_handle", ObjectFlow)), nil),
		extended(52, "CREATE_WQ", OpCreateWQ,
			layout("ex_create_wq", noExtensions(unix.EOPNOTSUPP), U32("wq_type"), userHandle, pdHandle, cqHandle, maxWR,
				maxSGE, U32("create_flags").As(ParamFlags).Within(wqFlags, unix.EOPNOTSUPP), reserved32),
			layout("ex_create_wq_resp", fields(header, created("wq_handle", ObjectWQ), U32("max_wr"), U32("max_sge"),
				U32("wqn"))...)).requestThrough("max_sge"),
		extended(53, "MODIFY_WQ", OpModifyWQ,
			layout("ex_modify_wq", U32("attr_mask"), U32("wq_handle").Handle(UsedHandle, ObjectWQ), U32("wq_state"),
				U32("curr_wq_state"), U32("flags"), U32("flags_mask")), nil).requestThrough("curr_wq_state"),
		extended(54, "DESTROY_WQ", OpDestroy,
			layout("ex_destroy_wq", noExtensions(unix.EOPNOTSUPP), destroyed("wq_handle", ObjectWQ)),
			layout("ex_destroy_wq_resp", fields(header, U32("events_reported"), reserved32)...)),
		extended(55, "CREATE_RWQ_IND_TBL", OpCreateIndTable,
			layout("ex_create_rwq_ind_table", noExtensions(unix.EOPNOTSUPP), U32("log_ind_tbl_size")),
			layout("ex_create_rwq_ind_table_resp", fields(header, created("ind_tbl_handle", ObjectIndTable),
				U32("ind_tbl_num"))...)).withTail(),
		extended(56, "DESTROY_RWQ_IND_TBL", OpDestroy,
			layout("ex_destroy_rwq_ind_table", noExtensions(unix.EOPNOTSUPP), destroyed("ind_tbl_handle", ObjectIndTable)), nil),
	}
}

// Commands that the proxy knows by number.
const (
	CommandQueryDevice     = 1
	CommandDestroyCQ       = 20
	CommandDetachMulticast = 31
)

// The places of INVOKE_WRITE's attributes, in that method and in every command.
const (
	IndexWriteCmd = iota
	IndexCoreIn
	IndexCoreOut
	IndexDriverOut
	IndexDriverIn
)

func invokeWriteAttrs() []Attr {
	return append([]Attr{
		In(AttrWriteCmd, "UVERBS_ATTR_WRITE_CMD", U64("")),
		InBytes(AttrCoreIn, "UVERBS_ATTR_CORE_IN", 4, MaxLength).Optional(),
		OutBytes(AttrCoreOut, "UVERBS_ATTR_CORE_OUT", 0, MaxLength).Optional(),
	}, DriverData()...)
}

func command(number uint32, name string, op Op, request, reply *Struct) Verb {
	v := Verb{
		Name: "IB_USER_VERBS_CMD_" + name, Op: op, Attrs: invokeWriteAttrs(),
		Command: &Command{Number: number, MinRequest: request.Size},
	}
	in, out := &v.Attrs[IndexCoreIn], &v.Attrs[IndexCoreOut]
	in.Layout, in.Fields, in.Max, in.Extensible = request, request.Fields, request.Size, true
	if reply != nil {
		out.Layout, out.Fields, v.Command.MinResponse = reply, reply.Fields, reply.Size
	}
	return v
}

func extended(number uint32, name string, op Op, request, reply *Struct) Verb {
	v := command(number|CommandExtended, name, op, request, reply)
	v.Name = "IB_USER_VERBS_EX_CMD_" + name
	return v
}

func (v Verb) withDriverData() Verb { v.Command.HasDriverData = true; return v }

func (v Verb) withTail() Verb {
	v.Attrs[IndexCoreIn].Max, v.Command.HasTail = MaxLength, true
	return v
}

func (v Verb) refused(reason string) Verb { v.Refusal = reason; return v }

func (v Verb) requestThrough(member string) Verb {
	v.Command.MinRequest = v.Attrs[IndexCoreIn].Layout.Through(member)
	return v
}

func (v Verb) responseThrough(member string) Verb {
	v.Command.MinResponse = v.Attrs[IndexCoreOut].Layout.Through(member)
	return v
}
