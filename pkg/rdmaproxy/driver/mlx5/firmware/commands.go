package firmware

import "slices"

// Method is the kind of request that carries a command.
type Method uint8

// The methods.
const (
	Other Method = iota
	Create
	Modify
	Query
)

// The opcodes.
const (
	QueryCapabilities                = 0x100
	CreateKey, CreateCQ              = 0x200, 0x400
	CreateQP, ResetToInit, InitToRTR = 0x500, 0x502, 0x503
	RTRToRTS, RTSToRTS, InitToInit   = 0x504, 0x505, 0x50e
	ToError, ToReset, QueryQP        = 0x507, 0x50a, 0x50b
	CreateDCT, CreateRMP             = 0x710, 0x90c
	CreateObject                     = 0xa00

	queryDCT, queryRoCEAddress, queryPort, queryLAG = 0x713, 0x760, 0x762, 0x842
)

// HeaderSize is the least that a command or an answer holds. ContextSize is the size of most commands with a context.
const HeaderSize, ContextSize = 16, 272

// Command is one that the filter allows.
type Command struct {
	Name   string
	Opcode uint16
	Method Method
	// Size is its least length. Whatever follows must be zero, unless it is a table.
	Size   int
	Fields []Field
	// HasTable says that entries of a key follow.
	HasTable bool

	mask []byte
}

func fields(list ...Field) []Field { return list }

func transition(name string, opcode uint16, optional uint64, members ...[]Field) Command {
	if optional != 0 {
		members = append(members, fields(Optional.only(optional)))
	}
	return Command{Name: name, Opcode: opcode, Method: Modify, Size: ContextSize, Fields: append(slices.Concat(members...), Number, migration)}
}

func (s Sender) fields() []Field {
	return fields(s.Port, s.PKeyIndex, s.Source, s.TrafficClass, s.DSCP, s.Priority, s.ServiceLevel)
}

func (r Rings) fields() []Field { return fields(r.Umem, r.Offset, r.RecordUmem, r.RecordOffset) }

