package boot

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/mm"

	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/uverbs"
)

// pinForGPU implements nvproxy.PinAppMemory. It charges the task's container,
// whether or not that has an RDMA device.
func (p *proxy) pinForGPU(t *kernel.Task, ar hostarch.AddrRange, access hostarch.AccessType) (
	ranges []mm.PinnedRange, prefault func(mirror uintptr) error, unpin func(), err error,
) {
	c := p.container(t.ContainerID())
	if c == nil {
		return nil, nil, nil, unix.ENXIO
	}
	pinned, err := uverbs.PinForGPU(c.verbs, t, ar, access)
	if err != nil {
		return nil, nil, nil, err
	}
	return pinned.Ranges, pinned.Prefault, pinned.Release, nil
}
