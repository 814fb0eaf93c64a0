package report

import (
	"fmt"
	"slices"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/result"
)

// Check returns a line for each measure that had a failed run, or whose median
// speed relative to runc is below minRatio.
func Check(r *result.Result, minRatio float64) []string {
	var problems []string
	if r.Interrupted {
		problems = append(problems, "the run was interrupted")
	}
	for _, m := range r.Measures {
		for _, sandbox := range r.Sandboxes {
			if n := failures(m, sandbox); n > 0 {
				problems = append(problems, fmt.Sprintf("%s on %s: failed runs: %d", m.Name, sandbox, n))
			} else if speed := result.Median(m.Speeds(sandbox)); speed < minRatio {
				problems = append(problems, fmt.Sprintf("%s on %s: %s of runc's speed, below %g", m.Name, sandbox, number(speed), minRatio))
			}
		}
	}
	return problems
}

// Compare sets two results side by side. It compares speeds relative to runc,
// so that a change in the machine's own speed cancels. The problems are the
// measures that failed or went missing, or whose change is below minRatio.
func Compare(before, after *result.Result, minRatio float64) (t Table, problems []string) {
	t = Table{
		Title:  "Comparison",
		Note:   "Speeds are relative to runc, and the change is new ÷ old. Higher is better in every column.",
		Header: []string{"Measure", "Platform", "Old speed", "New speed", "Change", "95% interval", "Verdict"},
	}
	var names []string
	for _, m := range slices.Concat(before.Measures, after.Measures) {
		names = append(names, m.Name)
	}
	for _, name := range distinct(names) {
		for _, sandbox := range distinct(slices.Concat(before.Sandboxes, after.Sandboxes)) {
			old, _ := speeds(before, name, sandbox)
			current, failed := speeds(after, name, sandbox)
			change := result.Change(old, current)
			outcome, bad := verdict(change, true, after.Width), false
			switch {
			case len(old) == 0 && len(current) == 0 && failed == 0:
				continue
			case len(current) == 0:
				outcome, bad = "no new result", minRatio > 0
			case len(old) == 0:
				outcome = "no old result"
			case change.Median < minRatio:
				outcome, bad = fmt.Sprintf("%s, BELOW %g", outcome, minRatio), true
			}
			outcome = withFailures(outcome, failed)
			if bad || failed > 0 {
				problems = append(problems, fmt.Sprintf("%s on %s: %s", name, sandbox, outcome))
			}
			t.Rows = append(t.Rows, []string{
				name, sandbox, number(result.Median(old)), number(result.Median(current)), number(change.Median), interval(change), outcome,
			})
		}
	}
	return t, problems
}

func speeds(r *result.Result, name, sandbox string) (values []float64, failed int) {
	m := r.Measure(name)
	if m == nil || !slices.Contains(r.Sandboxes, sandbox) {
		return nil, 0
	}
	return m.Speeds(sandbox), failures(m, sandbox)
}

// distinct drops repeats and keeps the order.
func distinct(names []string) []string {
	var kept []string
	for _, name := range names {
		if !slices.Contains(kept, name) {
			kept = append(kept, name)
		}
	}
	return kept
}
