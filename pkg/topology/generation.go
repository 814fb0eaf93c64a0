package topology

import "math"

// A device that was revoked comes back under another index, as it would on Linux.
// libibverbs and librdmacm take one whose index is the same for the one they have open.

// generationStep is far more than the indexes of one host's devices differ by.
const generationStep = 1 << 20

// SetGeneration changes the index under which a device of the host's is shown.
func (v *View) SetGeneration(index, generation uint32) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.generations == nil {
		v.generations = make(map[uint32]uint32)
	}
	v.generations[index] = generation
}

// ShownIndex returns the sandbox's index for one of the host's.
func (v *View) ShownIndex(index uint32) uint32 {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return (index + v.generations[index]*generationStep) & math.MaxInt32
}

// DeviceShownAs returns the device that has this index in the sandbox, or nil.
func (v *View) DeviceShownAs(shown uint32) *Device {
	for i := range v.Devices {
		if v.ShownIndex(v.Devices[i].Index) == shown {
			return &v.Devices[i]
		}
	}
	return nil
}
