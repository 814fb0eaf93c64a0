package mlx5

import (
	"runtime"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/layout"
	"github.com/rdmaproxy/rdmaproxy/test/lab/card/internal/pci"
)

const (
	logCommandSlots, logCommandSize = 5, 6

	idMask = 1<<24 - 1
)

// status is a command's result.
type status byte

const (
	statusOK          status = 0
	statusBadOpcode   status = 2
	statusBadParam    status = 3
	statusBadResource status = 5
)

type handler func(c *Card, in, out layout.View) status

// command has the names of its structures, where the header has any.
type command struct {
	handle  handler
	in, out string
}

// handlers has the commands by their names in mlx5_ifc.h.
func handlers() map[string]handler {
	table := map[string]handler{
		"QUERY_ISSI":              answer(layout.Values{"supported_issi_dw0": 2}),
		"QUERY_SPECIAL_CONTEXTS":  answer(layout.Values{"null_mkey": nullKey}),
		"QUERY_VPORT_STATE":       answer(layout.Values{"state": 1}),
		"ALLOC_Q_COUNTER":         answer(layout.Values{"counter_set_id": 1}),
		"QUERY_ADAPTER":           (*Card).queryAdapter,
		"QUERY_HCA_CAP":           (*Card).queryCapabilities,
		"ACCESS_REG":              (*Card).accessRegister,
		"QUERY_NIC_VPORT_CONTEXT": (*Card).queryEthernetPort,
		"QUERY_HCA_VPORT_CONTEXT": (*Card).queryInfiniBandPort,
		"QUERY_HCA_VPORT_GID":     (*Card).queryGID,
		"QUERY_HCA_VPORT_PKEY":    (*Card).queryPKey,
		"SET_ROCE_ADDRESS":        (*Card).setRoCEAddress,
		"QUERY_ROCE_ADDRESS":      (*Card).queryRoCEAddress,
		"QUERY_VPORT_COUNTER":     (*Card).queryTraffic,
		"QUERY_Q_COUNTER":         (*Card).queryRequests,

		"ALLOC_UAR":    func(c *Card, _, out layout.View) status { return addLowest(c.uars, firstUAR, true, out) },
		"DEALLOC_UAR":  func(c *Card, in, _ layout.View) status { delete(c.uars, objectID(in)); return statusOK },
		"CREATE_UCTX":  func(c *Card, _, out layout.View) status { return addLowest(c.contexts, 1, true, out) },
		"DESTROY_UCTX": func(c *Card, in, _ layout.View) status { delete(c.contexts, objectID(in)); return statusOK },
		"ALLOC_MEMIC": func(_ *Card, in, out layout.View) status {
			out.Set("memic_start_addr", in.Get("range_start_addr"))
			return statusOK
		},

		"CREATE_EQ":  (*Card).createEQ,
		"DESTROY_EQ": func(c *Card, in, _ layout.View) status { return destroy(c.eqs, in) },
		"CREATE_CQ":  (*Card).createCQ,
		"MODIFY_CQ":  (*Card).modifyCQ,
		"DESTROY_CQ": func(c *Card, in, _ layout.View) status { return destroy(c.cqs, in) },

		"CREATE_MKEY":       (*Card).createKey,
		"QUERY_MKEY":        (*Card).queryKey,
		"DESTROY_MKEY":      func(c *Card, in, _ layout.View) status { return destroy(c.keys, in) },
		"PAGE_FAULT_RESUME": (*Card).resumeFault,
		"CREATE_UMEM":       (*Card).createUmem,
		"DESTROY_UMEM":      func(c *Card, in, _ layout.View) status { return destroy(c.umems, in) },

		"CREATE_RMP":     (*Card).createSRQ,
		"MODIFY_RMP":     (*Card).modifySRQ,
		"QUERY_RMP":      (*Card).querySRQ,
		"CREATE_XRC_SRQ": (*Card).createXRCSRQ,

		"CREATE_QP":   (*Card).createQP,
		"RST2INIT_QP": transition(stateInit, "q_key", "rre", "rwe", "rae", "primary_address_path"),
		"INIT2RTR_QP": transition(stateRTR, "remote_qpn", "mtu", "primary_address_path", "next_rcv_psn", "min_rnr_nak", "log_rra_max"),
		"RTR2RTS_QP":  transition(stateRTS, "next_send_psn", "retry_count", "rnr_retry", "log_sra_max"),
		"2ERR_QP":     transition(stateError),
		"2RST_QP":     transition(stateReset),
		"QUERY_QP":    (*Card).queryQP,
		"CREATE_DCT":  (*Card).createDCT,
		"DRAIN_DCT":   func(c *Card, in, _ layout.View) status { c.raise(eventDrained, objectID(in)); return statusOK },
		"CREATE_SQ":   (*Card).createSendQueue,
		"CREATE_RQ":   (*Card).createReceiveQueue,
	}
	each := func(names string, h handler) {
		for name := range strings.FieldsSeq(names) {
			table[name] = h
		}
	}
	each("DESTROY_QP DESTROY_DCT DESTROY_SQ DESTROY_RQ", func(c *Card, in, _ layout.View) status { return destroy(c.qps, in) })
	each("DESTROY_RMP DESTROY_XRC_SRQ", func(c *Card, in, _ layout.View) status { return destroy(c.srqs, in) })
	// These objects are only numbers here.
	each("ALLOC_PD ALLOC_XRCD ALLOC_TRANSPORT_DOMAIN CREATE_TIS CREATE_TIR CREATE_RQT CREATE_FLOW_TABLE CREATE_FLOW_GROUP CREATE_GENERAL_OBJECT",
		func(c *Card, _, out layout.View) status { c.newID(out); return statusOK })
	each(`NOP ENABLE_HCA DISABLE_HCA INIT_HCA TEARDOWN_HCA SET_ISSI SET_HCA_CAP QUERY_PAGES MANAGE_PAGES QUERY_LAG MAD_IFC
		MODIFY_HCA_VPORT_CONTEXT MODIFY_NIC_VPORT_CONTEXT MODIFY_VPORT_STATE ATTACH_TO_MCG DETACH_FROM_MCG
		DEALLOC_PD DEALLOC_XRCD DEALLOC_Q_COUNTER DEALLOC_MEMIC DEALLOC_TRANSPORT_DOMAIN
		DESTROY_GENERAL_OBJECT INIT2INIT_QP RTS2RTS_QP MODIFY_SQ MODIFY_RQ DESTROY_TIS MODIFY_TIR DESTROY_TIR MODIFY_RQT DESTROY_RQT
		MODIFY_FLOW_TABLE DESTROY_FLOW_TABLE DESTROY_FLOW_GROUP SET_FLOW_TABLE_ROOT SET_FLOW_TABLE_ENTRY DELETE_FLOW_TABLE_ENTRY`,
		answer(nil))
	return table
}

