package driver

import "github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"

// Rank orders the destruction of a file's objects, lowest first. Within a rank the newest
// object goes first, since objects refer to older ones.
type Rank int8

// The ranks.
const (
	// Bindings may be bound to a queue pair. Soft-RoCE on older kernels waits 50 seconds
	// for a window to let go of one, and then frees it regardless.
	Bindings Rank = iota - 3
	// Endpoints carry traffic.
	Endpoints
	// Queues come before the rest, since a resized queue's ring may be a region that is
	// newer than the queue.
	Queues
	// Rest is the rank of all other objects.
	Rest
)

// Life says how an object ends.
type Life struct {
	Rank Rank
	// Stop ends an endpoint's traffic, and flushes its work. An endpoint for which it is
	// nil, or fails, is destroyed instead.
	Stop *Request
}

// Request is one that the proxy makes of the host for itself, about one object.
type Request struct {
	// Command is the number of a write command. Without one, Object and Method name the verb.
	Command uint64
	Object  abi.Object
	Method  uint16
	// Params and Inputs hold what the request has beside the object's handle.
	Params map[abi.Param]uint64
	Inputs map[uint16][]byte
}
