//go:build image

package abi_test

import (
	"math/bits"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/uapitest"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

func TestTableMatchesKernelHeaders(t *testing.T) {
	uapitest.Check(t, uapitest.TableFacts(abi.NewTable(abi.Extension{})), uapitest.UverbsHeaders...)
}

func TestConstantsMatchKernelHeaders(t *testing.T) {
	facts := uapitest.Facts{
		"RDMA_VERBS_IOCTL":                   abi.VerbsIoctl,
		"UVERBS_ATTR_F_MANDATORY":            abi.FlagMandatory,
		"UVERBS_ATTR_F_VALID_OUTPUT":         abi.FlagValidOutput,
		"IB_USER_VERBS_CMD_COMMAND_MASK":     abi.CommandMask,
		"IB_USER_VERBS_CMD_FLAG_EXTENDED":    abi.CommandExtended,
		"IB_USER_VERBS_CMD_DESTROY_CQ":       abi.CommandDestroyCQ,
		"UVERBS_ID_DRIVER_NS":                abi.DriverNamespace,
		"IB_UVERBS_CREATE_QP_MASK_IND_TABLE": abi.QPCompMaskIndTable,
		uapitest.SizeOf("ib_uverbs_wc"):      abi.CompletionSize,

		"IB_UVERBS_ACCESS_LOCAL_WRITE":      abi.AccessLocalWrite,
		"IB_UVERBS_ACCESS_REMOTE_WRITE":     abi.AccessRemoteWrite,
		"IB_UVERBS_ACCESS_REMOTE_READ":      abi.AccessRemoteRead,
		"IB_UVERBS_ACCESS_REMOTE_ATOMIC":    abi.AccessRemoteAtomic,
		"IB_UVERBS_ACCESS_MW_BIND":          abi.AccessMWBind,
		"IB_UVERBS_ACCESS_ZERO_BASED":       abi.AccessZeroBased,
		"IB_UVERBS_ACCESS_ON_DEMAND":        abi.AccessOnDemand,
		"IB_UVERBS_ACCESS_HUGETLB":          abi.AccessHugeTLB,
		"IB_UVERBS_ACCESS_FLUSH_GLOBAL":     abi.AccessFlushGlobal,
		"IB_UVERBS_ACCESS_FLUSH_PERSISTENT": abi.AccessFlushPersistent,
		"IB_UVERBS_ACCESS_RELAXED_ORDERING": abi.AccessRelaxedOrdering,
		"IB_UVERBS_ACCESS_OPTIONAL_RANGE":   abi.AccessOptional,

		"IB_UVERBS_QPT_RC":         abi.QPTypeRC,
		"IB_UVERBS_QPT_UC":         abi.QPTypeUC,
		"IB_UVERBS_QPT_UD":         abi.QPTypeUD,
		"IB_UVERBS_QPT_RAW_PACKET": abi.QPTypeRawPacket,
		"IB_UVERBS_QPT_XRC_INI":    abi.QPTypeXRCInitiator,
		"IB_UVERBS_QPT_XRC_TGT":    abi.QPTypeXRCTarget,
		"IB_UVERBS_QPT_DRIVER":     abi.QPTypeDriver,

		"IB_UVERBS_QP_CREATE_BLOCK_MULTICAST_LOOPBACK": abi.QPCreateBlockMulticastLoopback,
		"IB_UVERBS_QP_CREATE_SCATTER_FCS":              abi.QPCreateScatterFCS,
		"IB_UVERBS_QP_CREATE_CVLAN_STRIPPING":          abi.QPCreateCVLANStripping,
		"IB_UVERBS_QP_CREATE_PCI_WRITE_END_PADDING":    abi.QPCreatePCIWriteEndPadding,
		"IB_UVERBS_QP_CREATE_SQ_SIG_ALL":               abi.QPCreateSignalAll,

		"IB_UVERBS_WQ_FLAGS_DELAY_DROP":                              abi.WQFlagDelayDrop,
		"IB_UVERBS_WQ_FLAGS_PCI_WRITE_END_PADDING * 2 - 1":           abi.WQFlags,
		"IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN * 2 - 1":                  abi.CQFlags,
		"IB_UVERBS_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE * 2 - 1": abi.CounterAttachOps,
		"IB_UVERBS_READ_COUNTERS_PREFER_CACHED":                      abi.ReadCachedFlag,

		"RDMA_DRIVER_SIW": abi.DriverSIW,
	}
	for object := abi.ObjectDevice; object.String() != "driver"; object++ {
		facts["UVERBS_OBJECT_"+strings.ToUpper(object.String())] = uint64(object)
	}
	uapitest.Check(t, facts, append(uapitest.UverbsHeaders, "rdma/rdma_user_ioctl.h")...)
}

// Some values are declared only inside the kernel, and in the library.
func TestConstantsMatchLibraryHeaders(t *testing.T) {
	uapitest.Check(t, uapitest.Facts{
		"IBV_REREG_MR_CHANGE_TRANSLATION": abi.ReregTranslation,
		"IBV_REREG_MR_CHANGE_PD":          abi.ReregPD,
		"IBV_REREG_MR_CHANGE_ACCESS":      abi.ReregAccess,
		"IBV_QP_CREATE_SOURCE_QPN":        abi.QPCreateSourceQPN,
		"IBV_QP_QKEY":                     abi.QPAttrQKey,
		"IBV_SRQ_MAX_WR":                  abi.SRQAttrMaxWR,
	}, "infiniband/verbs.h")
}

// The parsers read bytes that hold their own offsets, so each field tells where
// it was taken from.
func TestFramingMatchesKernelHeaders(t *testing.T) {
	offsets := make([]byte, abi.IoctlHeaderSize)
	for i := range offsets {
		offsets[i] = byte(i)
	}
	ioctl, attr := abi.ParseIoctlHeader(offsets), abi.ParseWireAttr(offsets)
	write, extended := abi.ParseWriteHeader(offsets), abi.ParseExtendedHeader(offsets)
	facts := uapitest.Facts{
		uapitest.SizeOf("ib_uverbs_ioctl_hdr"):      abi.IoctlHeaderSize,
		uapitest.SizeOf("ib_uverbs_attr"):           abi.WireAttrSize,
		uapitest.SizeOf("ib_uverbs_cmd_hdr"):        abi.WriteHeaderSize,
		uapitest.SizeOf("ib_uverbs_ex_cmd_hdr"):     abi.ExtendedHeaderSize,
		uapitest.OffsetOf("ib_uverbs_attr", "data"): abi.InlineOffset,
	}
	for tag, members := range map[string]map[string]uint64{
		"ib_uverbs_ioctl_hdr": {
			"length": uint64(ioctl.Length), "object_id": uint64(ioctl.Object), "method_id": uint64(ioctl.Method),
			"num_attrs": uint64(ioctl.NumAttrs), "reserved1": ioctl.Reserved1, "driver_id": uint64(ioctl.DriverID),
			"reserved2": uint64(ioctl.Reserved2),
		},
		"ib_uverbs_attr": {
			"attr_id": uint64(attr.ID), "len": uint64(attr.Length), "flags": uint64(attr.Flags),
			"attr_data": uint64(attr.Element), "data": attr.Data,
		},
		"ib_uverbs_cmd_hdr": {
			"command": uint64(write.Command), "in_words": uint64(write.InWords), "out_words": uint64(write.OutWords),
		},
		"ib_uverbs_ex_cmd_hdr": {
			"response": extended.Response, "provider_in_words": uint64(extended.DriverInWords),
			"provider_out_words": uint64(extended.DriverOutWords), "cmd_hdr_reserved": uint64(extended.Reserved),
		},
	} {
		for member, value := range members {
			facts.Member(tag, member, int(value&0xff), (bits.Len64(value)+7)/8)
		}
	}
	uapitest.Check(t, facts, uapitest.UverbsHeaders...)

	written := make([]byte, abi.IoctlHeaderSize)
	ioctl.Put(written)
	assert.Equal(t, offsets, written)
	clear(written)
	attr.Put(written)
	assert.Equal(t, offsets[:abi.WireAttrSize], written[:abi.WireAttrSize])
}
