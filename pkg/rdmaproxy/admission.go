package rdmaproxy

import (
	"cmp"
	"slices"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

// Admission says whether a container may open a device and register memory on it.
type Admission uint8

// The admissions. They differ in why; all but the first refuse alike.
const (
	Admitted Admission = iota
	Draining
	KeptOut

	// NumAdmissions is one more than the highest.
	NumAdmissions
)

func (a Admission) String() string { return [NumAdmissions]string{"open", "draining", "kept_out"}[a] }

// Scope names containers and devices. An empty member names all, also future ones.
type Scope struct {
	// Container is a Container.Key.
	Container string
	Device    string
}

// Covers reports whether the scope has all that another has.
func (s Scope) Covers(other Scope) bool {
	return (s.Container == "" || s.Container == other.Container) && (s.Device == "" || s.Device == other.Device)
}

type scopedAdmission struct {
	Scope
	Admission
}

// Key is the container's name, or else its ID. A pod's container keeps its name when
// it is started again.
func (c *Container) Key() string { return cmp.Or(c.config.Name, c.config.ID) }

// SetAdmission overrides, within a scope, what was set before.
func (s *Sandbox) SetAdmission(scope Scope, a Admission) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.admissions = slices.DeleteFunc(s.admissions, func(old scopedAdmission) bool { return scope.Covers(old.Scope) })
	s.admissions = append(s.admissions, scopedAdmission{scope, a})
}

// Admission returns the container's admission to a device.
func (c *Container) Admission(device string) Admission {
	c.sandbox.mu.Lock()
	defer c.sandbox.mu.Unlock()
	return c.admissionLocked(device)
}

func (c *Container) admissionLocked(device string) Admission {
	for _, set := range slices.Backward(c.sandbox.admissions) {
		if set.Covers(Scope{c.Key(), device}) {
			return set.Admission
		}
	}
	return Admitted
}

func (a Admission) check(device string) error {
	switch a {
	case Draining:
		return &pin.LimitError{Reason: ReasonDrain, Detail: "the operator is draining " + device}
	case KeptOut:
		return &pin.LimitError{Reason: ReasonDrain, Detail: "the operator has taken back " + device}
	}
	return nil
}
