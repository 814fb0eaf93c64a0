package uverbs

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/mm"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

// GPUPin is sandbox memory that is pinned for a GPU's driver.
type GPUPin struct {
	// Ranges holds the very pages that were charged, in order. Pinning the addresses
	// again could give others.
	Ranges []mm.PinnedRange

	region   *pin.Region
	writable bool
	// devices holds the ranges that are not host memory, and so not charged.
	devices []mm.PinnedRange
}

// PinForGPU pins a page-aligned range and charges it to a container. It takes
// whatever MemoryManager.Pin does, and leaves it to the GPU's driver to refuse.
func PinForGPU(c *rdmaproxy.Container, t *kernel.Task, ar hostarch.AddrRange, access hostarch.AccessType) (*GPUPin, error) {
	p := &GPUPin{writable: access.Write}
	region, err := c.PinForGPU(gpuSource{task{t}, uint64(ar.Start), p}, uint64(ar.Start), uint64(ar.Length()), access.Write)
	if err != nil {
		mm.Unpin(p.devices)
		return nil, err
	}
	p.region = region
	return p, nil
}

// Prefault brings in the host memory under a mirror of the ranges, which the GPU's
// driver would do with the Sentry's address space locked. It calls Touched.
func (p *GPUPin) Prefault(mirror uintptr) error {
	for _, pr := range p.Ranges {
		length := uintptr(pr.Source.Length())
		if storeOf(pr.File) != nil && populate(mirror, length, p.writable) != nil {
			return unix.EFAULT
		}
		mirror += length
	}
	p.Touched()
	return nil
}

// Touched says that the pages are in memory, and need no more room set aside.
func (p *GPUPin) Touched() { p.region.Settle() }

// Release refunds and unpins the pages.
func (p *GPUPin) Release() {
	p.region.Release()
	mm.Unpin(p.devices)
}

// add undoes the ledger's pinning in steps.
func (p *GPUPin) add(pr mm.PinnedRange) {
	if n := len(p.Ranges); n > 0 && p.Ranges[n-1].File == pr.File && p.Ranges[n-1].FileRange().End == pr.Offset {
		p.Ranges[n-1].Source.End = pr.Source.End
	} else {
		p.Ranges = append(p.Ranges, pr)
	}
}

type gpuSource struct {
	task
	start  uint64
	result *GPUPin
}

func (s gpuSource) PinGated(runs []pin.Run, start, length uint64, writable bool, allow func(pin.Copy) bool) ([]pin.Run, error) {
	if start == s.start {
		// Only the ledger's last walk counts.
		mm.Unpin(s.result.devices)
		s.result.Ranges, s.result.devices = nil, nil
	}
	pinned, err := s.pinRanges(addrRange(start, length), writable, allow)
	if err != nil {
		return runs, err
	}
	for i, pr := range pinned {
		if store := storeOf(pr.File); store == nil {
			s.result.devices = append(s.result.devices, pr)
		} else if runs, err = store.appendRuns(runs, pr.FileRange()); err != nil {
			mm.Unpin(pinned[i:])
			break
		}
		s.result.add(pr)
	}
	return runs, err
}
