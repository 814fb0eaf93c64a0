//go:build rdmahooks

package nvidia

import (
	"errors"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/nvgpu"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/devices/nvproxy"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/memmap"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/gpu"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/memory"
)

// Meter implements nvproxy.Extension.
type Meter struct {
	*gpu.Tracker
	// Payer returns the account of a task's container. For a restore it gets no task, and the
	// container's name.
	Payer func(t *kernel.Task, containerName string) *account.Container
}

// Begin implements nvproxy.Extension.Begin.
func (m Meter) Begin(t *kernel.Task, containerName string) nvproxy.Call {
	payer := m.Payer(t, containerName)
	return &call{Call: m.Tracker.Begin(payer), task: memory.Of(t), payer: payer}
}

// Managed implements nvproxy.Extension.Managed.
func (m Meter) Managed(hostFD int32, mr memmap.MappableRange, mappings int) error {
	switch r := (gpu.Range{Start: mr.Start, End: mr.End}); {
	case mappings > 0:
		return m.MapManaged(hostFD, r)
	case mappings < 0:
		m.UnmapManaged(hostFD, r)
		return nil
	default:
		return m.UseManaged(hostFD, r)
	}
}

type call struct {
	gpu.Call
	task    memory.Task
	payer   *account.Container
	mirrors []pin.Mirror
}

// Pin takes a doorbell's page too, which is how a GPU gets to ring it.
func (c *call) Pin(ar hostarch.AddrRange, access hostarch.AccessType) (uintptr, error) {
	addr, err := c.pinMemory(ar, access.Write)
	switch {
	case err == nil:
		return uintptr(addr), nil
	case refusal.From(err) != nil:
		_ = c.payer.Report("pinning for a GPU", err)
		return 0, nvproxy.Status(gpu.NoMemory)
	case errors.Is(err, unix.ENOMEM):
		return 0, nvproxy.Status(gpu.NoMemory)
	case errors.Is(err, unix.EINTR), errors.Is(err, linuxerr.ERESTARTNOINTR):
		return 0, err
	}
	pages := c.task.PinDevice(ar, access.Write)
	if pages == nil {
		return 0, nvproxy.Status(nvgpu.NV_ERR_INVALID_ADDRESS)
	}
	c.Hold(pages)
	return uintptr(pages.Addr), nil
}

func (c *call) pinMemory(ar hostarch.AddrRange, writable bool) (uint64, error) {
	// Others may be waiting for the call's first pin, so a second must not wait for them.
	second, layOut := c.Holds(), (*pin.Region).Mirror
	if second {
		layOut = (*pin.Region).GuardedMirror
	}
	region, err := c.payer.Pins().Pin(c.task.ForGPU(), pin.Request{
		Start: uint64(ar.Start), Length: uint64(ar.Length()), Writable: writable, Purpose: pin.ForGPU, Impatient: second,
	})
	if err != nil {
		return 0, err
	}
	mirror, err := layOut(region)
	if err != nil {
		region.Release()
		return 0, err
	}
	c.Hold(region)
	c.mirrors = append(c.mirrors, mirror)
	return mirror.Addr(), nil
}

func (c *call) Ioctl(hostFD int32, params any, inner []byte, invoke func() error) error {
	return c.Call.Ioctl(gpu.Request{HostFD: hostFD, Params: params, Inner: inner}, invoke)
}

// End closes the mirrors, since the driver keeps pages and not addresses.
func (c *call) End() {
	for _, mirror := range c.mirrors {
		mirror.Close()
	}
	c.Call.End()
}
