//go:build image

package abi

import (
	"testing"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/uapitest"
)

func sizeOf(name string) string { return uapitest.SizeOf("rdma_ucm_" + name) }

func offsetOf(name, member string) string { return uapitest.OffsetOf("rdma_ucm_"+name, member) }

func TestAgainstKernelHeaders(t *testing.T) {
	f := uapitest.Facts{
		"RDMA_USER_CM_ABI_VERSION": Version,

		sizeOf("cmd_hdr"):          HeaderSize,
		offsetOf("cmd_hdr", "cmd"): HeaderOp,
		offsetOf("cmd_hdr", "in"):  HeaderIn,
		offsetOf("cmd_hdr", "out"): HeaderOut,

		"RDMA_PS_IPOIB": PortSpaceIPoIB,
		"RDMA_PS_TCP":   PortSpaceTCP,
		"RDMA_PS_UDP":   PortSpaceUDP,
		"RDMA_PS_IB":    PortSpaceIB,

		"RDMA_OPTION_ID":             LevelID,
		"RDMA_OPTION_IB":             LevelIB,
		"RDMA_OPTION_ID_TOS":         OptionTOS,
		"RDMA_OPTION_ID_REUSEADDR":   OptionReuseAddr,
		"RDMA_OPTION_ID_AFONLY":      OptionAFOnly,
		"RDMA_OPTION_ID_ACK_TIMEOUT": OptionAckTimeout,
		"RDMA_OPTION_IB_PATH":        OptionIBPath,

		"RDMA_USER_CM_QUERY_ADDR": QueryAddr,
		"RDMA_USER_CM_QUERY_PATH": QueryPath,
		"RDMA_USER_CM_QUERY_GID":  QueryGID,

		sizeOf("create_id_resp"):                    CountSize,
		sizeOf("destroy_id_resp"):                   CountSize,
		sizeOf("migrate_resp"):                      CountSize,
		"sizeof(struct ib_uverbs_qp_attr)":          QPAttrSize,
		sizeOf("query_route_resp"):                  RouteSize,
		offsetOf("query_route_resp", "ibdev_index"): RouteMinSize,
		sizeOf("query_path_resp"):                   ListHeadSize,
		"sizeof(struct ib_path_rec_data)":           PathSize,

		sizeOf("query_addr_resp"):                       AddrSize,
		offsetOf("query_addr_resp", "node_guid"):        AddrGUID,
		offsetOf("query_addr_resp", "port_num"):         AddrPort,
		offsetOf("query_addr_resp", "ibdev_index"):      AddrDeviceIndex,
		offsetOf("query_addr_resp", "reserved1") + "-4": AddrMinSize,

		sizeOf("event_resp"):               EventSize,
		offsetOf("event_resp", "reserved"): EventMinSize,
		offsetOf("event_resp", "uid"):      EventUID,
		offsetOf("event_resp", "id"):       EventID,
		offsetOf("event_resp", "event"):    EventType,
		offsetOf("event_resp", "status"):   EventStatus,

		sizeOf("conn_param"):             ConnSize,
		offsetOf("conn_param", "qp_num"): ConnQPNum,
		offsetOf("conn_param", "valid"):  ConnValid,

		"RDMA_USER_CM_QUERY_IB_SERVICE":      QueryIBService,
		sizeOf("query_ib_service_resp"):      ListHeadSize,
		"sizeof(struct ib_user_service_rec)": IBServiceSize,
	}
	for op := range NumOps {
		c := Lookup(op)
		f["RDMA_USER_CM_CMD_"+c.Name] = uint64(op)
		if c.Struct == "" {
			continue
		}
		f[sizeOf(c.Struct)] = uint64(c.Size)
		for _, field := range c.Fields {
			f.Member("rdma_ucm_"+c.Struct, field.Name, field.Offset, field.Size)
		}
	}
	uapitest.Check(t, f, "rdma/rdma_user_cm.h")
}

// The image's librdmacm predates the event types from ADDRINFO_RESOLVED on.
func TestAgainstLibraryHeaders(t *testing.T) {
	uapitest.Check(t, uapitest.Facts{
		"RDMA_CM_EVENT_ADDR_RESOLVED":   EventAddrResolved,
		"RDMA_CM_EVENT_ADDR_ERROR":      EventAddrError,
		"RDMA_CM_EVENT_ROUTE_RESOLVED":  EventRouteResolved,
		"RDMA_CM_EVENT_ROUTE_ERROR":     EventRouteError,
		"RDMA_CM_EVENT_CONNECT_REQUEST": EventConnectRequest,
		"RDMA_CM_EVENT_MULTICAST_JOIN":  EventMulticastJoin,
		"RDMA_CM_EVENT_MULTICAST_ERROR": EventMulticastError,

		"AF_INET":  FamilyInet,
		"AF_INET6": FamilyInet6,
		"AF_IB":    FamilyIB,

		"sizeof(sa_family_t)":                        familySize,
		"sizeof(struct sockaddr_in)":                 sockaddrInSize,
		"sizeof(struct sockaddr_in6)":                sockaddrIn6Size,
		"sizeof(struct sockaddr_ib)":                 sockaddrIBSize,
		"offsetof(struct sockaddr_in, sin_port)":     inetPort,
		"offsetof(struct sockaddr_in6, sin6_port)":   inetPort,
		"offsetof(struct sockaddr_ib, sib_sid)":      ibServiceID,
		"offsetof(struct sockaddr_ib, sib_sid_mask)": ibServiceIDMask,
	}, "rdma/rdma_cma.h", "infiniband/ib.h")
}
