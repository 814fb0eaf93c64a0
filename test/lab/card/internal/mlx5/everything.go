package mlx5

// A claim is a capability by its place in a page, since the kernel's header lacks many.
type claim struct {
	name                 string
	offset, width, value uint64
}

func (c claim) set(page []byte) {
	for i := range c.width {
		bit := c.offset + c.width - 1 - i
		page[bit/8] |= byte(c.value>>i&1) << (7 - bit%8)
	}
}

// everything holds, by page, each capability that rdma-core, UCX, NVSHMEM or NCCL looks for, at its place
// in that library's own header.
var everything = map[uint64][]claim{
	0: {
		{"hca_cap_2", 0x20, 1, 1}, {"vhca_id", 0x30, 16, 7}, {"qp_data_in_order", 0x62, 1, 1}, {"ece", 0xa3, 1, 1},
		{"fixed_buffer_size", 0x108, 1, 1}, {"qpc_extension", 0x122, 1, 1}, {"ooo_sl_mask", 0x138, 1, 1},
		{"sig_crc64_xp10", 0x147, 1, 1}, {"sig_crc32c", 0x148, 1, 1}, {"rts2rts_qp_udp_sport", 0x151, 1, 1},
		{"rts2rts_lag_tx_port_affinity", 0x152, 1, 1}, {"rts2rts_qp_dscp", 0x16a, 1, 1},
		{"dp_ordering_ooo_rw_dc", 0x1c9, 1, 1}, {"dp_ordering_ooo_rw_rc", 0x1ca, 1, 1}, {"sig_block_4048", 0x1f0, 1, 1},
		{"init2_lag_tx_port_affinity", 0x1f8, 1, 1}, {"compact_address_vector", 0x200, 1, 1}, {"sho", 0x217, 1, 1},
		{"ib_striding_wq_cq_first_indication", 0x225, 1, 1}, {"dci_no_rdma_wr_optimized_performance", 0x241, 1, 1},
		{"lag_dct", 0x276, 2, 1}, {"lag_tx_port_affinity", 0x278, 1, 1}, {"num_lag_ports", 0x27c, 4, 2}, {"dp_ordering_ooo_all", 0x330, 5, 31},
		{"log_max_rmp", 0x383, 5, 16}, {"ext_stride_num_range", 0x3a0, 1, 1}, {"general_obj_types", 0x400, 64, 1<<64 - 1},
		{"sigerr_domain_and_sig_type", 0x480, 1, 1}, {"log_max_dci_stream_channels", 0x58b, 5, 4},
		{"enhanced_cqe_compression", 0x5b0, 1, 1}, {"cqe_compression_128b", 0x5be, 1, 1}, {"cqe_compression", 0x5bf, 1, 1},
		{"tag_matching", 0x5f0, 1, 1}, {"rndv_offload_dc", 0x5f2, 1, 1}, {"dma_mmo_qp", 0x748, 1, 1},
	},
	0x20: {
		{"dp_ordering_force", 0x88, 1, 1}, {"log_max_num_reserved_qpn", 0x8b, 5, 16}, {"log_reserved_qpn_granularity", 0x93, 5, 6},
		{"cross_vhca_object_to_object_supported", 0xe0, 32, 1<<32 - 1}, {"allowed_object_for_other_vhca_access", 0x100, 64, 1<<64 - 1},
		{"send_dbr_mode_no_dbr_ext", 0x2e1, 1, 1}, {"mkey_by_name_reserve", 0x3c0, 1, 1}, {"mkey_by_name_reserve_log_size", 0x3c2, 6, 10},
	},
}
