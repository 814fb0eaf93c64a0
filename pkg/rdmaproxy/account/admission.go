package account

import "github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"

// Admission says whether a container may open a device and register memory on it.
type Admission uint8

// The admissions, from the mildest. They differ in why; all but the first refuse alike.
const (
	Admitted Admission = iota
	Draining
	KeptOut

	// NumAdmissions is one more than the highest.
	NumAdmissions
)

func (a Admission) String() string { return [NumAdmissions]string{"open", "draining", "kept_out"}[a] }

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
	}
	return nil
}
