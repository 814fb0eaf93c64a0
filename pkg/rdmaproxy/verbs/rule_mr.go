package verbs

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

var regMR = rule{
	check: (*request).checkAccess,
	prepare: func(r *request) error {
		if r.Has(abi.ParamBufferFD) {
			// The host refuses an address beside an fd, and sees only a void one.
			return r.countDeviceMemory()
		}
		if !r.Has(abi.ParamStart) || !r.offsetsAgree() || !r.file.hasContext.Load() {
			return unix.EINVAL
		}
		if err := r.checkPD(); err != nil {
			return err
		}
		if r.Param(abi.ParamAccess)&abi.AccessOnDemand != 0 {
			return r.followRegion()
		}
		return r.pinRegion(uint32(r.Param(abi.ParamAccess)))
	},
	call: func(r *request) error {
		if r.Param(abi.ParamAccess)&abi.AccessOnDemand != 0 {
			return r.callFromShadow()
		}
		return r.callHost()
	},
	commit: (*request).recordAccess,
	timed:  true,
}

var reregMR = rule{
	check: func(r *request) error {
		if r.Param(abi.ParamFlags)&abi.ReregAccess == 0 {
			return nil
		}
		return r.checkAccess()
	},
	prepare: (*request).prepareReregistration,
	commit: func(r *request) error {
		if r.Param(abi.ParamFlags)&abi.ReregTranslation != 0 {
			r.subject.dropSlot(driver.RegionSlot)
		}
		return r.recordAccess()
	},
}

var (
	regDMABufMR = rule{prepare: (*request).countDeviceMemory}
	allocDM     = rule{prepare: (*request).countDeviceMemory}
	regDMMR     = rule{check: (*request).checkAccess}
)

// driverMethod leaves all to the driver's rules, but for counting a dma-buf.
var driverMethod = rule{
	prepare: func(r *request) error {
		if !r.Has(abi.ParamBufferFD) {
			return nil
		}
		return r.countDeviceMemory()
	},
}

// allocMW counts a memory window, from before the host has it.
var allocMW = rule{
	prepare: func(r *request) error {
		f := r.file
		return r.outside(func() error {
			f.moving.Lock()
			defer f.moving.Unlock()
			f.windows.Add(1)
			r.hold(holding{release: func() { f.windows.Add(-1) }})
			if r.Param(abi.ParamType) == abi.WindowOfQP {
				f.qpWindows.Add(1)
				r.hold(holding{release: func() { f.qpWindows.Add(-1) }})
			}
			return nil
		})
	},
}

// destroyAfterWindows keeps a queue pair while a window may be bound to it. A bind goes through
// the ring, so the proxy cannot know whether one is.
var destroyAfterWindows = rule{
	prepare: func(r *request) error {
		if !r.file.traits.FreesBoundQPs || r.State() == nil || !r.subject.qp.HasSent {
			return nil
		}
		if err := r.holdOffWindows(); err != nil || r.file.qpWindows.Load() == 0 {
			return err
		}
		return refusal.Unsupported("on %s a memory window of type 2 may still be bound to the queue pair", r.file.device.Name()).
			Giving(unix.EBUSY).Advising("deallocate the context's windows first")
	},
}

// holdOffWindows lets no window be allocated until the request ends.
//
// +checklocksignore
func (r *request) holdOffWindows() error {
	return r.outside(func() error {
		r.file.moving.RLock()
		r.afterwards(r.file.moving.RUnlock)
		return nil
	})
}

func (r *request) prepareReregistration() error {
	flags, access := r.Param(abi.ParamFlags), r.subject.access
	if access&abi.AccessOnDemand != 0 {
		// The host might make a new region, of the Sentry's own memory.
		return refusal.Unsupported("an on-demand region cannot be changed").Advising("deregister it, and register another")
	}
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
		return refusal.Unsupported("a region of device memory can move to host memory only with new access flags")
	}
	// The host may replace the region, and reports success even if a bound window
	// keeps the old one alive. Its pages could then never be released.
	if err := r.holdOffWindows(); err != nil {
		return err
	}
	if r.file.windows.Load() > 0 {
		return refusal.Unsupported("a region cannot move to other pages while its context has a memory window")
	}
	return r.pinRegion(access)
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

// pinRegion gives the host the Sentry's address for the region. The iova stays
// the sandbox's, so work requests need no translation.
func (r *request) pinRegion(access uint32) error {
	want := pin.Request{
		Start: r.Param(abi.ParamStart), Length: r.Param(abi.ParamLength), Writable: access&abi.AccessWritable != 0,
		Purpose: pin.ForRegion, Access: access,
	}
	return r.explainFault(want, r.outside(func() error {
		addr, err := r.pinInto(driver.RegionSlot, want, (*pin.Region).Mirror)
		r.set(r.verb.Locate(abi.ParamStart), addr)
		return err
	}))
}

// recordAccess remembers the flags that a later REREG_MR may leave as they are.
func (r *request) recordAccess() error {
	r.subject.access = uint32(r.answered(r.verb.Locate(abi.ParamAccess)))
	return nil
}

func (r *request) checkAccess() error {
	access := r.Param(abi.ParamAccess)
	remoteWrites := access&(abi.AccessRemoteWrite|abi.AccessRemoteAtomic) != 0
	if access&^abi.AccessKnown != 0 || (remoteWrites && access&abi.AccessLocalWrite == 0) {
		return unix.EINVAL
	}
	if access&abi.AccessOnDemand != 0 {
		return r.checkPaging()
	}
	return nil
}

// countDeviceMemory reports memory that is not the sandbox's, and so is not pinned.
func (r *request) countDeviceMemory() error {
	if err := r.file.device.CheckAdmission(); err != nil {
		return err
	}
	c, length := r.file.container, r.Param(abi.ParamLength)
	c.Add(account.DeviceMemory, length)
	r.hold(holding{slot: driver.RegionSlot, release: func() { c.Give(account.DeviceMemory, length) }})
	return nil
}
