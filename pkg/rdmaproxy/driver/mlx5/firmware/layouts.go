package firmware

// The structures, by where the commands have them.
const (
	qpc  structure = 0xc0
	path           = qpc + 0xc0
	cqc  structure = 0x80
	dctc structure = 0x80
	mkc  structure = 0x80
	rmpc structure = 0x100
	wq             = rmpc + 0x180
)

// The members of every command that has them, and of answers.
var (
	Opcode, OpMod = at("opcode", 0, 16), at("op_mod", 0x30, 16)
	// Number names a queue pair or another object, in a command or in the answer that creates it.
	Number = at("qpn", 0x48, 24)
	// Optional says which members a queue pair's transition sets beside those that it must.
	Optional     = at("opt_param_mask", 0x80, 32)
	moreOptional = at("opt_param_mask_95_32", 0x840, 64)
	ece          = at("ece", 0xa0, 32)
)

// The bits of Optional.
const (
	optAccess, OptPKeyIndex, optRNRTimer = 7 << 1, 1 << 4, 1 << 6
	optLAGPort, OptPort, OptDSCP         = 1 << 15, 1 << 16, 1 << 17
	OptSource                            = 1 << 23
	// optUDPPort is in moreOptional.
	optUDPPort = 1 << 2
)

// Sender holds the members that say how packets are sent.
type Sender struct{ Port, PKeyIndex, Source, TrafficClass, DSCP, Priority, ServiceLevel Field }

// Rings holds the members that say where a queue lies.
type Rings struct{ Umem, Offset, RecordUmem, RecordOffset Field }

// The members of a queue pair.
var (
	QPSender = Sender{
		Port: path.at("vhca_port_num", 0x128, 8), PKeyIndex: path.at("pkey_index", 0x10, 16), Source: path.at("src_addr_index", 0x48, 8),
		TrafficClass: path.at("tclass", 0x64, 8), DSCP: path.at("dscp", 0x10a, 6),
		Priority: path.at("eth_prio", 0x121, 3), ServiceLevel: path.at("sl", 0x124, 4),
	}
	QPRings = Rings{at("wq_umem_id", 0x840, 32), at("wq_umem_offset", 0x800, 64), qpc.at("dbr_umem_id", 0x720, 32), qpc.at("dbr_addr", 0x500, 64)}

	Global, PeerLID  = path.at("grh", 0x28, 1), path.at("rlid", 0x30, 16)
	PeerGID, PeerMAC = path.at("rgid_rip", 0x80, 128), path.at("rmac", 0x130, 48)

	Service, RecordMode               = qpc.at("st", 8, 8), qpc.at("send_dbr_mode", 0x80, 2)
	NoSendQueue, LogSendQueue         = qpc.at("no_sq", 0x50, 1), qpc.at("log_sq_size", 0x51, 4)
	ReceiveType                       = qpc.at("rq_type", 0x565, 3)
	LogReceiveQueue, LogReceiveStride = qpc.at("log_rq_size", 0x49, 4), qpc.at("log_rq_stride", 0x4d, 3)

	migration, counterSet = qpc.at("pm_state", 0x13, 2), qpc.at("counter_set_id", 0x60, 8)
	lagPort, rnrTimer     = qpc.at("lag_tx_port_affinity", 4, 4), qpc.at("min_rnr_nak", 0x4a3, 5)
	udpPort               = path.at("udp_sport", 0x110, 16)
	access                = []Field{qpc.at("atomic_mode", 0x48c, 4), qpc.at("rre", 0x490, 1), qpc.at("rwe", 0x491, 1), qpc.at("rae", 0x492, 1)}
	ordering              = []Field{qpc.at("dp_ordering_0", 0x26, 1), qpc.at("dp_ordering_force", 0x27, 1), qpc.at("dp_ordering_1", 0x49c, 1)}
)

// The values of Service, ReceiveType and RecordMode.
const (
	ServiceRC, ServiceDCI = 0, 5
	OwnReceives           = 0
	NoRecord              = 2
)

// DCTSender holds a DC target's members, which answers from its own context.
var DCTSender = Sender{
	Port: dctc.at("port", 0x148, 8), PKeyIndex: dctc.at("pkey_index", 0x150, 16), Source: dctc.at("my_addr_index", 0x168, 8),
	TrafficClass: dctc.at("tclass", 0xe0, 8), DSCP: dctc.at("dscp", 0x1ba, 6),
}

// The members of a completion queue.
var (
	CQRings = Rings{at("cq_umem_id", 0x2c0, 32), at("cq_umem_offset", 0x280, 64), cqc.at("dbr_umem_id", 0x20, 32), cqc.at("dbr_addr", 0x1c0, 64)}

	EntrySize, LogCQSize, EventQueue = cqc.at("cqe_sz", 8, 3).only(1), cqc.at("log_cq_size", 0x63, 5), cqc.at("c_eqn", 0xa0, 32)
)

// The members of a shared receive queue.
var (
	RMPRings = Rings{wq.at("wq_umem_id", 0x160, 32), wq.at("wq_umem_offset", 0x180, 64), wq.at("dbr_umem_id", 0x140, 32), wq.at("dbr_addr", 0x80, 64)}

	LogRMPStride, LogRMPSize = wq.at("log_wq_stride", 0x10c, 4), wq.at("log_wq_sz", 0x11b, 5)
)

// The members of a memory key, and of a general object.
var (
	KeyMode                       = mkc.at("access_mode_1_0", 0x16, 2)
	KeyTableSize, KeyEntriesGiven = mkc.at("translations_octword_size", 0x1a0, 32), at("translations_octword_actual_size", 0x300, 32)

	ObjectType, LogRange = at("obj_type", 0x30, 16), at("log_obj_range", 0x63, 5)
)

// These are of a key whose table names other keys, and the type of a range of queue pair numbers.
const (
	ModeKLM, ModeKSM = 2, 3
	KeyEntrySize     = 16
	ReservedQPNs     = 0x2c
)

// dangerous names members that no command may have, for the refusal.
var dangerous = map[structure][]Field{
	0: {at("uid", 0x10, 16), at("vhca_tunnel_id", 0x20, 16)},
	qpc: {
		at("input_qpn", 0x48, 24), qpc.at("rlky", 0x5b, 1), path.at("fl", 0, 1), qpc.at("secondary_address_path", 0x220, 0x160),
		qpc.at("q_key", 0x540, 32), qpc.at("xrcd", 0x4c8, 24), at("qpc_data_ext", 0x880, 0x600),
	},
}
