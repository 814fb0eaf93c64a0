package rdmaproxy

import (
	"errors"
	"math"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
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
	hostFD, install := r.answered(at), r.task.InstallEvents
	if t, ok := r.task.(AsyncEventsTask); ok && (r.verb.Op == abi.OpGetContext || r.verb.Object == abi.ObjectAsyncEvent) {
		install = t.InstallAsyncEvents
	}
	fd, remove, err := install(int32(hostFD), r.file.container.addEventFile(hostFD).closed)
	if err != nil {
		return err
	}
	r.set(at, uint64(fd))
	r.removeFD = remove
	return nil
}

func (r *request) pin(want pin.Request) (*pin.Region, error) {
	if want.Purpose == pin.ForRegion || r.verb.Op == abi.OpDriver {
		if err := r.file.checkAdmission(); err != nil {
			return nil, err
		}
	}
	tx := r.begin()
	want.Device, want.Impatient = r.file.device.Name, tx.hasRoom
	region, err := r.file.container.account.Pin(r.task, want)
	tx.hasRoom = tx.hasRoom || err == nil
	return region, err
}

// explainFault logs the cause of a pin's EFAULT, and returns any other error as it is.
func (r *request) explainFault(want pin.Request, err error) error {
	fault, ok := errors.AsType[pin.Fault](err)
	if !ok {
		return err
	}
	c, advice := r.file.container, ""
	switch {
	case !c.sandbox.config.HasGPU:
	case fault == pin.Inaccessible:
		advice = "; if this is GPU memory, register it as a dma-buf, with ibv_reg_dmabuf_mr"
	case fault == pin.DeviceMemory:
		advice = "; register GPU memory as a dma-buf, with ibv_reg_dmabuf_mr; for NCCL's host buffers, set NCCL_CUMEM_HOST_ENABLE=0"
	}
	c.Remember(Refusal{Action: r.name(), Reason: "memory", Advice: string(fault) + advice})
	c.sandbox.log.Topicf(string(fault), "container %s: %s of %d bytes at %#x: %v%s", c.config.ID, r.name(), want.Length, want.Start, fault, advice)
	return unix.EFAULT
}
