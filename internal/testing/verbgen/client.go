package verbgen

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Missing is a handle and an fd that nothing has.
const Missing = 0x7ff0

// File is an open uverbs file, as one thread sees it.
type File interface {
	Ioctl(addr uint64) error
	Write(addr, count uint64) error
}

// Env is what the calling process has for a request to refer to.
type Env struct {
	Table    *abi.Table
	DriverID uint32
	// Scratch is the memory for requests, which the process has at ScratchAddr.
	Scratch     []byte
	ScratchAddr uint64
	// Buffer can be pinned, ReadOnly can be read, and Unmapped faults.
	Buffer, ReadOnly, Unmapped uint64
	// FDs holds an fd of each kind but abi.FDEvents.
	FDs map[abi.FDKind]int32
	// GID and GIDIndex are an address of port 1.
	GID      [16]byte
	GIDIndex uint8
}

// Client sends requests on one file, from one goroutine. It creates the objects
// that they refer to when they are first needed.
type Client struct {
	Env

	file   File
	shared map[abi.Object]uint64
	rings  uint64
}

// NewClient returns a client of a file that was just opened.
func NewClient(file File, env Env) *Client {
	return &Client{Env: env, file: file, shared: make(map[abi.Object]uint64)}
}

// Do sends a request, and returns its memory as the call left it.
func (c *Client) Do(r *Request) (*Image, error) {
	m := r.Encode(c.ScratchAddr, c.DriverID)
	return m, c.Send(m)
}

// Send is Do for a request that is already encoded for c.ScratchAddr.
func (c *Client) Send(m *Image) error {
	copy(c.Scratch[:len(m.Bytes)], m.Bytes)
	defer copy(m.Bytes, c.Scratch)
	if m.Encoding.IsWrite() {
		return c.file.Write(m.Addr, m.Count)
	}
	return c.file.Ioctl(m.Addr)
}

// Request returns a valid request for the verb of a name, such as "REG_MR". It
// panics if the verb does not come in that encoding.
func (c *Client) Request(name string, encoding Encoding) *Request {
	for _, form := range Forms(c.Table) {
		if form.Encoding == encoding && form.Verb.String() == name {
			return c.Valid(form)
		}
	}
	panic(fmt.Sprintf("no verb %s comes as %v", name, encoding))
}

// GetContext must precede most verbs. Like libibverbs, it also opens a file of
// events and queries the device.
func (c *Client) GetContext() error {
	_, err := c.Do(c.Valid(Form{c.Table.Method(abi.ObjectDevice, abi.MethodGetContext), Method}))
	if err != nil {
		return err
	}
	c.Shared(abi.ObjectAsyncEvent)
	query, _ := c.Table.Command(abi.CommandQueryDevice)
	_, err = c.Do(c.Valid(Form{query, InvokeWrite}))
	return err
}

// Shared returns the one object of a type that valid requests refer to: a handle,
// or the fd of a file of events. It is Missing if the device will not create it.
func (c *Client) Shared(object abi.Object) uint64 {
	if _, ok := c.shared[object]; !ok {
		// Some objects can refer to their own kind.
		c.shared[object] = Missing
		c.shared[object] = c.Create(object)
	}
	return c.shared[object]
}

// Share makes an object the one that valid requests use.
func (c *Client) Share(object abi.Object, handle uint64) { c.shared[object] = handle }

// Create returns a new object, or Missing.
func (c *Client) Create(object abi.Object) uint64 {
	verbs := c.Table.Verbs()
	i := slices.IndexFunc(verbs, func(v *abi.Verb) bool { return v.Refusal == "" && creates(v, object) })
	if i < 0 {
		return Missing
	}
	form := Form{verbs[i], InvokeWrite}
	if form.Verb.Command == nil {
		form.Encoding = Method
	}
	m, err := c.Do(c.Valid(form))
	if err != nil {
		return Missing
	}
	id, _ := m.Created()
	return id
}

func creates(v *abi.Verb, object abi.Object) bool {
	return slices.ContainsFunc(v.Guarded, func(at abi.Location) bool {
		if at.Field.Kind != abi.NewFD {
			return at.Field.Kind == abi.NewHandle && at.Field.Object == object
		}
		if v.Command != nil {
			return object == abi.ObjectCompChannel && strings.HasSuffix(v.Name, "COMP_CHANNEL")
		}
		return v.Object == object
	})
}
