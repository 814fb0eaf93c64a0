// Package nldev holds the wire format of NETLINK_RDMA's device interface, from
// include/uapi/rdma/rdma_netlink.h.
package nldev

import (
	"bytes"
	"encoding/binary"
	"iter"
	"maps"

	"golang.org/x/sys/unix"
)

// Client is RDMA_NL_NLDEV. The other clients of NETLINK_RDMA are daemons that
// serve the kernel.
const Client = 5

// Command is enum rdma_nldev_command.
type Command uint16

// The commands that only read, and that a sandbox gets an answer to.
const (
	CmdGet         Command = 1
	CmdPortGet     Command = 5
	CmdSysGet      Command = 6
	CmdSummaryGet  Command = 9
	CmdQPsGet      Command = 10
	CmdCQsGet      Command = 12
	CmdMRsGet      Command = 13
	CmdPDsGet      Command = 14
	CmdGetChardev  Command = 15
	CmdStatGet     Command = 17
	CmdContextsGet Command = 22
	CmdSRQsGet     Command = 23
)

const commandBits = 10

// Type returns the netlink message type of c.
func (c Command) Type() uint16 { return Client<<commandBits | uint16(c) }

// SplitType returns the client and the command in a netlink message type.
func SplitType(t uint16) (client uint16, c Command) {
	return t >> commandBits, Command(t & (1<<commandBits - 1))
}

// Attr is enum rdma_nldev_attr.
type Attr uint16

// The attributes of the commands above.
const (
	AttrDevIndex       Attr = 1
	AttrDevName        Attr = 2
	AttrPortIndex      Attr = 3
	AttrCapFlags       Attr = 4
	AttrFWVersion      Attr = 5
	AttrNodeGUID       Attr = 6
	AttrSysImageGUID   Attr = 7
	AttrSubnetPrefix   Attr = 8
	AttrLID            Attr = 9
	AttrSMLID          Attr = 10
	AttrLMC            Attr = 11
	AttrPortState      Attr = 12
	AttrPortPhysState  Attr = 13
	AttrNodeType       Attr = 14
	AttrPID            Attr = 28
	AttrNetdevIndex    Attr = 50
	AttrNetdevName     Attr = 51
	AttrNetnsMode      Attr = 66
	AttrProtocol       Attr = 67
	AttrChardevType    Attr = 69
	AttrChardevName    Attr = 70
	AttrChardevABI     Attr = 71
	AttrChardev        Attr = 72
	AttrUverbsDriverID Attr = 73
	AttrContexts       Attr = 86
	AttrCopyOnFork     Attr = 93
)

// The attributes of objects and of counters. Each list's entries have the next number.
const (
	AttrSummary       Attr = 15
	AttrSummaryName   Attr = 17
	AttrSummaryCount  Attr = 18
	AttrQPs           Attr = 19
	AttrQPN           Attr = 21
	AttrSendPSN       Attr = 24
	AttrType          Attr = 26
	AttrState         Attr = 27
	AttrCQs           Attr = 35
	AttrCQEntries     Attr = 37
	AttrUsers         Attr = 38
	AttrMRs           Attr = 40
	AttrLength        Attr = 45
	AttrPDs           Attr = 46
	AttrPDNumber      Attr = 60
	AttrCQNumber      Attr = 61
	AttrMRNumber      Attr = 62
	AttrContextNumber Attr = 64
	AttrStatResource  Attr = 75
	AttrCounters      Attr = 80
	AttrCounterName   Attr = 82
	AttrCounterValue  Attr = 83
	AttrSRQs          Attr = 88
	AttrSRQNumber     Attr = 90
)

// The values of AttrChardevType.
const (
	ChardevUverbs = "uverbs"
	ChardevCM     = "rdma_cm"
)

// Builder is the body of a message under construction.
type Builder []byte

func (b Builder) put(a Attr, value []byte) Builder {
	b = binary.NativeEndian.AppendUint16(b, uint16(unix.SizeofNlAttr+len(value)))
	b = binary.NativeEndian.AppendUint16(b, uint16(a))
	b = append(b, value...)
	return append(b, make([]byte, align(len(b))-len(b))...)
}

// U8 appends an attribute.
func (b Builder) U8(a Attr, v uint8) Builder { return b.put(a, []byte{v}) }

// U32 appends an attribute.
func (b Builder) U32(a Attr, v uint32) Builder {
	return b.put(a, binary.NativeEndian.AppendUint32(nil, v))
}

// U64 appends an attribute.
func (b Builder) U64(a Attr, v uint64) Builder {
	return b.put(a, binary.NativeEndian.AppendUint64(nil, v))
}

// Text appends an attribute.
func (b Builder) Text(a Attr, v string) Builder { return b.put(a, append([]byte(v), 0)) }

// List appends an attribute that holds entries, which must fit in 64 KiB.
func (b Builder) List(a Attr, entries []Builder) Builder {
	var list Builder
	for _, entry := range entries {
		list = list.put(a+1, entry)
	}
	return b.put(a, list)
}

// Attrs is the body of a message, parsed. An attribute that is absent or too
// short reads as zero.
type Attrs map[Attr][]byte

// Parse splits a message's body as the kernel's liberal parser does: the last
// of several attributes of one type wins. The result refers to body.
func Parse(body []byte) Attrs { return maps.Collect(All(body)) }

// All yields each attribute in turn. Bytes that form no attribute end the list.
func All(body []byte) iter.Seq2[Attr, []byte] {
	return func(yield func(Attr, []byte) bool) {
		for len(body) >= unix.SizeofNlAttr {
			size := int(binary.NativeEndian.Uint16(body))
			if size < unix.SizeofNlAttr || size > len(body) {
				return
			}
			kind := binary.NativeEndian.Uint16(body[2:]) &^ (unix.NLA_F_NESTED | unix.NLA_F_NET_BYTEORDER)
			if !yield(Attr(kind), body[unix.SizeofNlAttr:size]) {
				return
			}
			body = body[min(align(size), len(body)):]
		}
	}
}

// Has reports whether a is present.
func (as Attrs) Has(a Attr) bool {
	_, ok := as[a]
	return ok
}

func (as Attrs) fixed(a Attr, size int) []byte {
	if v := as[a]; len(v) >= size {
		return v
	}
	return make([]byte, size)
}

// U8 returns the value of a.
func (as Attrs) U8(a Attr) uint8 { return as.fixed(a, 1)[0] }

// U32 returns the value of a.
func (as Attrs) U32(a Attr) uint32 { return binary.NativeEndian.Uint32(as.fixed(a, 4)) }

// U64 returns the value of a.
func (as Attrs) U64(a Attr) uint64 { return binary.NativeEndian.Uint64(as.fixed(a, 8)) }

// Text returns the value of a, up to its first NUL.
func (as Attrs) Text(a Attr) string {
	v, _, _ := bytes.Cut(as[a], []byte{0})
	return string(v)
}

func align(n int) int { return (n + unix.NLA_ALIGNTO - 1) &^ (unix.NLA_ALIGNTO - 1) }
