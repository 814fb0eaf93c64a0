package verbs

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Pin implements driver.Call.
func (r *request) Pin(b driver.Buffer) (addr uint64, err error) {
	if r.State() == nil {
		return 0, refusal.Unsupported("no object would own the pinned buffer")
	}
	want := pin.Request{Start: b.Addr, Length: b.Length, Writable: b.Writable, Purpose: pin.ForQueue}
	err = r.outside(func() (err error) {
		if b.Shared {
			addr, err = r.pinShared(b.Slot, want)
			return err
		}
		addr, err = r.pinInto(b.Slot, want, (*pin.Region).GuardedMirror)
		if errors.Is(err, unix.EFAULT) && b.Spare > 0 {
			want.Length -= b.Spare
			addr, err = r.pinInto(b.Slot, want, (*pin.Region).GuardedMirror)
		}
		return err
	})
	if b.Tentative {
		return addr, err
	}
	return addr, r.explainFault(want, err)
}

// pinInto pins pages for the request's subject, and returns their address for the host.
func (r *request) pinInto(slot driver.Slot, want pin.Request, layOut func(*pin.Region) (pin.Mirror, error)) (uint64, error) {
	region, mirror, err := r.pin(want, layOut)
	if err != nil {
		return 0, err
	}
	r.hold(holding{slot: slot, region: region})
	r.afterwards(mirror.Close)
	return mirror.Addr(), nil
}

func (r *request) pinShared(slot driver.Slot, want pin.Request) (uint64, error) {
	f, key := r.file, sharedKey{r.task.AddressSpace(), want}
	p := f.joinShared(key)
	if p == nil {
		region, mirror, err := r.pin(want, (*pin.Region).GuardedMirror)
		if err != nil {
			return 0, err
		}
		// Another request may keep the pin, even if this one fails.
		r.afterwards(region.Settle)
		p = &sharedPin{file: f, key: key, region: region, mirror: mirror, users: 1}
		f.offerShared(p)
	}
	r.hold(holding{slot: slot, shared: p})
	return p.mirror.Addr(), nil
}

// pin is for a request that has stepped outside.
func (r *request) pin(want pin.Request, layOut func(*pin.Region) (pin.Mirror, error)) (*pin.Region, pin.Mirror, error) {
	if want.Purpose == pin.ForRegion || r.verb.Op == abi.OpDriver {
		if err := r.file.device.CheckAdmission(); err != nil {
			return nil, pin.Mirror{}, err
		}
	}
	tx := r.begin()
	want.Device, want.Near, want.Impatient = r.file.device.Name(), r.file.near, tx.hasRoom
	region, err := r.file.container.Pins().Pin(r.task, want)
	if err != nil {
		return nil, pin.Mirror{}, err
	}
	mirror, err := layOut(region)
	if err != nil {
		region.Release()
		return nil, pin.Mirror{}, err
	}
	tx.hasRoom = true
	return region, mirror, nil
}

// explainFault logs the cause of a pin's EFAULT, and returns any other error as it is.
func (r *request) explainFault(want pin.Request, err error) error {
	if err == nil {
		return nil
	}
	fault, ok := errors.AsType[pin.Fault](err)
	if !ok {
		return err
	}
	c, advice := r.file.container, ""
	if r.file.proxy.config.HasGPU && (fault == pin.Inaccessible || fault == pin.DeviceMemory) {
		advice = "; if this is GPU memory, register it as a dma-buf, with ibv_reg_dmabuf_mr"
	}
	c.Remember(account.Refusal{Action: r.name(), Reason: "memory", Advice: string(fault) + advice})
	r.file.proxy.sandbox.Log().Topicf(string(fault), "container %s: %s of %d bytes at %#x: %v%s", c.ID(), r.name(), want.Length, want.Start, fault, advice)
	return unix.EFAULT
}
