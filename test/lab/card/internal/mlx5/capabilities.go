package mlx5

import "github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/layout"

// capabilityPage is one answer to QUERY_HCA_CAP, a member of hca_cap_union.
type capabilityPage struct {
	member string
	values layout.Values
}

// The pages, by enum mlx5_cap_type.
var (
	commonCapabilities = map[uint64]capabilityPage{
		0: {"cmd_hca_cap", layout.Values{
			"num_ports": 1, "rc": 1, "uc": 1, "ud": 1, "dct": 1, "atomic": 1, "device_memory": 1, "cq_resize": 1, "cqe_version": 1,
			"vport_counters": 1,
			// mlx5_ib needs XRC. ib_virt has it ask plain questions where it would send MADs.
			"xrc": 1, "ib_virt": 1,
			"log_max_qp": 18, "log_max_qp_sz": 15, "log_max_srq": 18, "log_max_srq_sz": 15, "log_max_cq": 18, "log_max_cq_sz": 22,
			"log_max_eq": 6, "log_max_eq_sz": 22, "log_max_mkey": 24, "log_max_mrw_sz": 64, "log_max_klm_list_size": 16, "max_indirection": 4,
			"log_max_pd": 23, "log_max_xrcd": 16, "log_max_msg": 30, "log_max_mcg": 10, "max_qp_mcg": 48, "max_qp_cnt": 255,
			"log_max_ra_req_qp": 4, "log_max_ra_res_qp": 4, "log_max_ra_req_dc": 4, "log_max_ra_res_dc": 4,
			"max_wqe_sz_sq": 1024, "max_wqe_sz_sq_dc": 1024, "max_wqe_sz_rq": 512, "log_pg_sz": 12, "uar_sz": 5,
			"device_frequency_khz": 1e6, "device_frequency_mhz": 1e3, "umr_extended_translation_offset": 1, "null_mkey": 1, "imaicl": 1,
			// BlueFlame, and the send queue on which the driver tries it.
			"bf": 1, "log_bf_reg_size": 9, "log_max_sq": 16,
			// On-demand paging, which dma-bufs need too.
			"pg": 1, "fixed_buffer_size": 1, "hca_cap_2": 1,
			// DEVX.
			"log_max_uctx": 16, "log_max_umem": 16,
		}},
		2: {"odp_cap.transport_page_fault_scheme_cap", layout.Values{
			"rc_odp_caps.send": 1, "rc_odp_caps.receive": 1, "rc_odp_caps.write": 1, "rc_odp_caps.read": 1, "rc_odp_caps.atomic": 1,
			"rc_odp_caps.srq_receive": 1, "ud_odp_caps.send": 1,
		}},
		32: {"cmd_hca_cap_2", layout.Values{"umr_log_entity_size_5": 1}},
		3: {"atomic_caps", layout.Values{
			"atomic_operations": 3, "atomic_size_qp": 8, "atomic_size_dc": 8,
			"atomic_req_8B_endianness_mode": 1, "supported_atomic_req_8B_endianness_mode_1": 1,
		}},
		15: {"device_mem_cap", layout.Values{
			"memic": 1, "memic_bar_start_addr": memicStart, "memic_bar_size": memicSize, "max_memic_size": memicSize,
			"log_max_memic_addr_alignment": 6,
		}},
	}

	// RoCE needs enough of an Ethernet card for mlx5_core to make an interface,
	// whose addresses become the GIDs.
	roceCapabilities = map[uint64]capabilityPage{
		0: {"cmd_hca_cap", layout.Values{
			"port_type": 1, "ib_virt": 0, "roce": 1, "eth_net_offloads": 1, "nic_flow_table": 1, "cq_moderation": 1, "max_tc": 1,
			"log_max_transport_domain": 16, "log_max_rq": 16, "log_max_tir": 16, "log_max_tis": 16, "log_max_rqt": 16,
			"log_max_rqt_size": 11, "log_max_wq_sz": 15, "log_max_current_uc_list": 7, "log_max_current_mc_list": 7, "log_max_vlan_list": 12,
		}},
		1: {"per_protocol_networking_offload_caps", layout.Values{
			"csum_cap": 1, "vlan_cap": 1, "max_lso_cap": 18, "rss_ind_tbl_cap": 11, "self_lb_en_modifiable": 1, "wqe_inline_mode": 2,
		}},
		4: {"roce_cap", layout.Values{"roce_version": 5, "l3_type": 6, "roce_address_table_size": 16, "r_roce_min_src_udp_port": 0xc000}},
		7: {"flow_table_nic_cap.flow_table_properties_nic_receive", layout.Values{
			"ft_support": 1, "max_ft_level": 255, "log_max_ft_size": 20, "modify_root": 1, "flow_modify_en": 1,
			"flow_table_modify": 1, "identified_miss_table_mode": 1,
		}},
	}
)

func (c *Card) queryCapabilities(in, out layout.View) status {
	add := func(pages map[uint64]capabilityPage) {
		if page, ok := pages[in.Get("op_mod")>>1]; ok {
			out.Sub("capability." + page.member).Fill(page.values)
		}
	}
	add(commonCapabilities)
	if in.Get("op_mod")>>1 == 32 {
		// With five levels of page tables, a part of an implicit region has 16 GiB. 6.12's header lacks this.
		claim{"max_mkey_log_entity_size_fixed_buffer", 0x3a2, 6, 34}.set(out.Bytes("capability"))
	}
	if c.roce {
		add(roceCapabilities)
	}
	// Linux's layout has no name for this command's uid.
	if fromProgram := in.Raw[2]|in.Raw[3] != 0; c.OffersEverything && fromProgram {
		for _, claim := range everything[in.Get("op_mod")>>1] {
			claim.set(out.Bytes("capability"))
		}
	}
	return statusOK
}

func (c *Card) queryAdapter(_, out layout.View) status {
	adapter := out.Sub("query_adapter_struct")
	adapter.Set("ieee_vendor_id", 0x2c9)
	copy(adapter.Bytes("vsd_contd_psid"), "EMULATED")
	return statusOK
}
