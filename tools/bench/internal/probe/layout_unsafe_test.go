//go:build image

package probe

import (
	"fmt"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/lab"
)

func TestLayoutsMatchRDMACore(t *testing.T) {
	var (
		init qpInitAttr
		attr qpAttr
		info addrInfo
	)
	source := "#include <stddef.h>\n#include <rdma/rdma_cma.h>\n"
	for expression, ours := range map[string]uintptr{
		"sizeof(struct ibv_qp_init_attr)":                     unsafe.Sizeof(init),
		"offsetof(struct ibv_qp_init_attr, recv_cq)":          unsafe.Offsetof(init.recvCQ),
		"offsetof(struct ibv_qp_init_attr, cap.max_recv_sge)": unsafe.Offsetof(init.maxRecvSGE),
		"offsetof(struct ibv_qp_init_attr, qp_type)":          unsafe.Offsetof(init.qpType),
		"offsetof(struct ibv_qp, qp_num)":                     unsafe.Offsetof(qpHead{}.number),
		"sizeof(struct ibv_qp_attr)":                          unsafe.Sizeof(attr),
		"offsetof(struct ibv_qp_attr, path_mtu)":              unsafe.Offsetof(attr.pathMTU),
		"offsetof(struct ibv_qp_attr, dest_qp_num)":           unsafe.Offsetof(attr.destQPN),
		"offsetof(struct ibv_qp_attr, ah_attr)":               unsafe.Offsetof(attr.av),
		"offsetof(struct ibv_qp_attr, max_rd_atomic)":         unsafe.Offsetof(attr.maxRdAtomic),
		"offsetof(struct ibv_qp_attr, port_num)":              unsafe.Offsetof(attr.port),
		"offsetof(struct ibv_qp_attr, rnr_retry)":             unsafe.Offsetof(attr.rnrRetry),
		"offsetof(struct ibv_ah_attr, grh.sgid_index)":        unsafe.Offsetof(attr.av.gidIndex),
		"offsetof(struct ibv_ah_attr, dlid)":                  unsafe.Offsetof(attr.av.lid),
		"offsetof(struct ibv_ah_attr, is_global)":             unsafe.Offsetof(attr.av.isGlobal),
		"sizeof(struct rdma_addrinfo)":                        unsafe.Sizeof(info),
		"offsetof(struct rdma_addrinfo, ai_port_space)":       unsafe.Offsetof(info.portSpace),
	} {
		source += fmt.Sprintf("_Static_assert(%s == %d, %[1]q);\n", expression, ours)
	}
	image, err := lab.Open(t.Context())
	require.NoError(t, err)
	cc := image.CC(t.Context(), "-fsyntax-only", "-xc", "-")
	cc.Stdin = strings.NewReader(source)
	out, err := cc.CombinedOutput()
	require.NoError(t, err, "%s", out)
}
