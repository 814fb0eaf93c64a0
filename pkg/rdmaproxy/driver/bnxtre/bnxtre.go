// Package bnxtre holds the rules for Broadcom's NetXtreme-E cards. Their rings are
// the application's memory. What the driver pins depends on the chip, on the modes
// of the context and on the device's limits, which the rules learn from the host's
// answers to the provider.
package bnxtre

import (
	"sync/atomic"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Driver describes bnxt_re.
var Driver = &driver.Driver{
	Name:       "bnxt_re",
	ID:         abi.DriverBNXTRE,
	Hardware:   "Broadcom NetXtreme-E, Thor and Thor 2",
	Supports:   "RC and UD queue pairs, SRQs, CQ resize, push mode, doorbell pacing, dma-buf",
	Tested:     driver.Simulated,
	Extension:  func(driver.Options) abi.Extension { return extension },
	NewContext: func(driver.Options) driver.Context { return new(context) },
}

func init() { driver.Register(Driver) }

type context struct {
	driver.Offsets
	// These are nil until the host has told them.
	modes   atomic.Pointer[modes]
	limits  atomic.Pointer[limits]
	toggles toggles
}

func (x *context) Prepare(c driver.Call) error {
	switch c.Verb().Op {
	case abi.OpCreateCQ, abi.OpResizeCQ, abi.OpCreateSRQ, abi.OpCreateQP:
		m, l := x.modes.Load(), x.limits.Load()
		if m == nil || l == nil {
			return refusal.Invalid("a queue's size is not known before the device is queried, as the provider does when it opens it")
		}
		return sizer{m, l}.pinRings(c)
	case abi.OpDriver:
		if driver.Is(c, objectToggle, methodAlloc) {
			return x.toggles.checkOwner(c)
		}
	}
	return nil
}

func (x *context) Finish(c driver.Call) {
	resp := c.Host(abi.AttrDriverOut)
	switch c.Verb().Op {
	case abi.OpGetContext:
		x.modes.Store(newModes(resp))
		// The page that the driver shares with the provider.
		x.Add(0, driver.Mapping{})
	case abi.OpQueryDevice:
		x.limits.Store(newLimits(c.Host(abi.AttrCoreOut)))
	case abi.OpAllocPD:
		x.Add(doorbellKey.Get(resp), driver.Mapping{Type: driver.Uncached})
	case abi.OpCreateCQ:
		*c.State() = &cq{}
		x.toggles.addQueue(c, toggleKey{toggleCQ, queueID.Get(resp)})
	case abi.OpCreateSRQ:
		x.toggles.addQueue(c, toggleKey{toggleSRQ, queueID.Get(resp)})
	case abi.OpResizeCQ:
		cqOf(c).resizing = true
	case abi.OpPollCQ:
		// The card may write to the old ring until the provider has seen its last entry.
		// A poll for no entries does not reach the driver.
		polled := c.Verb().Locate(abi.ParamEntries).Field.Get(c.Host(abi.AttrCoreIn))
		if q := cqOf(c); q.resizing && polled > 0 {
			c.Release(q.slot)
			q.slot, q.resizing = q.otherSlot(), false
		}
	case abi.OpDriver:
		x.noteMapping(c)
	}
}

func (x *context) noteMapping(c driver.Call) {
	switch {
	case driver.Is(c, objectPage, methodAlloc):
		page := driver.Mapping{ReadOnly: true}
		switch driver.Sent(c, attrPageType) {
		case pushPage:
			page = driver.Mapping{Type: driver.WriteCombining}
		case pacingBARPage:
			page = driver.Mapping{Type: driver.Uncached}
		}
		x.Add(driver.Answered(c, attrPageOffset), page)
	case driver.Is(c, objectDoorbell, methodAlloc):
		x.Add(driver.Answered(c, attrDoorbellOffset), driver.Mapping{Type: driver.Uncached})
	case driver.Is(c, objectToggle, methodAlloc):
		x.toggles.addPage(c, x.Add(driver.Answered(c, attrToggleOffset), driver.Mapping{ReadOnly: true}))
	}
}
