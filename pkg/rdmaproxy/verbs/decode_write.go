package verbs

import (
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// writePrefixSize is enough to take a whole doorbell, and most other commands,
// in one copy.
const writePrefixSize = 256

// written is the buffer of a write(2).
type written struct {
	addr, count uint64
	prefix      []byte
}

// decodeWrite decodes a command from write(2), plain or extended. It reaches the
// host as INVOKE_WRITE, which has no rule about the writer's credentials.
func (r *request) decodeWrite(addr, count uint64) error {
	if count < abi.WriteHeaderSize {
		return unix.EINVAL
	}
	w := written{addr: addr, count: count, prefix: r.alloc(int(min(count, writePrefixSize)))}
	if err := r.task.CopyIn(addr, w.prefix); err != nil {
		return err
	}
	header := abi.ParseWriteHeader(w.prefix)
	verb, err := r.file.table.Command(uint64(header.Command))
	if err != nil {
		return err
	}
	r.setCommand(verb)
	switch {
	case verb.Refusal != "":
		return refusalOf(verb)
	case verb.Command.Extended():
		return r.decodeExtendedWrite(w, header)
	}
	return r.decodePlainWrite(w, header)
}

func (r *request) setCommand(verb *abi.Verb) {
	r.verb = verb
	number := r.alloc(abi.InlineSize)
	abi.ByteOrder.PutUint64(number, uint64(verb.Command.Number))
	r.args[abi.IndexWriteCmd].supply(number)
}

// supply gives an input its bytes.
func (a *arg) supply(input []byte) {
	a.present, a.loaded, a.flags, a.length, a.input = true, true, abi.FlagMandatory, len(input), input
}

func (r *request) decodePlainWrite(w written, header abi.WriteHeader) error {
	command := r.verb.Command
	in, out := int(header.InWords)*4-abi.WriteHeaderSize, int(header.OutWords)*4
	switch {
	case uint64(header.InWords)*4 != w.count:
		return unix.EINVAL
	case command.Number == abi.CommandDestroyCQ && w.count == 16:
		// rdma-core 18 and 19 understate this command's size, and Linux allows for it.
		in, out = command.MinRequest, max(out, command.MinResponse)
	case in < command.MinRequest || out < command.MinResponse:
		return unix.ENOSPC
	}
	coreIn, coreOut := in, out
	if command.HasDriverData {
		coreIn, coreOut = command.MinRequest, command.MinResponse
	}
	if command.MinResponse > 0 {
		response := abi.ByteOrder.Uint64(w.prefix[abi.WriteHeaderSize:])
		r.placeOutputs(response, coreOut, out-coreOut)
	}
	return r.placeInputs(w, abi.WriteHeaderSize, coreIn, in-coreIn)
}

func (r *request) decodeExtendedWrite(w written, header abi.WriteHeader) error {
	const headers = abi.WriteHeaderSize + abi.ExtendedHeaderSize
	if w.count < headers {
		return unix.EINVAL
	}
	ex := abi.ParseExtendedHeader(w.prefix[abi.WriteHeaderSize:])
	coreIn, driverIn := int(header.InWords)*8, int(ex.DriverInWords)*8
	coreOut, driverOut := int(header.OutWords)*8, int(ex.DriverOutWords)*8
	if uint64(headers+coreIn+driverIn) != w.count || ex.Reserved != 0 || (ex.Response != 0) != (coreOut+driverOut != 0) {
		return unix.EINVAL
	}
	r.placeOutputs(ex.Response, coreOut, driverOut)
	if err := r.placeInputs(w, headers, coreIn, driverIn); err != nil {
		return err
	}
	return r.padExtended()
}

// padExtended fills up an extended command's short buffers. Linux reads what a
// request lacks as zeros, and drops what a response has no room for, but the
// proxy must see every handle.
func (r *request) padExtended() error {
	command, in, out := r.verb.Command, &r.args[abi.IndexCoreIn], &r.args[abi.IndexCoreOut]
	if in.length < command.MinRequest {
		if command.HasTail {
			return unix.ENOSPC
		}
		in.padTo(command.MinRequest)
		if in.loaded {
			in.input = append(r.alloc(in.length)[:0], in.input...)[:in.length]
		}
	}
	if out.length < command.MinResponse {
		out.invented = !out.present
		out.padTo(command.MinResponse)
	}
	return nil
}

func (a *arg) padTo(length int) { a.present, a.length, a.padding = true, length, length-a.length }

func (r *request) placeInputs(w written, start, core, private int) error {
	if max(core, private) > abi.MaxLength {
		return refusal.Unsupported("a request of %d bytes is too long", w.count)
	}
	r.args[abi.IndexCoreIn].placeInput(w, start, core)
	if private > 0 {
		r.args[abi.IndexDriverIn].placeInput(w, start+core, private)
	}
	return nil
}

func (a *arg) placeInput(w written, start, length int) {
	if start+length <= len(w.prefix) {
		a.supply(w.prefix[start : start+length])
		return
	}
	a.place(w.addr+uint64(start), length)
}

func (r *request) placeOutputs(addr uint64, core, private int) {
	if core > 0 {
		r.args[abi.IndexCoreOut].place(addr, min(core, abi.MaxLength))
	}
	if private > 0 {
		r.args[abi.IndexDriverOut].place(addr+uint64(core), min(private, abi.MaxLength))
	}
}

func (a *arg) place(addr uint64, length int) {
	a.present, a.flags, a.addr, a.length = true, abi.FlagMandatory, addr, length
}
