package uverbs

import (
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

	region *pin.Region
	// devices holds the ranges that are not host memory, and so not charged.
	devices []mm.PinnedRange
}

// PinForGPU pins a page-aligned range and charges it to a container. It takes
// whatever MemoryManager.Pin does, and leaves it to the GPU's driver to refuse.
func PinForGPU(c *rdmaproxy.Container, t *kernel.Task, ar hostarch.AddrRange, access hostarch.AccessType) (*GPUPin, error) {
	p := new(GPUPin)
	region, err := c.PinForGPU(gpuSource{task{t}, p}, uint64(ar.Start), uint64(ar.Length()), access.Write)
	if err != nil {
		mm.Unpin(p.devices)
		return nil, err
	}
	p.region = region
	return p, nil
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
	result *GPUPin
}

func (s gpuSource) Pin(runs []pin.Run, start, length uint64, writable bool) ([]pin.Run, error) {
	pinned, err := s.t.MemoryManager().Pin(s.t, addrRange(start, length), hostarch.AccessType{Read: true, Write: writable}, false)
	for i, pr := range pinned {
		switch {
		case err != nil:
		case storeOf(pr.File) == nil:
			s.result.devices = append(s.result.devices, pr)
		default:
			// The ledger only looks at these runs, whatever the GPU does with them.
			runs, err = appendRuns(runs, pr, hostarch.Read)
		}
		if err != nil {
			mm.Unpin(pinned[i:])
			break
		}
		s.result.add(pr)
	}
	return runs, err
}
