package verbs

// Result is how a request ended.
type Result uint8

// The results.
const (
	ResultOK Result = iota
	// ResultError is an error that Linux gives too.
	ResultError
	// ResultRefused is a limit or a rule of the proxy's own.
	ResultRefused

	// NumResults is one more than the highest result.
	NumResults
)

func (r Result) String() string { return [NumResults]string{"ok", "error", "refused"}[r] }
