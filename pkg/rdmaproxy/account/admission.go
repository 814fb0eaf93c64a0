package account

import (
	"fmt"
	"slices"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

// Admission says whether a container may open a device and register memory on it.
type Admission uint8

// The admissions, from the mildest. All but the first refuse alike.
const (
	Admitted Admission = iota
	Draining
	KeptOut
	// Lost is a device that the host has removed.
	Lost

	// NumAdmissions is one more than the highest.
	NumAdmissions
)

var admissionNames = [NumAdmissions]string{"open", "draining", "kept_out", "lost"}

func (a Admission) String() string { return admissionNames[a] }

// MarshalText implements encoding.TextMarshaler.
func (a Admission) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Admission) UnmarshalText(text []byte) error {
	i := slices.Index(admissionNames[:], string(text))
	if i < 0 {
		return fmt.Errorf("%q is no state of a device", text)
	}
	*a = Admission(i)
	return nil
}

// SetAdmission returns the one that held before.
func (d *Device) SetAdmission(a Admission) (before Admission) {
	d.container.sandbox.mu.Lock()
	defer d.container.sandbox.mu.Unlock()
	before, d.admission = d.admission, a
	return before
}

// Admission returns the container's admission to the device.
func (d *Device) Admission() Admission {
	d.container.sandbox.mu.Lock()
	defer d.container.sandbox.mu.Unlock()
	return d.admission
}

// CheckAdmission refuses unless the container is admitted.
func (d *Device) CheckAdmission() error { return d.Admission().check(d.name) }

func (a Admission) check(device string) error {
	switch a {
	case Draining:
		return refusal.New(refusal.Drain, "the operator is draining %s", device)
	case KeptOut:
		return refusal.New(refusal.Drain, "the operator has taken back %s", device)
	case Lost:
		return refusal.New(refusal.Drain, "the host has lost %s", device).Advising("try again once it is back, or else restart the container")
	}
	return nil
}
