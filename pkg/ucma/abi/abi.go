// Package abi describes the write(2) interface of /dev/infiniband/rdma_cm, as
// defined by Linux's <rdma/rdma_user_cm.h>.
package abi

import "encoding/binary"

// Version is the ABI version that the kernel advertises.
const Version = 4

// ByteOrder is the order of all integers but those inside socket addresses.
var ByteOrder = binary.NativeEndian

// Layout of struct rdma_ucm_cmd_hdr, which starts every request.
const (
	HeaderOp   = 0 // u32
	HeaderIn   = 4 // u16, the size of the body
	HeaderOut  = 6 // u16, the size of the response buffer
	HeaderSize = 8
)

// Port spaces.
const (
	PortSpaceIPoIB = 0x0002
	PortSpaceTCP   = 0x0106
	PortSpaceUDP   = 0x0111
	PortSpaceIB    = 0x013f
)

// Levels and names of SET_OPTION.
const (
	LevelID = 0
	LevelIB = 1

	OptionTOS        = 0
	OptionReuseAddr  = 1
	OptionAFOnly     = 2
	OptionAckTimeout = 3

	OptionIBPath = 1
)

// Options of QUERY.
const (
	QueryAddr      = 0
	QueryPath      = 1
	QueryGID       = 2
	QueryIBService = 3
)

// Sizes of responses. A Min size is the least that older libraries offer.
const (
	CountSize     = 4 // an id, or a count of events
	QPAttrSize    = 144
	RouteSize     = 208
	RouteMinSize  = 200
	AddrSize      = 280
	AddrMinSize   = 272
	EventSize     = 336
	EventMinSize  = 324
	ListHeadSize  = 8 // a u32 count and padding, ahead of an array of records
	PathSize      = 72
	IBServiceSize = 176
)

// Offsets in struct rdma_ucm_query_addr_resp.
const (
	AddrGUID        = 0   // u64
	AddrPort        = 8   // u8
	AddrDeviceIndex = 272 // u32
)

// Offsets in struct rdma_ucm_query_route_resp. The first five are its first path's.
const (
	RouteDestGID      = 8   // 16 bytes
	RouteSourceGID    = 24  // 16 bytes
	RoutePKey         = 60  // be16
	RouteTrafficClass = 63  // u8
	RouteServiceLevel = 65  // u8
	RouteSource       = 136 // struct sockaddr_in6
	RouteDest         = 164 // struct sockaddr_in6
	RoutePaths        = 192 // u32
	RouteDeviceIndex  = 200 // u32
)

// Offsets in struct rdma_ucm_event_resp.
const (
	EventUID    = 0  // u64
	EventID     = 8  // u32
	EventType   = 12 // u32
	EventStatus = 16 // s32
)

// Event types, from enum rdma_cm_event_type. No kernel UAPI header has them.
const (
	EventAddrResolved     = 0
	EventAddrError        = 1
	EventRouteResolved    = 2
	EventRouteError       = 3
	EventConnectRequest   = 4
	EventDeviceRemoval    = 11
	EventMulticastJoin    = 12
	EventMulticastError   = 13
	EventAddrInfoResolved = 16
	EventAddrInfoError    = 17
	EventUser             = 18
	EventInternal         = 19
)

// Layout of struct rdma_ucm_conn_param.
const (
	ConnQPNum = 0   // u32, of which the kernel takes QPNumMask
	ConnValid = 271 // u8
	ConnSize  = 272

	QPNumMask = 0xffffff
)
