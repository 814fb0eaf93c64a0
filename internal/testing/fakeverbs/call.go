package fakeverbs

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Call is a request as the host got it. It is valid until the host returns.
type Call struct {
	Verb     *abi.Verb
	Doorbell bool

	// entries[i] and data[i] belong to Verb.Attrs[i]. An absent one has no entry.
	entries, data [abi.MaxAttrs][]byte
}

// Data returns an attribute's bytes, or nil.
func (c *Call) Data(id uint16) []byte {
	if i := c.Verb.Index(id); i >= 0 {
		return c.data[i]
	}
	return nil
}

// Has reports whether the request has an attribute.
func (c *Call) Has(id uint16) bool {
	i := c.Verb.Index(id)
	return i >= 0 && c.entries[i] != nil
}

// Param returns a param, or zero.
func (c *Call) Param(p abi.Param) uint64 {
	if at := c.Verb.Locate(p); at.Field != nil {
		return c.get(at)
	}
	return 0
}

func (c *Call) hasParam(p abi.Param) bool {
	at := c.Verb.Locate(p)
	return at.Field != nil && len(at.Field.In(c.data[at.Attr])) > 0
}

func (c *Call) get(at abi.Location) uint64 { return at.Field.Get(c.data[at.Attr]) }

// inputs yields each field that the request holds outside its outputs.
func (c *Call) inputs() iter.Seq[abi.Location] {
	return func(yield func(abi.Location) bool) {
		for i := range c.Verb.Attrs {
			attr := &c.Verb.Attrs[i]
			for j := range attr.Fields {
				field := &attr.Fields[j]
				if attr.Form != abi.Output && len(field.In(c.data[i])) > 0 && !yield(abi.Location{Attr: i, Field: field}) {
					return
				}
			}
		}
	}
}

// parse fails for anything that the table does not allow.
func (h *Host) parse(message []byte, doorbell bool) (*Call, error) {
	header := abi.ParseIoctlHeader(message)
	if int(header.Length) != len(message) || len(message) != abi.IoctlHeaderSize+int(header.NumAttrs)*abi.WireAttrSize ||
		header.Reserved1 != 0 || header.Reserved2 != 0 || header.DriverID != h.driverID {
		return nil, fmt.Errorf("a malformed header %+v", header)
	}
	entries := slices.Collect(slices.Chunk(message[abi.IoctlHeaderSize:], abi.WireAttrSize))
	c := &Call{Verb: h.verbOf(header, entries), Doorbell: doorbell}
	if c.Verb == nil || c.Verb.Refusal != "" {
		return nil, fmt.Errorf("an unknown or refused verb %+v", header)
	}
	for n, entry := range entries {
		if err := c.parseAttr(entry, message[abi.IoctlHeaderSize+n*abi.WireAttrSize:]); err != nil {
			return nil, fmt.Errorf("%v, with %w in %+v", c.Verb, err, abi.ParseWireAttr(entry))
		}
	}
	if err := c.checkWhole(); err != nil {
		return nil, fmt.Errorf("%v, with %w", c.Verb, err)
	}
	return c, nil
}

func (h *Host) verbOf(header abi.IoctlHeader, entries [][]byte) *abi.Verb {
	if header.Object != abi.ObjectDevice || header.Method != abi.MethodInvokeWrite {
		return h.table.Method(header.Object, header.Method)
	}
	for _, entry := range entries {
		if wire := abi.ParseWireAttr(entry); wire.ID == abi.AttrWriteCmd {
			verb, _ := h.table.Command(wire.Data)
			return verb
		}
	}
	return nil
}

// parseAttr takes an attribute's entry, and the message from that entry on.
func (c *Call) parseAttr(entry, rest []byte) error {
	wire := abi.ParseWireAttr(entry)
	i, length := c.Verb.Index(wire.ID), int(wire.Length)
	if i < 0 || c.Verb.Attrs[i].Refusal != "" || c.entries[i] != nil {
		return errors.New("an unknown, refused or repeated attribute")
	}
	attr := &c.Verb.Attrs[i]
	if length < attr.Min || (length > attr.Max && !attr.Extensible) {
		return errors.New("a bad length")
	}
	var whole []byte
	switch {
	case attr.Form == abi.Reference:
		whole, length = entry[abi.InlineOffset:], abi.InlineSize
	case attr.Form != abi.Output && length <= abi.InlineSize:
		whole = rest[abi.InlineOffset:cap(rest)]
	case length > 0 && !isHostMemory(wire.Data):
		return errors.New("a pointer that is not the Sentry's")
	default:
		whole = bytesAt(wire.Data, max(length, copiedSize(attr)))
	}
	c.entries[i], c.data[i] = entry, whole[:length]
	if attr.Form == abi.Input && !isZero(whole[min(length, attr.Max):max(length, copiedSize(attr))]) {
		return errors.New("bytes that the table does not know")
	}
	return nil
}