func commandTable(headers *layout.Headers) map[uint16]command {
	table := make(map[uint16]command)
	for name, handle := range handlers() {
		stem := strings.ToLower(name)
		if name == "ACCESS_REG" {
			stem = "access_register"
		} else if !headers.Has(structName(stem + "_in")) {
			stem = "nop"
		}
		table[uint16(headers.Constant("MLX5_CMD_OP_"+name))] = command{handle, stem + "_in", stem + "_out"}
	}
	return table
}

// runSlot runs one command. The first 16 bytes each way are in its slot, and the
// rest in a chain of mailboxes.
func (c *Card) runSlot(index uint64) {
	const inline, mailboxData, mailboxNext = 16, 512, 560
	slot := c.Span(c.commandQueue+index<<logCommandSize, 1<<logCommandSize, true)
	entry := c.view("cmd_queue_entry", slot).Clone()
	mailboxes := func(side string, write bool) (pieces pci.Pieces) {
		box := entry.Get(side+"_mailbox_pointer_63_32")<<32 | entry.Get(side+"_mailbox_pointer_31_9")<<9
		for left := int(entry.Get(side+"_length")) - inline; left > 0; left -= mailboxData {
			pieces = c.Gather(pieces, box, uint64(min(left, mailboxData)), write)
			box = be.Uint64(c.Load(box+mailboxNext, 8))
		}
		return pieces
	}
	input := append(pci.Pieces{entry.Bytes("command_input_inline_data")}, mailboxes("input", false)...)
	output := append(pci.Pieces{entry.Bytes("command_output_inline_data")}, mailboxes("output", true)...)
	// A caller may leave out the end of an answer.
	in, out := make([]byte, input.Len()), make([]byte, output.Len()+8192)
	pci.Pieces{in}.Fill(input)

	// The commands that create and destroy the queue of commands' events are polled for.
	events := c.eqFor(eventCommand)
	out[0] = byte(c.execute(in, out))
	output.Fill(pci.Pieces{out[:output.Len()]})
	entry.Fill(layout.Values{"status": 0, "ownership": 0})
	pci.Publish(slot, entry.Raw, len(slot)-4)
	if events != nil && events == c.eqFor(eventCommand) {
		c.post(events, eventCommand, 1<<index)
	}
}

func (c *Card) execute(in, out []byte) (result status) {
	// DEVX passes on whatever a program wrote: short commands, and unknown objects.
	defer func() {
		if cause := recover(); cause != nil {
			if _, ok := cause.(runtime.Error); !ok {
				panic(cause)
			}
			result = statusBadParam
		}
	}()
	cmd, ok := c.commands[be.Uint16(in)]
	if !ok {
		return statusBadOpcode
	}
	return cmd.handle(c, c.view(cmd.in, in), c.view(cmd.out, out))
}

func answer(values layout.Values) handler {
	return func(_ *Card, _, out layout.View) status {
		out.Fill(values)
		return statusOK
	}
}

// objectID reads the word in which nearly every command and answer has its object.
func objectID(v layout.View) uint32 { return be.Uint32(v.Raw[8:]) & idMask }

func (c *Card) newID(out layout.View) uint32 {
	c.lastID++
	be.PutUint32(out.Raw[8:], c.lastID)
	return c.lastID
}

// addLowest is for the objects whose numbers have few bits.
func addLowest[T comparable](objects map[uint32]T, id uint32, object T, out layout.View) status {
	var none T
	for objects[id] != none {
		id++
	}
	objects[id] = object
	be.PutUint32(out.Raw[8:], id)
	return statusOK
}

func destroy[T interface{ release() }](objects map[uint32]T, in layout.View) status {
	object, ok := objects[objectID(in)]
	if !ok {
		return statusBadResource
	}
	object.release()
	delete(objects, objectID(in))
	return statusOK
}
