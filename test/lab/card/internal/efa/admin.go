package efa

import (
	"bytes"
	"slices"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/layout"
	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/pci"
)

// status is a command's result.
type status byte

const statusOK, statusExhausted, statusUnsupported, statusBadParam status = 0, 1, 3, 5

// commands has the admin commands by their names in efa_admin_cmds_defs.h.
var commands = map[string]func(c *Card, in, out layout.View) status{
	"GET_FEATURE": (*Card).getFeature,
	"SET_FEATURE": accept,
	"GET_STATS":   (*Card).getStats,
	"ALLOC_PD":    func(c *Card, _, out layout.View) status { out.Set("pd", addLowest(c.pds, true)); return statusOK },
	"DEALLOC_PD":  func(c *Card, in, _ layout.View) status { delete(c.pds, in.ID("pd")); return statusOK },
	"ALLOC_UAR":   func(c *Card, _, out layout.View) status { out.Set("uar", addLowest(c.uars, true)); return statusOK },
	"DEALLOC_UAR": func(c *Card, in, _ layout.View) status { delete(c.uars, in.ID("uar")); return statusOK },
	"CREATE_AH":   (*Card).createAH,
	"DESTROY_AH":  accept,
	"REG_MR":      (*Card).register,
	"DEREG_MR":    func(c *Card, in, _ layout.View) status { return destroy(c.regions, in.ID("l_key")) },
	"CREATE_EQ":   (*Card).createEQ,
	"DESTROY_EQ":  func(c *Card, in, _ layout.View) status { return destroy(c.eqs, in.ID("eqn")) },
	"CREATE_CQ":   (*Card).createCQ,
	"DESTROY_CQ":  func(c *Card, in, _ layout.View) status { return destroy(c.cqs, in.ID("cq_idx")) },
	"CREATE_QP":   (*Card).createQP,
	"MODIFY_QP":   (*Card).modifyQP,
	"QUERY_QP":    (*Card).queryQP,
	"DESTROY_QP":  func(c *Card, in, _ layout.View) status { return destroy(c.qps, in.ID("qp_handle")) },
}

func accept(*Card, layout.View, layout.View) status { return statusOK }

func (c *Card) execute(command []byte) []byte {
	header, answer := c.view("admin_aq_common_desc", command), c.view("admin_acq_common_desc", make([]byte, commandSize))
	answer.Fill(layout.Values{"command": header.Get("command_id"), "status": uint64(statusUnsupported)})
	for name, handle := range commands {
		if c.headers.Constant("EFA_ADMIN_"+name) != header.Get("opcode") {
			continue
		}
		in, out := "admin_"+strings.ToLower(name)+"_cmd", "admin_"+strings.ToLower(name)+"_resp"
		if name == "GET_STATS" {
			in, out = "admin_aq_get_stats_cmd", "admin_acq_get_stats_resp"
		}
		answer.Set("status", uint64(handle(c, c.view(in, command), c.view(out, answer.Raw))))
	}
	return answer.Raw
}

func addLowest[T comparable](objects map[uint32]T, object T) uint64 {
	var none T
	id := uint32(0)
	for objects[id] != none {
		id++
	}
	objects[id] = object
	return uint64(id)
}

func destroy[T interface{ Release() }](objects map[uint32]T, id uint32) status {
	object, ok := objects[id]
	if !ok {
		return statusBadParam
	}
	object.Release()
	delete(objects, id)
	return statusOK
}