// Commands holds what rdma-core, UCX, NVSHMEM and NCCL send. The host's kernel sets each flag that says
// that a queue lies in a umem, and the firmware checks who owns a domain, a queue or a doorbell page.
var Commands = []Command{
	{Name: "QUERY_HCA_CAP", Opcode: QueryCapabilities, Size: HeaderSize, Fields: fields(OpMod)},
	{Name: "QUERY_LAG", Opcode: queryLAG, Size: HeaderSize},
	{Name: "QUERY_HCA_VPORT_CONTEXT", Opcode: queryPort, Size: HeaderSize, Fields: fields(at("port_num", 0x4c, 4))},
	{Name: "QUERY_ROCE_ADDRESS", Opcode: queryRoCEAddress, Size: HeaderSize, Fields: fields(at("roce_address_index", 0x40, 16), at("vhca_port_num", 0x5c, 4))},
	{Name: "QUERY_QP", Opcode: QueryQP, Method: Query, Size: HeaderSize, Fields: fields(Number)},
	{Name: "QUERY_DCT", Opcode: queryDCT, Method: Query, Size: HeaderSize, Fields: fields(Number)},

	{Name: "CREATE_CQ", Opcode: CreateCQ, Method: Create, Size: ContextSize, Fields: append(CQRings.fields(),
		EntrySize, LogCQSize, EventQueue, at("cq_umem_valid", 0x2e0, 1), cqc.at("dbr_umem_valid", 6, 1), cqc.at("cc", 0xb, 1), cqc.at("oi", 0xe, 1),
		cqc.at("cqe_comp_en", 0x11, 1), cqc.at("cqe_comp_layout", 0x19, 7), cqc.at("uar_page", 0x68, 24), cqc.at("log_page_size", 0xc3, 5))},
	{Name: "CREATE_RMP", Opcode: CreateRMP, Method: Create, Size: ContextSize, Fields: append(RMPRings.fields(),
		LogRMPStride, LogRMPSize, rmpc.at("state", 8, 4), rmpc.at("basic_cyclic_rcv_wqe", 0x20, 1), wq.at("wq_type", 0, 4).only(1),
		wq.at("end_padding_mode", 5, 2), wq.at("pd", 0x48, 24), wq.at("dbr_umem_valid", 0x120, 1), wq.at("wq_umem_valid", 0x121, 1))},
	{Name: "CREATE_QP", Opcode: CreateQP, Method: Create, Size: ContextSize, Fields: append(QPRings.fields(),
		Service, RecordMode, NoSendQueue, LogSendQueue, ReceiveType.only(3), LogReceiveQueue, LogReceiveStride, migration, ece,
		at("wq_umem_valid", 0x860, 1), qpc.at("dbr_umem_valid", 0x683, 1), qpc.at("log_page_size", 0xa3, 5),
		qpc.at("pd", 0x28, 24), qpc.at("uar_page", 0x68, 24), qpc.at("user_index", 0x88, 24), qpc.at("ts_format", 0x58, 2),
		qpc.at("cqn_snd", 0x3e8, 24), qpc.at("cqn_rcv", 0x4e8, 24), qpc.at("srqn_rmpn_xrqn", 0x568, 24),
		qpc.at("cs_req", 0x630, 8), qpc.at("cs_res", 0x638, 8), qpc.at("cd_master", 0x49f, 1), qpc.at("rdma_wr_disabled", 0x15, 1),
		qpc.at("full_handshake", 0x83, 1), qpc.at("log_num_dci_stream_channels", 0x3e4, 4))},
	{Name: "CREATE_DCT", Opcode: CreateDCT, Method: Create, Size: 176, Fields: append(DCTSender.fields(),
		dctc.at("dp_ordering_force", 0x27, 1), dctc.at("user_index", 0x28, 24), dctc.at("cqn", 0x48, 24), dctc.at("counter_set_id", 0x60, 8),
		dctc.at("atomic_mode", 0x68, 4), dctc.at("rre", 0x6c, 1), dctc.at("rwe", 0x6d, 1), dctc.at("rae", 0x6e, 1),
		dctc.at("force_full_handshake", 0x72, 1), dctc.at("dp_ordering_0", 0x73, 1), dctc.at("dp_ordering_1", 0x74, 1),
		dctc.at("cs_res", 0x88, 8), dctc.at("min_rnr_nak", 0x93, 5), dctc.at("srqn_xrqn", 0xa8, 24), dctc.at("pd", 0xc8, 24),
		dctc.at("dc_access_key", 0x100, 64), dctc.at("mtu", 0x145, 3), dctc.at("hop_limit", 0x178, 8), dctc.at("ece", 0x200, 32))},
	{Name: "CREATE_MKEY", Opcode: CreateKey, Method: Create, Size: ContextSize, HasTable: true, Fields: fields(
		KeyMode, KeyTableSize, KeyEntriesGiven, mkc.at("free", 1, 1), mkc.at("relaxed_ordering_write", 0xd, 1), mkc.at("umr_en", 0x10, 1),
		mkc.at("a", 0x11, 1), mkc.at("rw", 0x12, 1), mkc.at("rr", 0x13, 1), mkc.at("lw", 0x14, 1), mkc.at("lr", 0x15, 1),
		mkc.at("qpn", 0x20, 24), mkc.at("mkey_7_0", 0x38, 8), mkc.at("en_rinval", 0x67, 1), mkc.at("pd", 0x68, 24),
		mkc.at("start_addr", 0x80, 64), mkc.at("len", 0xc0, 64), mkc.at("log_entity_size", 0x1db, 5))},
	{Name: "CREATE_GENERAL_OBJECT", Opcode: CreateObject, Method: Create, Size: 32, Fields: fields(ObjectType, LogRange)},

	transition("RST2INIT_QP", ResetToInit, 0, access, fields(QPSender.Port, QPSender.PKeyIndex, counterSet, qpc.at("dc_access_key", 0x640, 64))),
	transition("INIT2INIT_QP", InitToInit, optAccess|OptPKeyIndex|OptPort, access, fields(QPSender.Port, QPSender.PKeyIndex)),
	transition("INIT2RTR_QP", InitToRTR, optAccess|OptPKeyIndex|optLAGPort, access, ordering, QPSender.fields(), fields(
		Global, PeerLID, PeerGID, PeerMAC, ece, lagPort, rnrTimer, udpPort, qpc.at("mtu", 0x40, 3), qpc.at("log_msg_max", 0x43, 5),
		qpc.at("remote_qpn", 0xa8, 24), qpc.at("log_rra_max", 0x488, 3), qpc.at("next_rcv_psn", 0x4a8, 24),
		path.at("mlid", 0x29, 7), path.at("stat_rate", 0x54, 4), path.at("hop_limit", 0x58, 8), path.at("flow_label", 0x6c, 20))),
	transition("RTR2RTS_QP", RTRToRTS, optAccess|optRNRTimer, access, fields(
		rnrTimer, qpc.at("log_ack_req_freq", 0x380, 4), qpc.at("log_sra_max", 0x388, 3), qpc.at("retry_count", 0x38d, 3),
		qpc.at("rnr_retry", 0x390, 3), qpc.at("next_send_psn", 0x3c8, 24), path.at("ack_timeout", 0x40, 5), path.at("log_rtm", 0x50, 4))),
	transition("RTS2RTS_QP", RTSToRTS, optAccess|optRNRTimer|optLAGPort|OptDSCP|OptSource, access, fields(
		rnrTimer, lagPort, udpPort, moreOptional.only(optUDPPort), QPSender.Source, QPSender.DSCP)),
	{Name: "2ERR_QP", Opcode: ToError, Method: Modify, Size: HeaderSize, Fields: fields(Number)},
	{Name: "2RST_QP", Opcode: ToReset, Method: Modify, Size: HeaderSize, Fields: fields(Number)},
}

// refusedNames holds the commands that libraries are known to send, and that the filter lacks.
var refusedNames = map[uint16]string{
	0x600: "CREATE_PSV", 0x717: "CREATE_XRQ", 0x900: "CREATE_TIR", 0x904: "CREATE_SQ", 0x905: "MODIFY_SQ", 0x908: "CREATE_RQ",
	0x912: "CREATE_TIS", 0x913: "MODIFY_TIS", 0x930: "CREATE_FLOW_TABLE", 0x933: "CREATE_FLOW_GROUP", 0x936: "SET_FLOW_TABLE_ENTRY",
	0x939: "ALLOC_FLOW_COUNTER", 0x800: "ALLOC_PD", 0xa01: "MODIFY_GENERAL_OBJECT", 0xa02: "QUERY_GENERAL_OBJECT", 0xb16: "ALLOW_OTHER_VHCA_ACCESS",
}
