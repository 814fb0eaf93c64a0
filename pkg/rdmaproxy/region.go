package rdmaproxy

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

func (r *request) translateRegistration() error {
	if r.Has(abi.ParamBufferFD) {
		// The host refuses an address beside an fd, and sees only a void one.
		r.countDeviceMemory()
		return nil
	}
	if !r.Has(abi.ParamStart) || !r.offsetsAgree() || !r.file.hasContext.Load() {
		return unix.EINVAL
	}
	if err := r.checkPD(); err != nil {
		return err
	}
	return r.mirrorRegion(uint32(r.Param(abi.ParamAccess)))
}

func (r *request) translateReregistration() error {
	flags, access := r.Param(abi.ParamFlags), r.subject.access
	if flags&abi.ReregAccess != 0 {
		access = uint32(r.Param(abi.ParamAccess))
	} else {
		// Nothing has checked this member, so the host gets what it already knows.
		r.set(r.verb.Locate(abi.ParamAccess), uint64(access))
	}
	if flags&abi.ReregTranslation == 0 {
		// Older hosts would let the device write to pages that were pinned for reading.
		if old := r.subject.pinned(); old != nil && !old.Writable && access&abi.AccessWritable != 0 {
			return unix.EACCES
		}
		return nil
	}
	if !r.offsetsAgree() {
		return unix.EINVAL
	}
	if flags&abi.ReregAccess == 0 && r.subject.pinned() == nil {
		return driver.Unsupported("a region of device memory can move to host memory only with new access flags")
	}
	// The host may replace the region, and reports success even if a bound window
	// keeps the old one alive. Its pages could then never be released.
	r.file.moving.RLock()
	r.afterwards(r.file.moving.RUnlock)
	if r.file.windows.Load() > 0 {
		return driver.Unsupported("a region cannot move to other pages while its context has a memory window")
	}
	return r.mirrorRegion(access)
}

// addWindow counts a memory window, from before the host has it.
func (f *File) addWindow() (remove func()) {
	f.moving.Lock()
	defer f.moving.Unlock()
	f.windows.Add(1)
	return func() { f.windows.Add(-1) }
}

func (r *request) offsetsAgree() bool {
	return (r.Param(abi.ParamStart)-r.Param(abi.ParamIOVA))%uint64(os.Getpagesize()) == 0
}

// checkPD spares pinning for a request that the host will refuse first.
func (r *request) checkPD() error {
	handle := r.Param(abi.ParamPD)
	switch pd := r.file.lookup(handle); {
	case pd == nil && int64(handle) >= 0:
		return unix.ENOENT
	case pd == nil || pd.typ != abi.ObjectPD:
		return unix.EINVAL
	}
	return nil
}

// mirrorRegion gives the host the Sentry's address for the region. The iova stays
// the sandbox's, so work requests need no translation.
func (r *request) mirrorRegion(access uint32) error {
	want := pin.Request{
		Start: r.Param(abi.ParamStart), Length: r.Param(abi.ParamLength), Writable: access&abi.AccessWritable != 0,
		Purpose: pin.ForRegion, Access: access,
	}
	region, err := r.pin(want)
	if err != nil {
		return r.explainFault(want, err)
	}
	r.hold(holding{slot: driver.RegionSlot, region: region})
	mirror, err := region.Mirror()
	if err != nil {
		return r.explainFault(want, err)
	}
	r.afterwards(mirror.Close)
	r.set(r.verb.Locate(abi.ParamStart), mirror.Addr())
	return nil
}

func (r *request) pin(want pin.Request) (*pin.Region, error) {
	e := r.ensureEffects()
	want.Device, want.Impatient = r.file.device.Name, e.hasRoom
	region, err := r.file.container.account.Pin(r.task, want)
	e.hasRoom = e.hasRoom || err == nil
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
	c.sandbox.log.Topicf(string(fault), "container %s: %s of %d bytes at %#x: %v%s", c.config.ID, r.name(), want.Length, want.Start, fault, advice)
	return unix.EFAULT
}

func (r *request) commitRegion() {
	o := r.subject
	if r.verb.Op == abi.OpReregMR && r.Param(abi.ParamFlags)&abi.ReregTranslation != 0 {
		o.dropSlot(driver.RegionSlot)
	}
	o.access = uint32(r.answered(r.verb.Locate(abi.ParamAccess)))
}
