package abi

// Op is a command's number.
type Op uint32

// The commands.
const (
	OpCreateID Op = iota
	OpDestroyID
	OpBindIP
	OpResolveIP
	OpResolveRoute
	OpQueryRoute
	OpConnect
	OpListen
	OpAccept
	OpReject
	OpDisconnect
	OpInitQPAttr
	OpGetEvent
	OpGetOption
	OpSetOption
	OpNotify
	OpJoinIPMcast
	OpLeaveMcast
	OpMigrateID
	OpQuery
	OpBind
	OpResolveAddr
	OpJoinMcast
	OpResolveIBService
	OpWriteCMEvent
	NumOps
)

var (
	id        = field("id", ID, 4)
	uid       = field("uid", Cookie, 8)
	response  = field("response", Response, 8)
	timeout   = value("timeout_ms", 4)
	connParam = value("conn_param", ConnSize)
	ece       = value("ece", 8)
)

// A reserved field is a value where the kernel insists on zero, and padding
// where it does not look.
var commands = [NumOps]Command{
	row(OpCreateID, "CREATE_ID", "create_id", 0, CountSize,
		uid, response, value("ps", 2), value("qp_type", 1), padding(5)),
	row(OpDestroyID, "DESTROY_ID", "destroy_id", 0, CountSize,
		response, id, padding(4)),
	row(OpBindIP, "BIND_IP", "bind_ip", 0, 0,
		field("response", Padding, 8), field("addr", Local, sockaddrIn6Size), id),
	row(OpResolveIP, "RESOLVE_IP", "resolve_ip", QueuesEvent, 0,
		field("src_addr", Local, sockaddrIn6Size), field("dst_addr", Remote, sockaddrIn6Size), id, timeout),
	row(OpResolveRoute, "RESOLVE_ROUTE", "resolve_route", NeedsDevice|QueuesEvent, 0,
		id, timeout),
	row(OpQueryRoute, "QUERY_ROUTE", "query", 0, RouteMinSize,
		response, id, field("option", Padding, 4)),
	row(OpConnect, "CONNECT", "connect", NeedsDevice|OptionalECE, 0,
		connParam, id, padding(4), ece),
	row(OpListen, "LISTEN", "listen", 0, 0,
		id, value("backlog", 4)),
	row(OpAccept, "ACCEPT", "accept", NeedsDevice|OptionalECE, 0,
		uid, connParam, id, padding(4), ece),
	row(OpReject, "REJECT", "reject", NeedsDevice, 0,
		id, value("private_data_len", 1), value("reason", 1), padding(2), value("private_data", 256)),
	row(OpDisconnect, "DISCONNECT", "disconnect", NeedsDevice, 0,
		id),
	row(OpInitQPAttr, "INIT_QP_ATTR", "init_qp_attr", NeedsDevice, QPAttrSize,
		response, id, value("qp_state", 4)),
	row(OpGetEvent, "GET_EVENT", "get_event", 0, EventMinSize,
		response),
	row(OpGetOption, "GET_OPTION", "", 0, 0),
	row(OpSetOption, "SET_OPTION", "set_option", 0, 0,
		field("optval", Pointer, 8), id, value("level", 4), value("optname", 4), value("optlen", 4)),
	row(OpNotify, "NOTIFY", "notify", NeedsDevice, 0,
		id, value("event", 4)),
	row(OpJoinIPMcast, "JOIN_IP_MCAST", "join_ip_mcast", NeedsDevice, CountSize,
		response, uid, field("addr", Remote, sockaddrIn6Size), id),
	row(OpLeaveMcast, "LEAVE_MCAST", "destroy_id", 0, CountSize,
		response, field("id", Group, 4), padding(4)),
	row(OpMigrateID, "MIGRATE_ID", "migrate_id", 0, 0,
		response, id, field("fd", FD, 4)),
	row(OpQuery, "QUERY", "query", 0, ListHeadSize,
		response, id, value("option", 4)),
	row(OpBind, "BIND", "bind", 0, 0,
		id, value("addr_size", 2), value("reserved", 2), field("addr", Local, sockaddrMaxSize)),
	row(OpResolveAddr, "RESOLVE_ADDR", "resolve_addr", QueuesEvent, 0,
		id, timeout, value("src_size", 2), value("dst_size", 2), value("reserved", 4),
		field("src_addr", Local, sockaddrMaxSize), field("dst_addr", Remote, sockaddrMaxSize)),
	row(OpJoinMcast, "JOIN_MCAST", "join_mcast", NeedsDevice, CountSize,
		response, uid, id, value("addr_size", 2), value("join_flags", 2), field("addr", Remote, sockaddrMaxSize)),
	row(OpResolveIBService, "RESOLVE_IB_SERVICE", "resolve_ib_service", NeedsDevice|QueuesEvent, 0,
		id, padding(4), value("ibs", 80)),
	row(OpWriteCMEvent, "WRITE_CM_EVENT", "write_cm_event", QueuesEvent, 0,
		id, padding(4), value("event", 4), value("status", 4), value("param", 304)),
}

func field(name string, kind Kind, size int) Field { return Field{Name: name, Kind: kind, Size: size} }
func value(name string, size int) Field            { return field(name, Value, size) }
func padding(size int) Field                       { return field("reserved", Padding, size) }

// row lays the fields end to end: these structs have no implicit padding.
func row(op Op, name, structName string, flags Flags, minOut int, fields ...Field) Command {
	c := Command{Op: op, Name: name, Struct: structName, Flags: flags, MinOut: minOut, Fields: fields}
	for i := range fields {
		fields[i].Offset = c.Size
		c.Size += fields[i].Size
	}
	return c
}
