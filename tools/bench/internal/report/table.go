// Package report presents results as tables, plots and benchstat's input.
package report

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/result"
	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/suite"
)

const none = "-"

// Table is a titled table, in no particular markup.
type Table struct {
	Title, Note string
	Header      []string
	Rows        [][]string
}

// Tables returns the tables of a result that have rows.
func Tables(r *result.Result) []Table {
	tables := []Table{setupTable(r), ratioTable(r), costTable(r), targetTable(r), failureTable(r)}
	return slices.DeleteFunc(tables, func(t Table) bool { return len(t.Rows) == 0 })
}

func setupTable(r *result.Result) Table {
	t := Table{Title: "Set-up", Note: "Started " + r.Started.Format(time.RFC3339) + ".", Header: []string{"Host"}}
	if r.Interrupted {
		t.Note += " INTERRUPTED: the later measures are missing."
	}
	programs := map[string]string{}
	for _, h := range r.Hosts {
		t.Header = append(t.Header, h.Name)
		maps.Copy(programs, h.Versions)
	}
	add := func(label string, value func(result.Host) string) {
		row := []string{label}
		for _, h := range r.Hosts {
			row = append(row, value(h))
		}
		t.Rows = append(t.Rows, row)
	}
	add("Kernel", func(h result.Host) string { return h.Kernel + " " + h.Arch })
	add("CPU", func(h result.Host) string { return fmt.Sprintf("%d × %s", h.CPUs, h.CPU) })
	add("Device", func(h result.Host) string { return h.Device })
	add("Huge pages", func(h result.Host) string { return h.HugePages })
	for _, name := range slices.Sorted(maps.Keys(programs)) {
		add(name, func(h result.Host) string { return h.Versions[name] })
	}
	return t
}

func ratioTable(r *result.Result) Table {
	t := Table{
		Title:  "Ratios to runc",
		Note:   "Medians. The ratio is sandbox ÷ runc within each pair: higher is better for a rate, lower for a time.",
		Header: []string{"Measure", "Platform", "runc", "Sandbox", "Ratio", "95% interval", "Pairs", "Verdict"},
	}
	for _, m := range r.Measures {
		for _, sandbox := range r.Sandboxes {
			e := result.NewEstimate(m.Ratios(sandbox))
			t.Rows = append(t.Rows, []string{
				m.Name, sandbox,
				Quantity(median(m, result.Baseline, value), m.Unit), Quantity(median(m, sandbox, value), m.Unit),
				number(e.Median), interval(e), strconv.Itoa(e.N),
				withFailures(verdict(e, m.HigherIsBetter(), r.Width), failures(m, sandbox)),
			})
		}
	}
	return t
}

func costTable(r *result.Result) Table {
	t := Table{
		Title:  "CPU time and memory",
		Note:   "Medians. CPU time is that of the containers' cgroups for each iteration, a sample's set-up included.",
		Header: []string{"Measure", "Platform", "CPU, runc", "CPU, sandbox", "Sentry memory"},
	}
	for _, m := range r.Measures {
		for _, sandbox := range r.Sandboxes {
			t.Rows = append(t.Rows, []string{
				m.Name, sandbox,
				Quantity(median(m, result.Baseline, cpuPerIteration), result.Seconds),
				Quantity(median(m, sandbox, cpuPerIteration), result.Seconds),
				size(median(m, sandbox, func(s result.Sample) float64 { return float64(s.SentryBytes) })),
			})
		}
	}
	return t
}

func targetTable(r *result.Result) Table {
	t := Table{
		Title:  "Targets",
		Note:   "A target is met or missed only if the whole interval is on one side of it.",
		Header: []string{"Measure", "Platform", "Sandbox", "Against", "Ratio", "95% interval", "Pairs", "Target", "Verdict"},
	}
	for _, o := range suite.Outcomes(r) {
		t.Rows = append(t.Rows, []string{
			o.Title, o.Sandbox, Quantity(o.Value, o.Unit), o.Against + ": " + Quantity(o.Divisor, o.Unit),
			number(o.Ratio.Median), interval(o.Ratio), strconv.Itoa(o.Ratio.N), o.Goal(),
			withFailures(o.Verdict(), failures(r.Measure(o.Measure), o.Sandbox)),
		})
	}
	return t
}

func failureTable(r *result.Result) Table {
	t := Table{Title: "Failed runs", Note: "Round 0 is the warm-up.", Header: []string{"Measure", "Runtime", "Round", "Error"}}
	for _, m := range r.Measures {
		for _, s := range m.Samples {
			if s.Error != "" {
				t.Rows = append(t.Rows, []string{m.Name, s.Runtime, strconv.Itoa(s.Round), oneLine(s.Error)})
			}
		}
	}
	return t
}

