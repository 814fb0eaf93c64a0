//go:build rdmahooks

package boot

import (
	"reflect"
	_ "unsafe" // For go:linkname.

	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/goid"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
)

// nvproxy reaches this only once a GPU's driver has answered, so the tests call it.
//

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
