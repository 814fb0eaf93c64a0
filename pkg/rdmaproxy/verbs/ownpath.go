package verbs

import (
	"slices"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// The proxy's own objects have no record, so the sandbox can neither change nor destroy them.

// HoldPath implements driver.Call.
func (r *request) HoldPath(path abi.Path, responseSize int) ([]byte, error) {
	f := r.file
	for f.ownDomain.Load() == nil {
		domain, _, err := r.createOwn(abi.CommandAllocPD, responseSize, func(*request) {})
		if err != nil {
			return nil, err
		}
		if !f.ownDomain.CompareAndSwap(nil, &domain) {
			f.destroyOwn(abi.CommandDeallocPD, domain)
		}
	}
	handle, response, err := r.createOwn(abi.CommandCreateAH, responseSize, func(own *request) {
		own.put(abi.ParamPD, *f.ownDomain.Load())
		abi.PutAHPath(own.sentBytes(abi.ParamPath), path)
	})
	if err != nil {
		return nil, err
	}
	f.ownPaths.Store(handle, nil)
	r.hold(holding{slot: driver.PathSlot, release: func() {
		// Behind a closed gate, destroyAllOwn sees to it.
		if f.gate.Enter() {
			defer f.gate.Leave()
			f.ownPaths.Delete(handle)
			f.destroyOwn(abi.CommandDestroyAH, handle)
		}
	}})
	return response, nil
}

// destroyAllOwn needs a closed gate.
func (f *File) destroyAllOwn() {
	for handle := range f.ownPaths.Range {
		f.destroyOwn(abi.CommandDestroyAH, handle.(uint64))
	}
	if domain := f.ownDomain.Load(); domain != nil {
		f.destroyOwn(abi.CommandDeallocPD, *domain)
	}
}

func (r *request) createOwn(command uint64, responseSize int, fill func(*request)) (handle uint64, response []byte, err error) {
	own := r.file.internalCommand(command)
	defer own.free()
	own.placeOutputs(0, own.verb.Command.MinResponse, responseSize)
	fill(own)
	own.stage()
	if err := r.slowly(own); err != nil {
		return 0, nil, err
	}
	return own.answered(own.verb.Locate(abi.ParamSubject)), slices.Clone(own.args[abi.IndexDriverOut].host), nil
}

func (f *File) destroyOwn(command, handle uint64) {
	own := f.internalCommand(command)
	defer own.free()
	own.put(abi.ParamSubject, handle)
	own.stage()
	_ = own.send(false)
}
