//go:build rdmahooks

package boot

import (
	"reflect"
	_ "unsafe" // For go:linkname.

	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/goid"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/mm"
)

// nvproxy reaches these only once a GPU's driver has answered, so the tests call them.

// appMirror is nvproxy's struct, as 40-nvproxy-pins.patch leaves it.
type appMirror struct {
	PinnedRanges []mm.PinnedRange
	Addr, Len    uintptr
	Unpin        func()
}

//go:linkname mirrorAppRange gvisor.dev/gvisor/pkg/sentry/devices/nvproxy.mirrorAppRange
func mirrorAppRange(context.Context, *kernel.Task, hostarch.AddrRange, hostarch.AccessType) (appMirror, uintptr, error)

//go:linkname releaseAppMirror gvisor.dev/gvisor/pkg/sentry/devices/nvproxy.(*appMirror).release
func releaseAppMirror(*appMirror, context.Context)

//go:linkname newDMABufFD gvisor.dev/gvisor/pkg/sentry/devices/nvproxy.newDMABufFDWrapper
func newDMABufFD(t *kernel.Task, hostFD int32) (int32, error)

//go:linkname leaveState gvisor.dev/gvisor/pkg/sentry/kernel.(*Task).accountTaskGoroutineLeave
func leaveState(*kernel.Task, kernel.TaskGoroutineState)

func counterOf(owner any, field string) *atomicbitops.Int64 {
	return (*atomicbitops.Int64)(reflect.ValueOf(owner).Elem().FieldByName(field).Addr().UnsafePointer())
}

// become makes the caller the goroutine of a task that was never started, so that it may sleep.
func become(t *kernel.Task) {
	counterOf(t, "goid").Store(goid.Get())
	// The test's kernel has no clocks to wake, so it must never fall idle.
	counterOf(t.Kernel(), "runningTasks").Add(1)
	leaveState(t, kernel.TaskGoroutineNonexistent)
}
