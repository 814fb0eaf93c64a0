package verbs

import (
	"cmp"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/shadow"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

func (f *File) offersPaging() bool { return f.proxy.config.Pager != nil && f.traits.Pages }

// showPaging leaves the host's offer as it is, but for what cannot work.
func (r *request) showPaging(at abi.Location) {
	if caps := at.Field.In(r.args[at.Attr].host); at.Field.Name == abi.PagingCaps && len(caps) > 0 && !r.file.proxy.config.Pager.IsLazy() {
		caps[0] &^= abi.PagingImplicit
	}
}

func (r *request) checkPaging() error {
	switch {
	case r.file.proxy.config.Pager == nil:
		return refusal.Unsupported("on-demand paging is off").Advising("ask the operator for --rdmaproxy-odp")
	case !r.file.traits.Pages:
		return refusal.Unsupported("%s has no on-demand paging", r.file.traits.Name)
	case r.verb.Op != abi.OpAdviseMR && (r.verb.Op != abi.OpRegMR || r.Has(abi.ParamBufferFD)):
		return refusal.Unsupported("only a new region of host memory can have on-demand paging")
	}
	return nil
}

// followRegion gives the host the sandbox's own address, which means the same in the shadow.
func (r *request) followRegion() error {
	f := r.file
	if err := f.device.CheckAdmission(); err != nil {
		return err
	}
	// The shadow need not have huge pages where the program has.
	access := uint32(r.Param(abi.ParamAccess)) &^ abi.AccessHugeTLB
	want := pin.Request{
		Start: r.Param(abi.ParamStart), Length: r.Param(abi.ParamLength), Writable: access&abi.AccessWritable != 0, Access: access, Device: f.device.Name(),
	}
	return r.outside(func() error {
		region, err := f.proxy.config.Pager.Follow(r.task.Memory(), r.task, f.container, want)
		if err != nil {
			return err
		}
		r.hold(holding{slot: driver.RegionSlot, release: region.Release})
		r.paged = region
		r.set(r.verb.Locate(abi.ParamStart), want.Start)
		r.set(r.verb.Locate(abi.ParamAccess), uint64(access))
		return nil
	})
}

// callFromShadow is the only way to the host for a request with an address of the sandbox's.
func (r *request) callFromShadow() (err error) {
	var buffers []shadow.Buffer
	for i, attr := range r.verb.Attrs {
		if a := &r.args[i]; a.present && (attr.Form == abi.Output || a.length > abi.InlineSize) {
			buffers = append(buffers, shadow.Buffer{PointerAt: a.messageAt + abi.InlineOffset, Bytes: a.host})
		}
	}
	interrupted := r.file.proxy.sandbox.Ledger().Slow((*outsideWaiter)(r), func() {
		if err = r.stepIn(); err == nil {
			err = r.paged.Verb(r.file.host.FD(), r.message, buffers)
		}
	})
	return cmp.Or(interrupted, err)
}

// adviseMR names memory by keys, each of which the host ties to its own shadow.
var adviseMR = rule{
	check: (*request).checkPaging,
	prepare: func(r *request) error {
		if r.Param(abi.ParamType) != abi.AdviceNoFault || !r.file.proxy.config.Pager.IsLazy() {
			return nil
		}
		// For an implicit region the host would make tables that no fault tells of. It is only advice.
		const entrySize, lengthAt = 16, 8
		for list := r.Host(abi.AttrAdviceList); len(list) >= entrySize; list = list[entrySize:] {
			clear(list[lengthAt:][:4])
			// For an explicit region, an empty range at a page's start is EINVAL.
			list[0] |= 1
		}
		return nil
	},
}
