package abi

import "net/netip"

// The numbers of the commands that concern paths.
const (
	CommandAllocPD, CommandDeallocPD  = 3, 4
	CommandCreateAH, CommandDestroyAH = 5, 8
	CommandModifyQP                   = 26
)

// WindowOfQP is IB_MW_TYPE_2, which is bound to a queue pair.
const WindowOfQP = 2

// Some states of a queue pair.
const (
	QPStateReset = 0
	QPStateRTS   = 3
	QPStateError = 6
)

// EventDeviceFatal is IB_EVENT_DEVICE_FATAL.
const EventDeviceFatal = 8

// AsyncEvent is a record in a file of asynchronous events.
var AsyncEvent = layout("async_event_desc", U64("element"), U32("event_type"), reserved32)

const pathSize = 32

// The two forms of a Path: a queue pair's, and an address handle's.
var (
	qpDest = layout("qp_dest", Bytes("dgid", 16), U32("flow_label"), U16("dlid"), U16("reserved"), U8("sgid_index"), U8("hop_limit"),
		U8("traffic_class"), U8("sl"), U8("src_path_bits"), U8("static_rate"), U8("is_global"), U8("port_num"))
	ahAttr = layout("ah_attr", Bytes("grh.dgid", 16), U32("grh.flow_label"), U8("grh.sgid_index"), U8("grh.hop_limit"),
		U8("grh.traffic_class"), U8("grh.reserved"), U16("dlid"), U8("sl"), U8("src_path_bits"), U8("static_rate"), U8("is_global"),
		U8("port_num"), U8("reserved"))
)

// Path says where packets go, and how.
type Path struct {
	// Global says that the packets carry GID, SourceIndex's GID and TrafficClass.
	Global                    bool
	GID                       netip.Addr
	SourceIndex, TrafficClass uint8

	LID                uint16
	ServiceLevel, Port uint8
}

var qpPath, ahPath = pathParser(qpDest, ""), pathParser(ahAttr, "grh.")

// ParsePath reads the ParamPath or ParamAltPath of an op.
func ParsePath(op Op, b []byte) Path {
	if op == OpCreateAH {
		return ahPath(b)
	}
	return qpPath(b)
}

func pathParser(s *Struct, grh string) func([]byte) Path {
	gid, source, class := s.Field(grh+"dgid"), s.Field(grh+"sgid_index"), s.Field(grh+"traffic_class")
	global, lid, level, port := s.Field("is_global"), s.Field("dlid"), s.Field("sl"), s.Field("port_num")
	return func(b []byte) Path {
		return Path{
			Global: global.Get(b) != 0, GID: netip.AddrFrom16([16]byte(gid.In(b))), SourceIndex: uint8(source.Get(b)),
			TrafficClass: uint8(class.Get(b)), LID: uint16(lid.Get(b)), ServiceLevel: uint8(level.Get(b)), Port: uint8(port.Get(b)),
		}
	}
}

// PutAHPath writes a global path as the ParamPath of CREATE_AH.
func PutAHPath(b []byte, path Path) {
	copy(ahAttr.Field("grh.dgid").In(b), path.GID.AsSlice())
	for name, value := range map[string]uint8{"is_global": 1, "grh.hop_limit": 1, "grh.sgid_index": path.SourceIndex, "port_num": path.Port} {
		ahAttr.Field(name).Put(b, uint64(value))
	}
}
