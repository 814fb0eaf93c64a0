//go:build lab

package cards

import "strings"

// difference is a way in which a sandbox is meant to differ from runc. Its pattern
// matches "WHAT => THE SANDBOX'S ANSWER", where no answer means that it is absent.
type difference struct{ reason, pattern string }

// absent matches the named entries of a directory, and all below them.
func absent(directory, names string) string {
	return directory + `/(` + strings.Join(strings.Fields(names), "|") + `)(/.*)? => `
}

const (
	pciFunction = `/sys/devices/pci.*:..\.\d`
	pciBridge   = `/sys/devices/pci[^/]*(/[0-9a-f:.]+)+`
	rdmaDevice  = pciFunction + `/infiniband/[^/]*`
)

var discoveryDifferences = []difference{
	{"They control the host's hardware, or map its registers", absent(pciFunction,
		`enable remove rescan reset reset_method reset_subordinate driver_override resource\d(_wc)? d3cold_allowed link msi_bus`)},
	{"They describe the host's interrupts, errors, DMA set-up and other drivers", absent(pciFunction,
		`msi_irqs aer(_.*)? ari_enabled broken_parity_status (consistent_)?dma_mask_bits firmware_node iommu(_group)? pools ptp mlx5_core\..*`)},
	{"Power management is the host's", absent(`/sys/devices/.*`, `power power_state wakeup`)},
	{"Of a bridge, only its place, identity and link matter", absent(pciBridge, `driver .*:pcie\d+ (secondary|subordinate)_bus_number`)},
	{"They count other tenants' memory and connections", absent(rdmaDevice, `fw_pages reg_pages ports/1/cm_[rt]x_[a-z]*`)},
	{"The count moves between two readings", rdmaDevice + `/hw_counters/(completed_cmds|submitted_cmds|keep_alive_rcvd) => b'\d+\\n'`},
	{"So do these", pciFunction + `/net/[^/]*/statistics/\w+ => b'\d+\\n'`},
	{"The container's spec sets a node's mode, so DEVMODE is left out", `.*/uevent => b'MAJOR=\d+\\nMINOR=\d+\\nDEVNAME=infiniband/\w+\\n'`},
	{"No stack reads these settings of an interface", absent(pciFunction+`/net/[^/]*`,
		`addr_assign_type broadcast carrier_.* dormant gro_flush_timeout ifalias iflink link_mode name_assign_type napi_defer_hard_irqs
		netdev_group phys_.* proto_down queues testing threaded tx_queue_len`)},
	{"The flags are netlink's, with IFF_RUNNING and IFF_LOWER_UP", pciFunction + `/net/[^/]*/flags => b'0x11043\\n'`},
	{"UCX looks here only to word an error", `/sys/module/ib_uverbs => ENOENT`},
	{"gVisor's rtnetlink has one routing table, and leaves out these members",
		`ip -j -4 route .*\[[\d.]+\] \w+ => .+|ip -j -4 route .* prefsrc => |` +
			`ip -j address .* (group|qdisc|(preferred|valid)_life_time|protocol) => |ip -j address .* (dynamic|label|scope) => .+`},
	{"A sandbox gets no events, and sets nothing, through RDMA netlink", `rdma system => netns shared monitor off copy-on-fork on|rdma .* adaptive-moderation => `},
}

var verbDifferences = []difference{
	{"On-demand paging is off, so odp_caps is cleared", `\w+ ibv_query_device_ex\+(240|248|256) => 0`},
	{"This card claims features to programs that the filter hides", everything + ` mlx5dv_query_device\+\d+ => .*`},
}

var differencesWithoutDEVX = []difference{
	{"DEVX is declined as by a card without it", `\w+ mlx5dv_open_device => EOPNOTSUPP`},
	{"rdma-core asks for DC's atomic limits through DEVX", `\w+ mlx5dv_query_device\+(152|160) => 0`},
}
