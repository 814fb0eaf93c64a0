package fakeverbs

import (
	"math"
	"slices"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

const (
	// Key is the host's answer in every abi.Secret of four bytes.
	Key = 0x5ec2e75e
	// Vectors is the device's number of completion vectors.
	Vectors = 7
	// RingSize is the size of each ring that the host allocates.
	RingSize = 16 << 10
)

// deviceLimits starts the answer to QUERY_DEVICE, and makes each limit 32.
var deviceLimits = slices.Repeat([]byte{32, 0, 0, 0}, 44)

// respondLocked fills the outputs of a request that succeeded.
func (h *Host) respondLocked(c *Call, handle uint64) {
	for i := range c.Verb.Attrs {
		attr, data := &c.Verb.Attrs[i], c.data[i]
		if c.entries[i] == nil {
			continue
		}
		// A command with no response leaves the buffer for one alone.
		if attr.Form == abi.Output && (c.Verb.Command == nil || i != abi.IndexCoreOut || attr.Layout != nil) {
			data = data[:max(len(data), copiedSize(attr))]
			if attr.Layout != nil {
				clear(data[:min(len(data), attr.Layout.Size)])
			}
			if c.Verb.Op == abi.OpQueryDevice && i == abi.IndexCoreOut {
				copy(data, deviceLimits)
			}
			wire := abi.ParseWireAttr(c.entries[i])
			wire.Flags |= abi.FlagValidOutput
			wire.Put(c.entries[i])
		}
		for j := range attr.Fields {
			h.fillLocked(c, attr, &attr.Fields[j], data, handle)
		}
	}
}

func (h *Host) fillLocked(c *Call, attr *abi.Attr, field *abi.Field, data []byte, handle uint64) {
	switch {
	case field.Kind == abi.NewHandle:
		field.Put(data, handle)
	case field.Kind == abi.NewFD:
		field.Put(data, uint64(h.w.newHostFDLocked(abi.FDEvents, h).number))
	case field.Name == "mmap_info_addr" && c.Param(abi.ParamAttrMask)&abi.SRQAttrMaxWR != 0 && field.Get(data) != 0:
		info := bytesAt(field.Get(data), 16)
		abi.ByteOrder.PutUint64(info, h.nextLocked()*RingSize)
		abi.ByteOrder.PutUint32(info[8:], RingSize)
	case attr.Form != abi.Output:
	case field.Kind == abi.Hidden:
		for i := range field.In(data) {
			field.In(data)[i] = math.MaxUint8
		}
	case field.Param == abi.ParamVectors:
		field.Put(data, Vectors)
	case field.Param == abi.ParamQPN:
		field.Put(data, h.nextLocked())
	case field.Kind == abi.Secret && field.Size == 4:
		field.Put(data, Key)
	case strings.HasSuffix(field.Name, "mi.offset"):
		field.Put(data, h.nextLocked()*RingSize)
	case strings.HasSuffix(field.Name, "mi.size"):
		field.Put(data, RingSize)
	}
}

func (h *Host) nextLocked() uint64 {
	h.serial++
	return h.serial
}
