package abi

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/lab"
)

// facts maps C expressions to the values that this package gives them.
type facts map[string]int

func sizeOf(name string) string { return "sizeof(struct rdma_ucm_" + name + ")" }

func offsetOf(name, member string) string {
	return fmt.Sprintf("offsetof(struct rdma_ucm_%s, %s)", name, member)
}

// compile has the C compiler assert every fact.
func compile(t *testing.T, image *lab.Image, f facts, include string, headers ...string) {
	var source strings.Builder
	for _, h := range append(headers, "stddef.h") {
		fmt.Fprintf(&source, "#include <%s>\n", h)
	}
	for expression, value := range f {
		fmt.Fprintf(&source, "_Static_assert((%s) == %d, \"%[1]s is not %[2]d\");\n", expression, value)
	}
	cc := image.CC(t.Context(), "-I", include, "-fsyntax-only", "-x", "c", "-")
	cc.Stdin = strings.NewReader(source.String())
	output, err := cc.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func kernelFacts(lastOp Op) facts {
	f := facts{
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
	}
	if lastOp >= OpResolveIBService {
		f["RDMA_USER_CM_QUERY_IB_SERVICE"] = QueryIBService
		f[sizeOf("query_ib_service_resp")] = ListHeadSize
		f["sizeof(struct ib_user_service_rec)"] = IBServiceSize
	}
	for op := range lastOp + 1 {
		c := Lookup(op)
		f["RDMA_USER_CM_CMD_"+c.Name] = int(op)
		if c.Struct == "" {
			continue
		}
		f[sizeOf(c.Struct)] = c.Size
		for _, field := range c.Fields {
			f[offsetOf(c.Struct, field.Name)] = field.Offset
			f[fmt.Sprintf("sizeof(((struct rdma_ucm_%s *)0)->%s)", c.Struct, field.Name)] = field.Size
		}
	}
	return f
}

func TestAgainstKernelHeaders(t *testing.T) {
	image, err := lab.Open(t.Context())
	require.NoError(t, err)
	for _, kernel := range lab.Kernels {
		lastOp := NumOps - 1
		if kernel == "6.12" {
			lastOp = OpJoinMcast
		}
		t.Run(kernel, func(t *testing.T) {
			compile(t, image, kernelFacts(lastOp), image.Headers(kernel), "rdma/rdma_user_cm.h")
		})
	}
}

// The image's librdmacm predates the event types from ADDRINFO_RESOLVED on.
func TestAgainstLibraryHeaders(t *testing.T) {
	image, err := lab.Open(t.Context())
	require.NoError(t, err)
	compile(t, image, facts{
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
	}, image.Headers(lab.Kernels[0]), "rdma/rdma_cma.h", "infiniband/ib.h")
}

// A field that the table takes for a plain value reaches the host unchanged.
func TestNoReferenceIsAValue(t *testing.T) {
	for op := range NumOps {
		c := Lookup(op)
		assert.Equal(t, op, c.Op)
		for _, f := range c.Fields {
			if slices.Contains([]string{"response", "optval", "fd", "id", "uid"}, f.Name) {
				assert.NotEqual(t, Value, f.Kind, "%s.%s", c.Name, f.Name)
			}
		}
	}
	assert.Nil(t, Lookup(NumOps))
}

func TestAddressThatDoesNotFitHasNoPort(t *testing.T) {
	a := Sockaddr(slices.Repeat([]byte{0xff}, sockaddrIn6Size))
	ByteOrder.PutUint16(a, FamilyIB)
	assert.Len(t, a.Trim(), familySize)
	assert.Zero(t, a.Port())
}
