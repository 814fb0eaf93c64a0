// Package refusal defines the answers that the proxy gives of its own accord. Where
// Linux has an answer, the other packages return its bare unix.Errno instead.
package refusal

import (
	"cmp"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Error is a request that the proxy turns down.
type Error struct {
	Reason Reason
	Errno  unix.Errno
	// Cause says what was asked for and what forbids it. The tenant reads it.
	Cause string
	// Usage holds figures to which other tenants contribute, so only the operator reads it.
	Usage string
	// Advice takes the place of the reason's usual advice.
	Advice string
	// Probe marks something that libraries try unasked, and go on without. It is
	// neither a warning in the log nor a refusal in the statistics.
	Probe bool
}

// New returns a refusal with the reason's errno.
func New(reason Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Errno: reason.entry().errno, Cause: fmt.Sprintf(format, args...)}
}

// Unsupported refuses by policy, with EOPNOTSUPP.
func Unsupported(format string, args ...any) *Error { return New(Policy, format, args...) }

// Invalid refuses with EINVAL a request that is wrong, but that not every host would catch.
func Invalid(format string, args ...any) *Error {
	return New(Policy, format, args...).Giving(unix.EINVAL)
}

// Giving sets the errno.
func (e *Error) Giving(errno unix.Errno) *Error {
	e.Errno = errno
	return e
}

// Using sets the Usage.
func (e *Error) Using(format string, args ...any) *Error {
	e.Usage = fmt.Sprintf(format, args...)
	return e
}

// Advising sets the Advice.
func (e *Error) Advising(advice string) *Error {
	e.Advice = advice
	return e
}

// Quietly makes the refusal a Probe.
func (e *Error) Quietly() *Error {
	e.Probe = true
	return e
}

// Error is what the operator reads.
func (e *Error) Error() string {
	text := e.Cause
	if e.Usage != "" {
		text += ", and " + e.Usage
	}
	if e.Reason == Policy || e.Reason == CM {
		return text
	}
	return fmt.Sprintf("%s limit: %s", e.Reason, text)
}

// Told is what the tenant reads.
func (e *Error) Told() string {
	if advice := cmp.Or(e.Advice, e.Reason.entry().advice); advice != "" {
		return e.Cause + "; " + advice
	}
	return e.Cause
}

// From returns the refusal in err, or nil.
func From(err error) *Error {
	e, _ := errors.AsType[*Error](err)
	return e
}