// oneLine keeps the start and the end of a long error. The JSON has all of it.
func oneLine(s string) string {
	const head, tail = 120, 280
	runes := []rune(strings.Join(strings.Fields(s), " "))
	if len(runes) <= head+tail {
		return string(runes)
	}
	return string(runes[:head]) + " … " + string(runes[len(runes)-tail:])
}

// Progress sums up a measure in one line.
func Progress(m *result.Measure, sandboxes []string) string {
	parts := []string{"runc " + Quantity(median(m, result.Baseline, value), m.Unit)}
	for _, sandbox := range sandboxes {
		e := result.NewEstimate(m.Ratios(sandbox))
		parts = append(parts, withFailures(fmt.Sprintf("%s ×%s (%s, n=%d)", sandbox, number(e.Median), interval(e), e.N), failures(m, sandbox)))
	}
	return m.Name + ": " + strings.Join(parts, "; ")
}

// verdict says what a ratio shows, or that it shows nothing.
func verdict(e result.Estimate, higherIsBetter bool, width float64) string {
	switch differs := e.Low > 1 || e.High < 1; {
	case e.N == 0:
		return "no result"
	case !e.Bounded():
		return "too few pairs to tell"
	case differs && (e.Low > 1) == higherIsBetter:
		return "faster"
	case differs:
		return "slower"
	case e.Within(width):
		return "no difference"
	}
	return "too noisy to tell"
}

// failures counts the failed runs on both sides of a sandbox's pairs.
func failures(m *result.Measure, sandbox string) int {
	_, own := m.Split(sandbox)
	_, baseline := m.Split(result.Baseline)
	return len(own) + len(baseline)
}

func withFailures(text string, n int) string {
	if n == 0 {
		return text
	}
	return fmt.Sprintf("%s, %d FAILED", text, n)
}

func value(s result.Sample) float64 { return s.Value }

func cpuPerIteration(s result.Sample) float64 { return s.CPUSeconds / float64(max(s.Iterations, 1)) }

func median(m *result.Measure, runtime string, of func(result.Sample) float64) float64 {
	good, _ := m.Split(runtime)
	values := make([]float64, len(good))
	for i, s := range good {
		values[i] = of(s)
	}
	return result.Median(values)
}

func interval(e result.Estimate) string {
	if !e.Bounded() {
		return none
	}
	return number(e.Low) + " to " + number(e.High)
}

// number prints three significant digits, without an exponent.
func number(v float64) string {
	if v <= 0 {
		return none
	}
	return strconv.FormatFloat(v, 'f', max(2-int(math.Floor(math.Log10(v))), 0), 64)
}

// scaled prints v in the largest of units that keeps it at 1 or more.
func scaled(v, step float64, units ...string) string {
	if v <= 0 {
		return none
	}
	for v >= step && len(units) > 1 {
		v, units = v/step, units[1:]
	}
	return number(v) + " " + units[0]
}

func size(bytes float64) string {
	return scaled(bytes, 1024, "B", "KiB", "MiB", "GiB")
}

// Quantity prints a value of a measure with its unit.
func Quantity(v float64, unit string) string {
	switch unit {
	case result.Seconds:
		return scaled(v*1e9, 1000, "ns", "µs", "ms", "s")
	case result.BytesPerSecond:
		return scaled(v, 1000, "B/s", "kB/s", "MB/s", "GB/s")
	}
	return scaled(v, 1000, "msg/s", "kmsg/s", "Mmsg/s")
}

// Text writes tables for a terminal.
func Text(w io.Writer, tables ...Table) error {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, t := range tables {
		fmt.Fprintf(out, "%s\n%s\n\n", strings.ToUpper(t.Title), t.Note)
		for _, row := range append([][]string{t.Header}, t.Rows...) {
			fmt.Fprintln(out, strings.Join(row, "\t"))
		}
		fmt.Fprintln(out)
	}
	return out.Flush()
}

// Markdown writes tables for a document.
func Markdown(w io.Writer, tables ...Table) error {
	var out strings.Builder
	escape := strings.NewReplacer("|", `\|`, "<", `\<`)
	for _, t := range tables {
		fmt.Fprintf(&out, "### %s\n\n%s\n\n", t.Title, t.Note)
		rule := slices.Repeat([]string{"---"}, len(t.Header))
		for _, row := range append([][]string{t.Header, rule}, t.Rows...) {
			for _, cell := range row {
				fmt.Fprintf(&out, "| %s ", escape.Replace(cell))
			}
			out.WriteString("|\n")
		}
		out.WriteString("\n")
	}
	_, err := io.WriteString(w, out.String())
	return err
}
