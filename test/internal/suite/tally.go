package suite

import (
	"bytes"
	"fmt"
	"strings"
)

// Tally counts the tests and subtests in the output of "go test -v" written to it.
type Tally struct {
	Passed, Skipped int
	Failed          []string
	partial         []byte
}

func (t *Tally) Write(p []byte) (int, error) {
	t.partial = append(t.partial, p...)
	for {
		line, rest, whole := bytes.Cut(t.partial, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		t.partial = rest
		if fields := strings.Fields(string(line)); len(fields) == 4 && fields[0] == "---" {
			switch fields[1] {
			case "PASS:":
				t.Passed++
			case "SKIP:":
				t.Skipped++
			case "FAIL:":
				t.Failed = append(t.Failed, fields[2])
			}
		}
	}
}

// Add counts a finished run. If that run failed although none of its tests did,
// as with a crash or a timeout, the run itself counts as a failure.
func (t *Tally) Add(label string, run *Tally, succeeded bool) {
	t.Passed += run.Passed
	t.Skipped += run.Skipped
	for _, name := range run.Failed {
		t.Failed = append(t.Failed, label+": "+name)
	}
	if !succeeded && len(run.Failed) == 0 {
		t.Failed = append(t.Failed, label+": a test program did not finish")
	}
}

// OK reports whether some test passed and none failed.
func (t *Tally) OK() bool { return t.Passed > 0 && len(t.Failed) == 0 }

// Summary names the failures, and ends with the line "N passed, N failed".
func (t *Tally) Summary() string {
	var b strings.Builder
	for _, name := range t.Failed {
		fmt.Fprintf(&b, "failed: %s\n", name)
	}
	if t.Skipped > 0 {
		fmt.Fprintf(&b, "%d left to another kernel or device\n", t.Skipped)
	}
	fmt.Fprintf(&b, "%d passed, %d failed\n", t.Passed, len(t.Failed))
	return b.String()
}
