package pin

import (
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	// prefaultChunk is one worker's turn.
	prefaultChunk = 8 << 20
	// maxPrefaulters is where more threads stop paying on most machines. A
	// sandbox has so many helpers in all.
	maxPrefaulters   = 8
	residencySamples = 4
)

// prefault fills an alias's page tables on several threads, where the host's pin
// would take one fault for each page on one. It only saves time: what it leaves
// out, the host faults in or reports.
func (v *alias) prefault(filled bool, spare permits) {
	// An alias that was filled before has mostly kept all of its pages, or none.
	if filled && v.looksResident(1) {
		return
	}
	// A read fault maps the resident neighbours too, and as writable as the mapping.
	advice := unix.MADV_POPULATE_READ
	if v.writable && !v.looksResident(residencySamples) {
		advice = unix.MADV_POPULATE_WRITE
	}
	var next atomic.Uint64
	work := func() {
		for {
			at := next.Add(prefaultChunk) - prefaultChunk
			if at >= v.length || madvise(v.addr+uintptr(at), min(prefaultChunk, v.length-at), advice) != nil {
				return
			}
		}
	}
	var helpers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), maxPrefaulters, int(v.length/prefaultChunk)) - 1 {
		if spare.try() {
			helpers.Go(func() {
				defer spare.give()
				work()
			})
		}
	}
	work()
	helpers.Wait()
}

func (v *alias) looksResident(samples uint64) bool {
	for i := range samples {
		at := v.length * (2*i + 1) / (2 * samples) / pageSize * pageSize
		if absentBytes(v.addr+uintptr(at), pageSize) != 0 {
			return false
		}
	}
	return true
}
