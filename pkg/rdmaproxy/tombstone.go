package rdmaproxy

import (
	"encoding/binary"
	"math"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Tombstones stand for the objects that a revoke has destroyed, so that the program's
// own destroys succeed. Each maps an object's type and handle to the counts of events
// that the host reported for it: the library waits until it has seen as many.
type Tombstones map[uint64]uint64

func tombstoneKey(typ abi.Object, handle uint32) uint64 { return uint64(typ)<<32 | uint64(handle) }

// revocation is the state of a file that is being revoked, or has been.
type revocation struct {
	// done is closed once all objects are gone.
	done       chan struct{}
	tombstones Tombstones // guarded by File.mu
}

func (r *request) destroys() bool {
	subject := r.verb.Locate(abi.ParamSubject).Field
	return subject != nil && subject.Kind == abi.DestroyedHandle
}

// eventsAttr returns the index of a destroy's response, or -1.
func (r *request) eventsAttr() int {
	for i, attr := range r.verb.Attrs {
		if r.args[i].present && attr.Form == abi.Output && attr.ID != abi.AttrDriverOut {
			return i
		}
	}
	return -1
}

// serveWithoutDevice answers as Linux does once a device is gone: EIO, but for
// destroys after a revoke.
func (r *request) serveWithoutDevice() error {
	revocation := r.file.revocation.Load()
	if revocation == nil || !r.destroys() {
		return unix.EIO
	}
	if err := r.validate(); err != nil {
		return err
	}
	if err := pin.WaiterOf(r.task).Wait(revocation.done); err != nil {
		return err
	}
	at := r.verb.Locate(abi.ParamSubject)
	key := tombstoneKey(at.Field.Object, uint32(r.sent(at)))
	r.file.mu.Lock()
	events, found := revocation.tombstones[key]
	if found = found && r.sent(at) <= math.MaxUint32; found {
		delete(revocation.tombstones, key)
	}
	r.file.mu.Unlock()
	if !found {
		return unix.ENOENT
	}
	r.stage()
	if i := r.eventsAttr(); i >= 0 {
		response := binary.NativeEndian.AppendUint64(nil, events)
		if command := r.verb.Command; command != nil && command.Extended() {
			// A comp_mask and a response_length come first.
			header := binary.NativeEndian.AppendUint32(make([]byte, 4), uint32(command.MinResponse))
			response = append(header, response...)
		}
		copy(r.args[i].host, response)
		flagAsFilled(r.message[r.args[i].messageAt:])
	}
	return r.copyOut(true)
}
