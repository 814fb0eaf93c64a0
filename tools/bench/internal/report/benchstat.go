package report

import (
	"fmt"
	"io"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/result"
)

// Benchstat writes each sample in Go's benchmark format, for
// `benchstat -col /runtime`.
func Benchstat(w io.Writer, r *result.Result) error {
	var out strings.Builder
	if len(r.Hosts) > 0 {
		h := r.Hosts[0]
		fmt.Fprintf(&out, "goos: linux\ngoarch: %s\ncpu: %s\nkernel: %s\ndevice: %s\n", h.Arch, h.CPU, h.Kernel, h.Device)
	}
	fmt.Fprintf(&out, "Unit %s better=higher\nUnit cpu-sec/op better=lower\nUnit sentry-B better=lower\n", result.MessagesPerSecond)
	for _, m := range r.Measures {
		for _, runtime := range r.Runtimes() {
			name := fmt.Sprintf("BenchmarkRDMA/%s/runtime=%s", m.Name, runtime)
			good, failed := m.Split(runtime)
			for _, s := range good {
				fmt.Fprintf(&out, "%s %d %.6g %s", name, max(s.Iterations, 1), s.Value, m.Unit)
				if s.CPUSeconds > 0 {
					fmt.Fprintf(&out, " %.6g cpu-sec/op", cpuPerIteration(s))
				}
				if s.SentryBytes > 0 {
					fmt.Fprintf(&out, " %d sentry-B", s.SentryBytes)
				}
				out.WriteString("\n")
			}
			for _, s := range failed {
				fmt.Fprintf(&out, "--- FAIL: %s\n    %s\n", name, oneLine(s.Error))
			}
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}
