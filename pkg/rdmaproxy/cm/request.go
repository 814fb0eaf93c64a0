package cm

import (
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/ucma/abi"
)

// MaxRequest is enough of a write to hold any command.
const MaxRequest = 512

// request is a decoded command. What names something in the sandbox is in the
// members; the rest is in host.
type request struct {
	*abi.Command
	task Task
	host HostRequest

	out      int    // size of the sandbox's response buffer
	response uint64 // abi.Response
	pointer  uint64 // abi.Pointer
	uid      uint64 // abi.Cookie
	number   uint32 // abi.ID or abi.Group
	fd       int32  // abi.FD
}

func commandOf(data []byte, size int64) (*abi.Command, error) {
	if len(data) < abi.HeaderSize {
		return nil, unix.EINVAL
	}
	cmd := abi.Lookup(abi.Op(abi.ByteOrder.Uint32(data[abi.HeaderOp:])))
	if cmd == nil || abi.HeaderSize+int64(abi.ByteOrder.Uint16(data[abi.HeaderIn:])) > size {
		return nil, unix.EINVAL
	}
	if cmd.Struct == "" {
		return nil, unix.ENOSYS
	}
	return cmd, nil
}

func decode(t Task, cmd *abi.Command, data []byte) (*request, error) {
	r := &request{
		Command: cmd,
		task:    t,
		host:    HostRequest{Message: abi.NewMessage(cmd.Op)},
		out:     int(abi.ByteOrder.Uint16(data[abi.HeaderOut:])),
	}
	if r.out < cmd.MinOut {
		return nil, unix.ENOSPC
	}

	// Linux reads the whole struct even past the end of the write. Here the
	// part that is missing reads as zero.
	guest := abi.NewMessage(cmd.Op)
	copy(guest.Body, data[abi.HeaderSize:])
	if in := int(abi.ByteOrder.Uint16(data[abi.HeaderIn:])); cmd.Flags&abi.OptionalECE != 0 && in < cmd.Size {
		ece := guest.Named("ece")
		if in < cmd.Size-len(ece) {
			return nil, unix.EINVAL
		}
		clear(ece)
	}

	for _, f := range cmd.Fields {
		b := guest.Bytes(f)
		switch f.Kind {
		case abi.Value:
			copy(r.host.Bytes(f), b)
		case abi.Local, abi.Remote:
			copy(r.host.Bytes(f), abi.Sockaddr(b).Trim())
		case abi.ID, abi.Group:
			r.number = abi.ByteOrder.Uint32(b)
		case abi.Cookie:
			r.uid = abi.ByteOrder.Uint64(b)
		case abi.Response:
			r.response = abi.ByteOrder.Uint64(b)
		case abi.Pointer:
			r.pointer = abi.ByteOrder.Uint64(b)
		case abi.FD:
			r.fd = int32(abi.ByteOrder.Uint32(b))
		case abi.Padding:
		}
	}
	return r, nil
}

func (r *request) u32(name string) uint32 { return abi.ByteOrder.Uint32(r.host.Named(name)) }

// reply copies out as much of b as the sandbox has room for.
func (r *request) reply(b []byte) error {
	return r.task.CopyOut(r.response, b[:min(len(b), r.out)])
}

// replyCount copies out a response of one u32. MIGRATE_ID writes it whatever
// size the caller gave, and the other commands have checked that it fits.
func (r *request) replyCount(n uint32) error {
	return r.task.CopyOut(r.response, abi.ByteOrder.AppendUint32(nil, n))
}
