package memory

import (
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/mm"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

// Lender is a mapping of an RDMA device, whose doorbell a GPU may ring.
type Lender interface {
	memmap.File
	// Lend keeps the pages the sandbox's own, also past a revoke, until giveBack.
	Lend() (giveBack func(), ok bool)
}

// ForGPU returns the task as a GPU's driver pins it. Whether that may write to a file on
// disk is left to the driver.
func (t Task) ForGPU() pin.Source { return gpuSource{t} }

type gpuSource struct{ Task }

func (s gpuSource) Pin(runs []pin.Run, start, length uint64, writable bool, allow func(pin.Copy) bool) ([]pin.Run, error) {
	return s.pages().pinStores(runs, addrRange(start, length), writable, false, allow)
}

// DevicePages is a part of a doorbell's mapping, or of a GPU's. It is no host memory, and so
// costs nothing.
type DevicePages struct {
	// Addr is where the Sentry has them.
	Addr     uint64
	ranges   []mm.PinnedRange
	giveBack func()
}

// PinDevice returns nil unless all of a range lies in one such mapping.
func (t Task) PinDevice(ar hostarch.AddrRange, writable bool) *DevicePages {
	ranges, err := t.pages().pinRanges(ar, writable, func(pin.Copy) bool { return false })
	if err != nil {
		return nil
	}
	p := &DevicePages{ranges: ranges, giveBack: func() {}}
	if len(ranges) != 1 || ranges[0].Source != ar || !p.borrow(ranges[0]) {
		p.Release()
		return nil
	}
	return p
}

func (p *DevicePages) borrow(pr mm.PinnedRange) bool {
	switch file := pr.File.(type) {
	case gpuFile:
	case Lender:
		giveBack, ok := file.Lend()
		if !ok {
			return false
		}
		p.giveBack = giveBack
	default:
		return false
	}
	blocks, err := pr.File.MapInternal(pr.FileRange(), hostarch.Read)
	if err == nil {
		p.Addr = uint64(blocks.Head().Addr())
	}
	return err == nil
}

// Settle does nothing, as no room was set aside.
func (*DevicePages) Settle() {}

// Release lets go of the pages.
func (p *DevicePages) Release() {
	p.giveBack()
	mm.Unpin(p.ranges)
}
