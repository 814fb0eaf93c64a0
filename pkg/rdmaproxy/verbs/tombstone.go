package verbs

import (
	"encoding/binary"
	"maps"
	"math"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Tombstones stand for the objects that a revoke has destroyed, so that the program's
// own destroys succeed. Each maps an object's type and handle to the counts of events
// that the host reported for it: the library waits until it has seen as many.
type Tombstones map[uint64]uint64

func tombstoneKey(typ abi.Object, handle uint32) uint64 { return uint64(typ)<<32 | uint64(handle) }

// bury leaves a tombstone for an object that the proxy has destroyed, if the file is revoked.
func (f *File) bury(o *object) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.tombstones != nil {
		f.tombstones[tombstoneKey(o.typ, o.handle)] = binary.NativeEndian.Uint64(o.events[:])
	}
}

// Tombstones returns those of a revoked file that the program has yet to destroy.
func (f *File) Tombstones() Tombstones {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.tombstones)
}

// Restore returns a file that has been revoked and closed. It is no container's.
func (p *Proxy) Restore(device Device, tombstones Tombstones) (*File, error) {
	f, err := p.newFile(p.sandbox.Nobody(), device, nil)
	if err != nil {
		return nil, err
	}
	f.phase.Store(closed)
	close(f.emptied)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.tombstones = tombstones
	return f, nil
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
	if !r.destroys() {
		return unix.EIO
	}
	if err := r.validate(); err != nil {
		return err
	}
	if err := r.task.Wait(r.file.emptied); err != nil {
		return err
	}
	at := r.verb.Locate(abi.ParamSubject)
	key := tombstoneKey(at.Field.Object, uint32(r.sent(at)))
	r.file.mu.Lock()
	events, found := r.file.tombstones[key]
	if found = found && r.sent(at) <= math.MaxUint32; found {
		delete(r.file.tombstones, key)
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
