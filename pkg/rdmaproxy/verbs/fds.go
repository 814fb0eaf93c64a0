package verbs

import (
	"errors"
	"math"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// translateFDs gives the host its own number for each fd that the request uses.
func (r *request) translateFDs() error {
	for _, at := range r.verb.Guarded {
		if at.Field.Kind != abi.UsedFD || !r.holds(at) {
			continue
		}
		if err := r.translateFD(at); err != nil {
			return err
		}
	}
	return nil
}

func (r *request) translateFD(at abi.Location) error {
	sent := r.sent(at)
	fd := int32(sent)
	if at.Field.Size == 8 && int64(sent) != int64(fd) {
		r.set(at, math.MaxInt64)
		return nil
	}
	if fd < 0 {
		// This names no file on the host either, and may stand for none.
		r.set(at, sent)
		return nil
	}
	return r.outside(func() error { return r.borrowFD(at, fd) })
}

func (r *request) borrowFD(at abi.Location, fd int32) error {
	hostFD, release, err := r.task.BorrowFD(fd, at.Field.FD)
	switch {
	case errors.Is(err, unix.EINVAL):
		r.begin().notDMABuf = at.Field.FD == abi.FDDMABuf
		return nil
	case errors.Is(err, unix.EBADF):
		return nil
	case err != nil:
		return err
	}
	r.set(at, uint64(hostFD))
	if at.Field.FD == abi.FDDMABuf || at.Field.FD == abi.FDInode {
		r.hold(holding{slot: driver.RegionSlot, release: release})
	} else {
		r.afterwards(release)
	}
	return nil
}

// newFD locates the fd that the verb creates. Its Field is nil if there is none.
func (r *request) newFD() abi.Location {
	for _, at := range r.verb.Guarded {
		if at.Field.Kind == abi.NewFD {
			return at
		}
	}
	return abi.Location{}
}

// installNewFD gives the task an fd in place of the one that the host has created.
func (r *request) installNewFD() error {
	at := r.newFD()
	if at.Field == nil {
		return nil
	}
	hostFD, async := r.answered(at), r.verb.Op == abi.OpGetContext || r.verb.Object == abi.ObjectAsyncEvent
	fd, remove, err := r.task.InstallEvents(int32(hostFD), async, r.file.proxy.addEventFile(r.file.container, hostFD))
	if err != nil {
		return err
	}
	r.set(at, uint64(fd))
	r.removeFD = remove
	return nil
}
