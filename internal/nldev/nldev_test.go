package nldev

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestConstantsMatchTheKernelHeader(t *testing.T) {
	source := "#include <rdma/rdma_netlink.h>\n"
	for name, value := range map[string]any{
		"RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET)": CmdGet.Type(),

		"CMD_PORT_GET": CmdPortGet, "CMD_SYS_GET": CmdSysGet, "CMD_GET_CHARDEV": CmdGetChardev,
		"ATTR_DEV_INDEX": AttrDevIndex, "ATTR_DEV_NAME": AttrDevName, "ATTR_PORT_INDEX": AttrPortIndex,
		"ATTR_CAP_FLAGS": AttrCapFlags, "ATTR_FW_VERSION": AttrFWVersion, "ATTR_NODE_GUID": AttrNodeGUID,
		"ATTR_SYS_IMAGE_GUID": AttrSysImageGUID, "ATTR_SUBNET_PREFIX": AttrSubnetPrefix, "ATTR_LID": AttrLID,
		"ATTR_SM_LID": AttrSMLID, "ATTR_LMC": AttrLMC, "ATTR_PORT_STATE": AttrPortState,
		"ATTR_PORT_PHYS_STATE": AttrPortPhysState, "ATTR_DEV_NODE_TYPE": AttrNodeType, "ATTR_NDEV_INDEX": AttrNetdevIndex,
		"ATTR_NDEV_NAME": AttrNetdevName, "SYS_ATTR_NETNS_MODE": AttrNetnsMode, "ATTR_DEV_PROTOCOL": AttrProtocol,
		"ATTR_CHARDEV_TYPE": AttrChardevType, "ATTR_CHARDEV_NAME": AttrChardevName, "ATTR_CHARDEV_ABI": AttrChardevABI,
		"ATTR_CHARDEV": AttrChardev, "ATTR_UVERBS_DRIVER_ID": AttrUverbsDriverID, "SYS_ATTR_COPY_ON_FORK": AttrCopyOnFork,

		"CMD_RES_GET": CmdSummaryGet, "CMD_RES_QP_GET": CmdQPsGet, "CMD_RES_CQ_GET": CmdCQsGet, "CMD_RES_MR_GET": CmdMRsGet,
		"CMD_RES_PD_GET": CmdPDsGet, "CMD_RES_CTX_GET": CmdContextsGet, "CMD_RES_SRQ_GET": CmdSRQsGet, "CMD_STAT_GET": CmdStatGet,
		"ATTR_RES_SUMMARY_ENTRY": AttrSummary + 1, "ATTR_RES_QP_ENTRY": AttrQPs + 1, "ATTR_RES_CQ_ENTRY": AttrCQs + 1, "ATTR_RES_MR_ENTRY": AttrMRs + 1,
		"ATTR_RES_PD_ENTRY": AttrPDs + 1, "ATTR_RES_CTX_ENTRY": AttrContexts + 1, "ATTR_RES_SRQ_ENTRY": AttrSRQs + 1,
		"ATTR_STAT_HWCOUNTER_ENTRY": AttrCounters + 1, "ATTR_STAT_RES": AttrStatResource,
	} {
		if !strings.HasPrefix(name, "RDMA_") {
			name = "RDMA_NLDEV_" + name
		}
		source += fmt.Sprintf("_Static_assert(%s == %d, %q);\n", name, value, name)
	}
	cc := exec.Command("gcc", "-fsyntax-only", "-xc", "-")
	cc.Stdin = strings.NewReader(source)
	out, err := cc.CombinedOutput()
	require.NoError(t, err, "%s", out)
}
