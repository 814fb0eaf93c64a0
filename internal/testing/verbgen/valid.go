package verbgen

import (
	"slices"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// RegionSize is the length that a valid request registers.
const RegionSize = 8192

const (
	queueDepth = 4
	// toInit is the attribute mask that takes a UD queue pair to its INIT state.
	toInit = 1<<0 | 1<<4 | 1<<5 | abi.QPAttrQKey
)

// paramValues and namedValues hold the inputs that are not valid as zero.
var (
	paramValues = map[abi.Param]uint64{
		abi.ParamLength: RegionSize, abi.ParamAccess: abi.AccessLocalWrite, abi.ParamEntries: queueDepth,
		abi.ParamMaxSendWR: queueDepth, abi.ParamMaxRecvWR: queueDepth, abi.ParamMaxSendSGE: 1, abi.ParamMaxRecvSGE: 1,
		abi.ParamEntrySize: abi.SendRequestSize,
	}
	namedValues = map[string]uint64{
		"port_num": 1, "query_port_port_num": 1, "query_port_speed_port_num": 1, "query_gid_entry_port": 1,
		"query_gid_table_entry_size": 32, "info_object_id": uint64(abi.ObjectPD), "qp_state": 1,
		"cqe_size": 64, "sq_wqe_count": queueDepth, "rq_wqe_count": queueDepth, "rq_wqe_shift": 4,
		"ncounters_data": 1, "data[0].ncounters": 1,
	}
	// unusualInputs choose another kind of object than the plain one.
	unusualInputs = []string{
		"create_qp_xrcd_handle", "create_qp_srq_handle", "create_qp_ind_table_handle", "create_qp_source_qpn",
		"create_srq_xrcd_handle", "create_srq_cq_handle", "create_srq_max_num_tags", "reg_mr_dma_handle", "reg_mr_fd",
		"reg_mr_fd_offset",
	}
	// multicastGID is 239.1.2.3, which never leaves a site.
	multicastGID = []byte{10: 0xff, 11: 0xff, 12: 239, 13: 1, 14: 2, 15: 3}
)

// Valid returns a request that succeeds on a device that has the verb. One that
// destroys an object gets a new one for that.
func (c *Client) Valid(form Form) *Request {
	r := &Request{Form: form}
	for i := range form.Verb.Attrs {
		if attr := &form.Verb.Attrs[i]; isUsual(form.Verb, attr) {
			c.AddValid(r, attr)
		}
	}
	c.fillForOp(r)
	c.fillForDriver(r)
	return r
}

func isUsual(verb *abi.Verb, attr *abi.Attr) bool {
	switch {
	case attr.Refusal != "":
		return false
	case attr.Required:
		return true
	case verb.Command != nil || strings.HasPrefix(attr.Name, "UVERBS_ATTR_UHW_"):
		return attr.Layout != nil || (attr.ID == abi.AttrDriverIn && verb.MinDriverIn > 0) ||
			(attr.ID == abi.AttrDriverOut && verb.MinDriverOut > 0)
	}
	return attr.ID < abi.DriverNamespace && !slices.Contains(unusualInputs, AttrName(attr))
}

// AddValid adds an attribute with valid values.
func (c *Client) AddValid(r *Request, attr *abi.Attr) *Arg {
	a := r.Add(attr)
	if attr.Form == abi.Output {
		return a
	}
	for i := range attr.Fields {
		field := &attr.Fields[i]
		field.Put(a.Data, c.validValue(attr, field))
	}
	return a
}

func (c *Client) validValue(attr *abi.Attr, field *abi.Field) uint64 {
	name := FieldName(attr, field)
	switch {
	case field.Kind == abi.Address || field.Param == abi.ParamIOVA:
		return c.Buffer
	case field.Kind == abi.UsedHandle || field.Kind == abi.ChangedHandle:
		return c.Shared(field.Object)
	case field.Kind == abi.DestroyedHandle:
		return c.Create(field.Object)
	case field.Kind == abi.UsedFD && field.FD != abi.FDEvents:
		return uint64(c.FDs[field.FD])
	case field.Kind == abi.UsedFD && strings.HasSuffix(name, "comp_channel"):
		return c.Shared(abi.ObjectCompChannel)
	case field.Kind == abi.UsedFD:
		return c.Shared(abi.ObjectAsyncEvent)
	case field.Param != 0:
		return paramValues[field.Param]
	}
	return namedValues[name]
}

func (c *Client) fillForOp(r *Request) {
	if command := r.Verb.Command; command != nil {
		abi.ByteOrder.PutUint64(r.Arg(abi.AttrWriteCmd).Data, uint64(command.Number))
	}
	switch r.Verb.Op {
	case abi.OpCreateQP:
		r.SetParam(abi.ParamType, abi.QPTypeUD)
	case abi.OpAllocMW:
		r.SetParam(abi.ParamType, 1)
	case abi.OpResizeCQ:
		r.SetParam(abi.ParamEntries, 4*queueDepth)
	case abi.OpModifyQP:
		r.SetParam(abi.ParamAttrMask, toInit)
	case abi.OpModifySRQ:
		r.SetParam(abi.ParamAttrMask, abi.SRQAttrMaxWR)
	case abi.OpReregMR:
		r.SetParam(abi.ParamFlags, abi.ReregAccess)
	case abi.OpPostSend, abi.OpPostRecv:
		r.SetParam(abi.ParamEntries, 0)
	case abi.OpPollCQ:
		r.Arg(abi.AttrCoreOut).Resize(r.Verb.Command.MinResponse + queueDepth*abi.CompletionSize)
	case abi.OpCreateAH:
		// The offsets are those of struct ib_uverbs_ah_attr.
		const gidIndex, hopLimit, isGlobal, port = 20, 21, 29, 30
		route := locate(r.Verb, "attr", false).Field.In(r.Arg(abi.AttrCoreIn).Data)
		copy(route, c.GID[:])
		route[gidIndex], route[hopLimit], route[isGlobal], route[port] = c.GIDIndex, 1, 1, 1
	case abi.OpAttachMulticast:
		copy(r.Arg(abi.AttrCoreIn).Data, multicastGID)
	case abi.OpDetachMulticast:
		copy(r.Arg(abi.AttrCoreIn).Data, multicastGID)
		// If this fails, so does the request.
		_, _ = c.Do(c.Request("ATTACH_MCAST", InvokeWrite))
	}
}
