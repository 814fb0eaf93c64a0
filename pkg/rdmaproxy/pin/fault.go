package pin

import "golang.org/x/sys/unix"

// Fault is an EFAULT from a Source that knows the cause, worded to follow "the range".
type Fault string

// The faults that a GPU's address gives.
const (
	Inaccessible Fault = "has pages with no access rights"
	DeviceMemory Fault = "has pages that a device's driver maps"
)

func (f Fault) Error() string { return "the range " + string(f) }

// Unwrap returns EFAULT.
func (Fault) Unwrap() error { return unix.EFAULT }
