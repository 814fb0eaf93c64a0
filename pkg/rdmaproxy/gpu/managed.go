package gpu

import (
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

// Managed memory is a mapping of a UVM file. The driver moves it to the host's memory when it
// likes, with no call. It charges a cgroup only for a file that is tied to one process, and
// nvproxy's are not. So all that is mapped counts, once however many processes map it.

// forEver is more users than can leave.
const forEver = math.MaxInt32

// MapManaged counts a mapping of a range of a UVM file.
func (t *Tracker) MapManaged(hostFD int32, r Range) error { return t.cover(hostFD, r, 1) }

// UseManaged comes before the host maps a range. A restore brings mappings that MapManaged has
// not seen, and those count until the file is closed.
func (t *Tracker) UseManaged(hostFD int32, r Range) error { return t.cover(hostFD, r, 0) }

func (t *Tracker) cover(hostFD int32, r Range, users int) error {
	t.mu.Lock()
	f := t.file(hostFD)
	t.mu.Unlock()
	f.turn.Lock()
	defer f.turn.Unlock()
	t.mu.Lock()
	gaps, payer := f.managed.gaps(r), f.payer
	t.mu.Unlock()

	var held []Held
	if len(gaps) > 0 {
		if payer == nil {
			// This is the driver's answer for a file that is not initialised.
			return unix.EBADFD
		}
		var bytes uint64
		for _, gap := range gaps {
			bytes += gap.End - gap.Start
		}
		charge, err := t.charge(payer, pin.Allocation{Bytes: bytes, Purpose: pin.ForGPU, Lazy: true})
		if err != nil {
			return payer.Report("mapping managed memory", err)
		}
		charge.Settle()
		held = append(held, charge)
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	keeps := t.newBundle(held...)
	defer t.drop(keeps)
	for _, gap := range gaps {
		t.put(&f.managed, span{Range: gap, keeps: t.share(keeps), users: (1 - users) * forEver})
	}
	if users > 0 {
		first, end := t.isolate(&f.managed, r)
		for i := first; i < end; i++ {
			f.managed[i].users++
		}
	}
	return nil
}

// UnmapManaged undoes MapManaged. A charge ends with the last part of the mapping that made it.
func (t *Tracker) UnmapManaged(hostFD int32, r Range) {
	t.mu.Lock()
	f := t.file(hostFD)
	t.mu.Unlock()
	f.turn.Lock()
	t.mu.Lock()
	first, end := t.isolate(&f.managed, r)
	for i := first; i < end; i++ {
		if f.managed[i].users--; f.managed[i].users == 0 {
			t.drop(f.managed[i].keeps)
		}
	}
	f.managed = slices.DeleteFunc(f.managed, func(s span) bool { return s.users == 0 })
	freed := t.unlock()
	f.turn.Unlock()
	release(freed)
}
