package netlink

import (
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/nldev"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/uverbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

const (
	entriesPerMessage = 32
	// maxListed keeps a reply within a socket's buffer, since gVisor sends it all at once.
	maxListed = 2048
)

// listing is one kind of `rdma resource show`.
type listing struct {
	name     string
	command  nldev.Command
	kind     abi.Object
	list     nldev.Attr
	describe func(nldev.Builder, verbs.Resource) nldev.Builder
}

// The proxy does not know sequence numbers and counts of users, and `rdma` skips an entry without them.
var listings = []listing{
	{"pd", nldev.CmdPDsGet, abi.ObjectPD, nldev.AttrPDs, func(b nldev.Builder, r verbs.Resource) nldev.Builder {
		return b.U32(nldev.AttrPDNumber, r.Handle).U64(nldev.AttrUsers, 0)
	}},
	{"cq", nldev.CmdCQsGet, abi.ObjectCQ, nldev.AttrCQs, func(b nldev.Builder, r verbs.Resource) nldev.Builder {
		return b.U32(nldev.AttrCQNumber, r.Handle).U32(nldev.AttrCQEntries, uint32(r.Size)).U64(nldev.AttrUsers, 0)
	}},
	{"qp", nldev.CmdQPsGet, abi.ObjectQP, nldev.AttrQPs, func(b nldev.Builder, r verbs.Resource) nldev.Builder {
		if r.Port != 0 {
			b = b.U32(nldev.AttrPortIndex, uint32(r.Port))
		}
		return b.U32(nldev.AttrQPN, r.QPN).U8(nldev.AttrType, r.Type).U8(nldev.AttrState, r.State).U32(nldev.AttrSendPSN, 0)
	}},
	{"mr", nldev.CmdMRsGet, abi.ObjectMR, nldev.AttrMRs, func(b nldev.Builder, r verbs.Resource) nldev.Builder {
		return b.U32(nldev.AttrMRNumber, r.Handle).U64(nldev.AttrLength, r.Size)
	}},
	{"ctx", nldev.CmdContextsGet, abi.ObjectDevice, nldev.AttrContexts, func(b nldev.Builder, r verbs.Resource) nldev.Builder {
		return b.U32(nldev.AttrContextNumber, r.Handle)
	}},
	{"srq", nldev.CmdSRQsGet, abi.ObjectSRQ, nldev.AttrSRQs, func(b nldev.Builder, r verbs.Resource) nldev.Builder {
		return b.U32(nldev.AttrSRQNumber, r.Handle).U8(nldev.AttrType, r.Type)
	}},
}

// entries describes the objects of one kind. Unless port is 0, it leaves out those of other ports.
func (l listing) entries(contexts []uverbs.Context, port uint32) (entries []nldev.Builder) {
	for i, context := range contexts {
		for _, r := range append(context.Resources, verbs.Resource{Kind: abi.ObjectDevice, Handle: uint32(i)}) {
			if r.Kind == l.kind && (port == 0 || r.Kind != abi.ObjectQP || uint32(r.Port) == port) {
				entries = append(entries, l.describe(nil, r).U32(nldev.AttrPID, uint32(context.PID)))
			}
		}
	}
	return entries
}

func (c caller) summary(dev *topology.Device) nldev.Builder {
	contexts := c.contexts(dev)
	var counts []nldev.Builder
	for _, l := range listings {
		counts = append(counts, nldev.Builder{}.Text(nldev.AttrSummaryName, l.name).U64(nldev.AttrSummaryCount, uint64(len(l.entries(contexts, 0)))))
	}
	return handle(c.view, dev).List(nldev.AttrSummary, counts)
}

func (c caller) list(l listing, dev *topology.Device, port uint32) (reply, error) {
	entries := l.entries(c.contexts(dev), port)
	if len(entries) > maxListed {
		return reply{}, &refusal{unix.EMSGSIZE, "RES_GET", "the container has too many objects of the kind to list; `rdma resource` counts them"}
	}
	r := reply{command: l.command, dump: true}
	for part := range slices.Chunk(entries, entriesPerMessage) {
		r.bodies = append(r.bodies, handle(c.view, dev).List(l.list, part))
	}
	return r, nil
}

// counters returns what sysfs has of a port, as `rdma statistic` asks for it.
func counters(view *topology.View, dev *topology.Device, port *topology.Port) (reply, error) {
	var entries []nldev.Builder
	for _, file := range port.Files {
		name, ok := strings.CutPrefix(file, "hw_counters/")
		if !ok || name == "lifespan" {
			continue
		}
		text, err := view.ReadAttr(dev, port.Dir()+"/"+file)
		if err != nil {
			return reply{}, unix.ENODEV
		}
		value, _ := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
		entries = append(entries, nldev.Builder{}.Text(nldev.AttrCounterName, name).U64(nldev.AttrCounterValue, value))
	}
	return single(nldev.CmdStatGet, handle(view, dev).U32(nldev.AttrPortIndex, port.Number).List(nldev.AttrCounters, entries))
}