// copiedSize is what a driver may copy of its struct, whatever length it was given.
func copiedSize(attr *abi.Attr) int {
	if attr.Layout != nil && (attr.Name == "UVERBS_ATTR_UHW_IN" || attr.Name == "UVERBS_ATTR_UHW_OUT") {
		return attr.Layout.Size
	}
	return 0
}

func (c *Call) checkWhole() error {
	v := c.Verb
	for i := range v.Attrs {
		if v.Attrs[i].Required && c.entries[i] == nil {
			return fmt.Errorf("no %s", v.Attrs[i].Name)
		}
	}
	for at := range c.inputs() {
		if at.Field.MaskErrno != 0 && c.get(at)&^at.Field.Mask != 0 {
			return fmt.Errorf("unknown flags in %s %s", v.Attrs[at.Attr].Name, at.Field.Name)
		}
	}
	coreIn, coreOut := len(c.data[abi.IndexCoreIn]), len(c.data[abi.IndexCoreOut])
	switch {
	case v.Command != nil && (coreIn < v.Command.MinRequest || coreOut < v.Command.MinResponse):
		return errors.New("a short core buffer")
	case len(c.Data(abi.AttrDriverIn)) < v.MinDriverIn || len(c.Data(abi.AttrDriverOut)) < v.MinDriverOut:
		return errors.New("a short driver buffer")
	case v.Command != nil && v.Op == abi.OpGetContext:
		return errors.New("a command number that newer kernels read as fds")
	case c.Doorbell && v.Op != abi.OpPostSend && v.Op != abi.OpNotifyCQ:
		return errors.New("the word that it does not sleep")
	case v.Op == abi.OpPostSend && c.Param(abi.ParamEntries) != 0:
		return errors.New("work requests")
	case v.Op == abi.OpPollCQ && uint64(coreOut-v.Command.MinResponse) < c.Param(abi.ParamEntries)*abi.CompletionSize:
		return errors.New("more completions than its buffer holds")
	case c.Param(abi.ParamAccess)&abi.AccessOnDemand != 0 && !c.keepsAccess():
		return errors.New("on-demand paging")
	}
	return nil
}

// keepsAccess reports that the host will not read the access flags.
func (c *Call) keepsAccess() bool {
	return c.Verb.Op == abi.OpReregMR && c.Param(abi.ParamFlags)&abi.ReregAccess == 0
}

// isNoAddress reports that mlx5 reads something else where the table has an address.
func (c *Call) isNoAddress(at abi.Location) bool {
	const qpFlagsOffset, flagDCT = 28, 1 << 4
	switch qpType := c.Param(abi.ParamType); {
	case c.Verb.Op == abi.OpDriver:
		// This is an offset into the dma-buf.
		return c.hasParam(abi.ParamBufferFD)
	case c.Verb.Op != abi.OpCreateQP || c.Verb.Attrs[at.Attr].ID != abi.AttrDriverIn:
		return false
	case c.hasParam(abi.ParamIndTable) || c.Param(abi.ParamCompMask)&abi.QPCompMaskIndTable != 0:
		// This is another struct.
		return qpType == abi.QPTypeRawPacket
	default:
		// This is a DC target's key.
		return qpType == abi.QPTypeDriver && at.Field.Name == "sq_buf_addr" && c.data[at.Attr][qpFlagsOffset]&flagDCT != 0
	}
}

func isHostMemory(addr uint64) bool {
	var probe [1]byte
	return peek(addr, probe[:])
}

func isZero(b []byte) bool { return !slices.ContainsFunc(b, func(x byte) bool { return x != 0 }) }
