package abi

// Kind says what a field of a request means to a proxy.
type Kind uint8

// The kinds of field.
const (
	Value    Kind = iota // data that names nothing in the caller
	Padding              // ignored by the kernel
	ID                   // a connection identifier of this channel
	Group                // a multicast membership of this channel
	Cookie               // echoed in events
	Response             // the address to which the kernel writes
	Pointer              // an address from which the kernel reads
	FD                   // another channel
	Local                // a socket address that the id may be bound to
	Remote               // any other socket address
)

// Field is one member of a request's struct.
type Field struct {
	Name   string
	Kind   Kind
	Offset int
	Size   int
}

// Flags describe a command.
type Flags uint8

const (
	// NeedsDevice commands fail with EINVAL until the id is on a device.
	NeedsDevice Flags = 1 << iota
	// QueuesEvent commands are answered by exactly one event.
	QueuesEvent
	// OptionalECE commands end in a field that older libraries leave out.
	OptionalECE
)

// Command describes one request.
type Command struct {
	Op     Op
	Name   string // the end of RDMA_USER_CM_CMD_*
	Struct string // the end of struct rdma_ucm_*; empty if Linux lacks the command
	Flags  Flags
	MinOut int // a smaller response buffer is ENOSPC
	Size   int
	Fields []Field
}

// Lookup returns the command numbered op, or nil.
func Lookup(op Op) *Command {
	if op >= NumOps {
		return nil
	}
	return &commands[op]
}

// Message is the body of a request, without its header.
type Message struct {
	*Command
	Body []byte
}

// NewMessage returns a zeroed request. op must be below NumOps.
func NewMessage(op Op) Message {
	return Message{&commands[op], make([]byte, commands[op].Size)}
}

// Bytes returns the part of the body that holds f.
func (m Message) Bytes(f Field) []byte {
	return m.Body[f.Offset : f.Offset+f.Size]
}

// OfKind returns the first field of kind k, or nil.
func (m Message) OfKind(k Kind) []byte {
	for _, f := range m.Fields {
		if f.Kind == k {
			return m.Bytes(f)
		}
	}
	return nil
}

// Named returns the field with the kernel's name for it, or nil.
func (m Message) Named(name string) []byte {
	for _, f := range m.Fields {
		if f.Name == name {
			return m.Bytes(f)
		}
	}
	return nil
}