func (c *Card) getFeature(in, out layout.View) status {
	const allFeatures, allEventGroups = 0xfe, 0x1e
	const readWriteAndRetry = 0xb
	is := func(name string) bool {
		return in.Get("feature_common.feature_id") == c.headers.Constant("EFA_ADMIN_"+name)
	}
	switch {
	case is("DEVICE_ATTR"):
		out.Sub("u.device_attr").Fill(layout.Values{
			"supported_features": allFeatures, "page_size_cap": 0xfffff000, "admin_api_version": 1, "device_version": 1,
			"phys_addr_width": 48, "virt_addr_width": 48, "device_caps": readWriteAndRetry, "max_rdma_size": 1 << 30,
		})
		copy(out.Bytes("u.device_attr.guid"), c.gid()[8:])
	case is("AENQ_CONFIG"):
		out.Set("u.aenq.supported_groups", allEventGroups)
	case is("NETWORK_ATTR"):
		copy(out.Bytes("u.network_attr.addr"), c.gid())
		out.Set("u.network_attr.mtu", mtu)
	case is("QUEUE_ATTR"):
		out.Sub("u.queue_attr").Fill(layout.Values{
			"max_qp": maxQPs, "max_sq_depth": 4096, "min_sq_depth": 32, "max_rq_depth": 32768, "inline_buf_size": 32,
			"max_cq": maxCQs, "max_cq_depth": 32768, "sub_cqs_per_cq": 1, "max_llq_size": sendQueueRoom, "max_tx_batch": 16,
			"max_wr_send_sges": 2, "max_wr_recv_sges": 3, "max_wr_rdma_sges": 1,
			"max_mr": 1 << 18, "max_mr_pages": 1 << 24, "max_pd": 256, "max_ah": 1024,
		})
	case is("HW_HINTS"):
		// The default of 50 ms is too short for a busy host.
		out.Set("u.hw_hints.mmio_read_timeout", 30000)
	case is("EVENT_QUEUE_ATTR"):
		out.Sub("u.event_queue_attr").Fill(layout.Values{"max_eq": pci.Vectors - 1, "max_eq_depth": 1024, "event_bitmask": 1})
	default:
		return statusBadParam
	}
	return statusOK
}

func (c *Card) getStats(in, out layout.View) status {
	if in.Get("type") == c.headers.Constant("EFA_ADMIN_GET_STATS_TYPE_BASIC") {
		out.Sub("u.basic_stats").Fill(c.counters)
	}
	return statusOK
}

func (c *Card) createAH(in, out layout.View) status {
	index := slices.IndexFunc(c.network.cards, func(other *Card) bool { return bytes.Equal(other.gid(), in.Bytes("dest_addr")) })
	if index < 0 {
		return statusBadParam
	}
	out.Set("ah", uint64(index))
	return statusOK
}

// The rights of a region.
const localWrite, remoteWrite, remoteRead = 1, 2, 4

type region struct {
	*pci.Buffer
	pd, iova, rights uint64
}

func (c *Card) register(in, out layout.View) status {
	r := &region{pd: in.Get("pd"), iova: in.Get("iova"), rights: in.Get("permissions")}
	list := pci.PageList{Shift: in.Get("flags") & 31, Size: in.Get("mr_length")}
	list.Offset = r.iova % (1 << list.Shift)
	// The driver leaves page_num zero.
	size := 8 * ((list.Offset+list.Size-1)>>list.Shift + 1)
	for entry := range slices.Chunk(c.pageTable(in, size), 8) {
		list.Pages = append(list.Pages, le.Uint64(entry))
	}
	r.Buffer = c.Hold("memory region", list, r.rights&(localWrite|remoteWrite) != 0)
	c.lastKey++
	c.regions[c.lastKey] = r
	out.Fill(layout.Values{"l_key": uint64(c.lastKey), "r_key": uint64(c.lastKey)})
	return statusOK
}

// pageTable reads a region's list of pages: from the command, from one buffer, or
// from pages that a chain of chunks names.
func (c *Card) pageTable(in layout.View, size uint64) (table []byte) {
	const inBuffer, inChunks = 2, 4
	const chunkSize, linkSize = 4096, 12
	const perChunk = (chunkSize - linkSize) / 8
	addr := in.Get("pbl.pbl.address")
	switch flags := in.Get("aq_common_desc.flags"); {
	case flags&inChunks != 0:
		for i := uint64(0); uint64(len(table)) < size; i++ {
			if i == perChunk {
				addr, i = c.view("admin_ctrl_buff_info", c.Load(addr+8*i, linkSize)).Get("address"), 0
			}
			table = append(table, c.Load(le.Uint64(c.Load(addr+8*i, 8)), min(chunkSize, size-uint64(len(table))))...)
		}
		return table
	case flags&inBuffer != 0:
		return c.Load(addr, size)
	}
	return in.Bytes("pbl.inline_pbl_array")[:size]
}
