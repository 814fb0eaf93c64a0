package verbs

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// decodeIoctl decodes a method, or a write command inside INVOKE_WRITE.
func (r *request) decodeIoctl(addr uint64) error {
	raw := r.alloc(abi.IoctlHeaderSize)
	if err := r.task.CopyIn(addr, raw); err != nil {
		return err
	}
	header := abi.ParseIoctlHeader(raw)
	wireSize := int(header.NumAttrs) * abi.WireAttrSize
	switch {
	case int(header.Length) > os.Getpagesize() || int(header.Length) != abi.IoctlHeaderSize+wireSize:
		return unix.EINVAL
	case header.Reserved1 != 0 || header.Reserved2 != 0:
		return unix.EPROTONOSUPPORT
	case header.DriverID != r.file.driverID:
		return unix.EINVAL
	}
	if r.verb = r.file.table.Method(header.Object, header.Method); r.verb == nil {
		return unix.EPROTONOSUPPORT
	}
	if r.verb.Refusal != "" {
		return refusalOf(r.verb)
	}

	r.wire, r.wireAddr = r.alloc(wireSize), addr+abi.IoctlHeaderSize
	if err := r.task.CopyIn(r.wireAddr, r.wire); err != nil {
		return err
	}
	for at := 0; at < wireSize; at += abi.WireAttrSize {
		if err := r.decodeAttr(at); err != nil {
			return err
		}
	}
	for i := range r.verb.Attrs {
		if r.verb.Attrs[i].Required && !r.args[i].present {
			return unix.EINVAL
		}
	}
	if header.Object == abi.ObjectDevice && header.Method == abi.MethodInvokeWrite {
		return r.unwrapCommand()
	}
	return nil
}

func (r *request) decodeAttr(at int) error {
	wire := abi.ParseWireAttr(r.wire[at:])
	mandatory := wire.Flags&abi.FlagMandatory != 0
	// What the table lacks is dropped, since a newer host might take it for a pointer.
	i := r.verb.Index(wire.ID)
	switch {
	case i < 0 && mandatory:
		return unix.EPROTONOSUPPORT
	case i < 0:
		return nil
	}
	attr, a := &r.verb.Attrs[i], &r.args[i]
	switch {
	case attr.Refusal != "" && mandatory:
		return refusal.Unsupported("%s: %s", attr.Name, attr.Refusal)
	case attr.Refusal != "":
		return nil
	case a.present:
		return unix.EINVAL
	}
	if err := checkFraming(attr, wire); err != nil {
		return err
	}
	*a = arg{present: true, flags: wire.Flags & abi.FlagMandatory, element: wire.Element, length: int(wire.Length), wireAt: at}
	inline := r.wire[at+abi.InlineOffset:][:abi.InlineSize]
	switch {
	case attr.Form == abi.Reference:
		a.input, a.loaded = inline, true
	case attr.Form != abi.Output && a.length <= abi.InlineSize:
		a.input, a.loaded = inline[:a.length], true
	default:
		a.addr = wire.Data
	}
	return nil
}

func checkFraming(attr *abi.Attr, wire abi.WireAttr) error {
	reserved, length := wire.Element, int(wire.Length)
	if attr.Form == abi.Enum {
		if int(wire.Element&0xff) >= attr.Variants {
			return unix.EOPNOTSUPP
		}
		reserved >>= 8
	}
	if reserved != 0 || length < attr.Min || (length > attr.Max && !attr.Extensible) {
		return unix.EINVAL
	}
	return nil
}

// unwrapCommand turns INVOKE_WRITE into the command that it carries. Both have
// the same attributes in the same places.
func (r *request) unwrapCommand() error {
	command, err := r.file.table.Command(abi.ByteOrder.Uint64(r.args[abi.IndexWriteCmd].input))
	if err != nil {
		return err
	}
	r.verb = command
	if command.Refusal != "" {
		return refusalOf(command)
	}
	if command.Command.Extended() {
		return r.padExtended()
	}
	// libibverbs probes for INVOKE_WRITE with no buffers, and expects this.
	if r.args[abi.IndexCoreIn].length < command.Command.MinRequest || r.args[abi.IndexCoreOut].length < command.Command.MinResponse {
		return unix.ENOSPC
	}
	return nil
}
