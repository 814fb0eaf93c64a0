package verbs

import (
	"cmp"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// arenaSize holds all of a usual request, so that serving it allocates nothing.
const arenaSize = 8 << 10

// request is the one form that every encoding is decoded into.
type request struct {
	requestState

	// args[i] belongs to verb.Attrs[i].
	args  [abi.MaxAttrs]arg
	arena [arenaSize]byte
	// spare is where the transaction lives.
	spare transaction
}

type requestState struct {
	file *File
	// task is nil for a request of the proxy's own.
	task Task
	verb *abi.Verb
	// inside says that the request is inside its file's gate.
	inside bool
	// arenaUsed is how much of the arena is taken.
	arenaUsed int

	// wire is a copy of the sandbox's attribute array, which is at wireAddr. A
	// write has none.
	wire     []byte
	wireAddr uint64
	// message is the request for the host.
	message []byte

	// transaction is nil until the request takes anything, which a doorbell never does.
	*transaction
}

// arg is one attribute of a request.
type arg struct {
	present bool
	// loaded says that input holds the sandbox's bytes.
	loaded bool
	// invented marks an output that the sandbox did not ask for.
	invented       bool
	flags, element uint16
	// length includes padding, which the host gets and the sandbox does not have.
	length, padding int
	// addr is where the bytes are in the sandbox, unless they are inline.
	addr uint64
	// wireAt and messageAt locate the attribute in request.wire and request.message.
	wireAt, messageAt int
	// input is the one copy that is taken of the sandbox's bytes. Every decision is
	// made on it. For an output, it is what the buffer held before.
	input []byte
	// host is what the host reads or writes.
	host []byte
}

var requestPool = sync.Pool{New: func() any { return new(request) }}

func newRequest(f *File, t Task) *request {
	r := requestPool.Get().(*request)
	r.file, r.task = f, t
	return r
}

func (r *request) free() {
	if r.verb != nil {
		clear(r.args[:len(r.verb.Attrs)])
	}
	r.requestState = requestState{}
	requestPool.Put(r)
}

// attrs returns the verb's attributes and their args, which the compiler then knows to be as many.
func (r *request) attrs() ([]abi.Attr, []arg) { return r.verb.Attrs, r.args[:len(r.verb.Attrs)] }

// alloc returns zeroed bytes that stay where they are until the request is freed.
func (r *request) alloc(n int) []byte {
	if n > arenaSize-r.arenaUsed {
		return make([]byte, n)
	}
	b := r.arena[r.arenaUsed : r.arenaUsed+n : r.arenaUsed+n]
	clear(b)
	r.arenaUsed += (n + 7) &^ 7
	return b
}

func (r *request) reach() *reach.Rules { return r.file.container.Rules() }

// name is the request's verb, for logs.
func (r *request) name() string {
	if r.verb == nil {
		return "request"
	}
	return r.verb.String()
}

// sent returns a field as the sandbox sent it.
func (r *request) sent(at abi.Location) uint64 { return at.Field.Get(r.args[at.Attr].input) }

// sentBytes is sent for a param that is no number.
func (r *request) sentBytes(p abi.Param) []byte {
	at := r.verb.Locate(p)
	return at.Field.In(r.args[at.Attr].input)
}

// answered returns a field as the host has it.
func (r *request) answered(at abi.Location) uint64 { return at.Field.Get(r.args[at.Attr].host) }

// put sets a param of an internal request, before it is staged.
func (r *request) put(p abi.Param, value uint64) {
	at := r.verb.Locate(p)
	at.Field.Put(r.args[at.Attr].input, value)
}

// set changes a field of the host's copy.
func (r *request) set(at abi.Location, value uint64) { at.Field.Put(r.args[at.Attr].host, value) }

// holds reports whether the request is long enough to have a field.
func (r *request) holds(at abi.Location) bool {
	a := &r.args[at.Attr]
	return at.Field != nil && a.present && at.Field.Offset < max(a.length, len(a.input))
}

// refusalOf returns the answer to a verb that never reaches the host.
func refusalOf(verb *abi.Verb) error {
	return &refusal.Error{Reason: refusal.Policy, Errno: cmp.Or(verb.RefusalErrno, unix.EOPNOTSUPP), Cause: verb.Refusal, Probe: verb.Probe}
}
