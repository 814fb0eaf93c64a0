package firmware

// An answer's body begins here.
const (
	body     structure = 0x80
	pageSize           = HeaderSize + 256
)

// dct is the capability by which libraries choose DC.
var dct = body.at("dct", 0x21a, 1)

// pages holds, by their type, the capabilities that a sandbox sees. A library that saw another would
// send a command which the filter refuses, where it now falls back. Those that are left out on purpose
// include tag matching, striding queues, DMA engines, keys shared across functions, signatures,
// encryption, scheduling and on-demand paging.
var pages = map[uint64][]byte{
	0: answerMask(dct,
		body.at("hca_cap_2", 0x20, 1), body.at("qp_data_in_order", 0x62, 1), body.at("log_max_qp_sz", 0x88, 8), body.at("log_max_qp", 0x9b, 5),
		body.at("ece", 0xa3, 1), body.at("fixed_buffer_size", 0x108, 1), body.at("umr_extended_translation_offset", 0x118, 1),
		body.at("log_max_ra_req_dc", 0x12a, 6), body.at("ooo_sl_mask", 0x138, 1), body.at("log_max_ra_res_dc", 0x13a, 6),
		body.at("rts2rts_qp_udp_sport", 0x151, 1), body.at("rts2rts_lag_tx_port_affinity", 0x152, 1), body.at("qpc_extension", 0x122, 1),
		body.at("rts2rts_qp_dscp", 0x16a, 1), body.at("gid_table_size", 0x170, 16), body.at("port_type", 0x1b6, 2), body.at("log_max_msg", 0x1c3, 5),
		body.at("dp_ordering_ooo_rw", 0x1c9, 2), body.at("init2_lag_tx_port_affinity", 0x1f8, 1), body.at("cqe_version", 0x1fc, 4),
		body.at("compact_address_vector", 0x200, 1), body.at("umr_modify_atomic_disabled", 0x208, 1), body.at("atomic", 0x21e, 1),
		body.at("rc", 0x23f, 1), body.at("dci_no_rdma_wr_optimized_performance", 0x241, 1), body.at("log_bf_reg_size", 0x26b, 5),
		body.at("lag_dct", 0x276, 2), body.at("lag_tx_port_affinity", 0x278, 1), body.at("num_lag_ports", 0x27c, 4),
		body.at("max_wqe_sz_sq", 0x290, 16), body.at("max_wqe_sz_rq", 0x2b0, 16), body.at("dp_ordering_ooo_all", 0x330, 5),
		body.at("log_max_rmp", 0x383, 5), body.at("mkc_order_write_after_write_ro_only", 0x3a9, 1),
		body.at("general_obj_types", 0x400, 64).only(1<<ReservedQPNs), body.at("log_max_dci_stream_channels", 0x58b, 5),
		body.at("enhanced_cqe_compression", 0x5b0, 1), body.at("cqe_compression", 0x5be, 2)),
	// On-demand paging.
	2: answerMask(),
	3: answerMask(
		body.at("atomic_req_8B_endianness_mode", 0x40, 2), body.at("supported_atomic_req_8B_endianness_mode_1", 0x46, 1),
		body.at("atomic_operations", 0x90, 16), body.at("atomic_size_qp", 0xb0, 16), body.at("atomic_size_dc", 0xd0, 16),
		body.at("pci_atomics", 0x280, 48)),
	4: answerMask(
		body.at("r_roce_max_src_udp_port", 0xc0, 16), body.at("r_roce_min_src_udp_port", 0xd0, 16), body.at("roce_address_table_size", 0xf0, 16)),
	0x20: answerMask(
		body.at("dp_ordering_force", 0x88, 1), body.at("log_max_num_reserved_qpn", 0x8b, 5), body.at("log_reserved_qpn_granularity", 0x93, 5),
		body.at("log_reserved_qpn_max_alloc", 0x9b, 5), body.at("send_dbr_mode_no_dbr_ext", 0x2e1, 1)),
}

// answers holds the other answers that tell of more than the caller's own.
var answers = map[uint64][]byte{
	queryRoCEAddress: answerMask(body.at("roce_l3_type", 0xd4, 4), body.at("roce_version", 0xd8, 8)),
	queryPort:        answerMask(body.at("ooo_sl_mask", 0x290, 16)),
}

func answerMask(members ...Field) []byte {
	return maskOf(pageSize, append(members, at("status", 0, 8), at("syndrome", 0x20, 32)))
}

// Censor clears what the sandbox may not read in the answer to a command that Rebuild has allowed.
func Censor(answer, command []byte, hideDC bool) {
	mask, isCapability := answers[Opcode.Get(command)], Opcode.Get(command) == QueryCapabilities
	if isCapability {
		mask = pages[OpMod.Get(command)>>1]
	}
	if mask == nil {
		return
	}
	clear(answer[min(len(mask), len(answer)):])
	for i := range min(len(mask), len(answer)) {
		answer[i] &= mask[i]
	}
	if hideDC && isCapability && OpMod.Get(command)>>1 == 0 {
		dct.Put(answer, 0)
	}
}
