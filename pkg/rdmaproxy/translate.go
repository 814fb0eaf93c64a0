package rdmaproxy

import (
	"errors"
	"math"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// translate fills in the addresses and fds that stage left void.
func (r *request) translate() error {
	if r.verb.Op == abi.OpPollCQ {
		// The host writes as many completions as it is asked for, however short the buffer.
		fit := (r.args[abi.IndexCoreOut].length - r.verb.Command.MinResponse) / abi.CompletionSize
		r.set(r.verb.Locate(abi.ParamEntries), min(r.Param(abi.ParamEntries), uint64(fit)))
	}
	if r.verb.Op == abi.OpPostSend {
		// The host allocates this much even with nothing to post, and a doorbell must not sleep.
		r.set(r.verb.Locate(abi.ParamEntrySize), abi.SendRequestSize)
	}
	if r.effects != nil && r.doomed {
		return nil
	}
	for _, at := range r.verb.Guarded {
		if at.Field.Kind != abi.UsedFD || !r.holds(at) {
			continue
		}
		if err := r.translateFD(at); err != nil {
			return err
		}
	}
	var err error
	switch r.verb.Op {
	case abi.OpRegMR:
		err = r.translateRegistration()
	case abi.OpReregMR:
		err = r.translateReregistration()
	case abi.OpRegDMABufMR, abi.OpAllocDM:
		r.countDeviceMemory()
	case abi.OpDriver:
		if r.Has(abi.ParamBufferFD) {
			r.countDeviceMemory()
		}
	}
	if err != nil {
		return err
	}
	return r.file.rules.Prepare(r)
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
		r.ensureEffects().notDMABuf = at.Field.FD == abi.FDDMABuf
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

func (r *request) hold(h holding) { r.ensureEffects().holdings = append(r.ensureEffects().holdings, h) }

func (r *request) countDeviceMemory() {
	c, length := r.file.container, r.Param(abi.ParamLength)
	c.add(deviceMemory, length)
	r.hold(holding{slot: driver.RegionSlot, release: func() { c.give(deviceMemory, length) }})
}
