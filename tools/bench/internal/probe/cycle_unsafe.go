package probe

import (
	"slices"
	"time"
	"unsafe"
)

// cycle is a C function that returns an object or NULL, and one that takes the
// object and returns a status.
//
// The loop over the two is a single call out of Go. Were each a call of its own,
// Go's scheduler would poll beside them, and a sandbox would be charged for system
// calls that no RDMA program makes.
type cycle struct {
	create, destroy function
	args            [4]uintptr
}

// cycleState is the argument of the loop, in cycle_GOARCH.s.
type cycleState struct {
	create, destroy uintptr
	args            [4]uintptr
	left            int
}

// cycleEntry is the loop's address. It follows the C calling convention, and
// returns the first bad status, or -1 for NULL.
var cycleEntry uintptr

// run makes n cycles.
func (c cycle) run(n int) error {
	loop := function{library: c.create.library, name: c.create.name + " or " + c.destroy.name, entry: cycleEntry}
	return loop.status(uintptr(unsafe.Pointer(&cycleState{c.create.entry, c.destroy.entry, c.args, n})))
}

// time times one run of cycles that lasts about d, or a single cycle if that is longer.
func (c cycle) time(d time.Duration) (Response, error) {
	const maxGrowth = 100
	for n := 1; ; {
		elapsed, err := timed(func() error { return c.run(n) })()
		if err != nil || 2*elapsed >= d {
			return Response{Iterations: n, Elapsed: elapsed}, err
		}
		n *= int(min(d/max(elapsed, 1), maxGrowth))
	}
}

// call is one of a batch of C calls.
type call struct {
	entry  uintptr
	args   [3]uintptr
	result uintptr
}

// batchEntry is the address of a loop over calls, up to one with no entry.
var batchEntry uintptr

// runBatch makes the calls in a single call out of Go, for the reason that a cycle
// does, and returns them with their results.
func runBatch(calls []call) []call {
	ended := append(slices.Clip(calls), call{})
	function{entry: batchEntry}.void(uintptr(unsafe.Pointer(&ended[0])))
	return ended[:len(calls)]
}
