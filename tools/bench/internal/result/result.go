// Package result is the benchmark's stored format, and the statistics on it.
package result

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"time"
)

const (
	formatName = "rdmaproxy-bench"
	// Version rises when a reader of the previous one would misread a file.
	// New fields need no new version. Load must open every earlier version.
	Version = 1
)

// Baseline is the runtime that the others are compared with.
const Baseline = "runc"

// The units of Measure.Unit, spelled as benchstat expects.
const (
	Seconds           = "sec/op"
	BytesPerSecond    = "B/s"
	MessagesPerSecond = "msg/s"
)

// Result is one run of the benchmark. It holds every sample and no summary.
type Result struct {
	Format  string    `json:"format"`
	Version int       `json:"version"`
	Started time.Time `json:"started"`
	// Interrupted says that the run was stopped before its end.
	Interrupted bool `json:"interrupted,omitempty"`
	// Width is the half-width, relative to the median, within which an
	// interval counts as narrow.
	Width float64 `json:"width"`
	// Hosts holds the measuring host, and then the peer if there is one.
	Hosts []Host `json:"hosts"`
	// Sandboxes names the runtimes that are compared with Baseline.
	Sandboxes []string   `json:"sandboxes"`
	Measures  []*Measure `json:"measures"`
}

// Host describes a machine.
type Host struct {
	Name   string `json:"name"`
	Kernel string `json:"kernel"`
	Arch   string `json:"arch"`
	CPU    string `json:"cpu"`
	CPUs   int    `json:"cpus"`
	Device string `json:"device"`
	// HugePages holds the settings of transparent huge pages.
	HugePages string `json:"huge_pages"`
	// Versions maps a program to its version.
	Versions map[string]string `json:"versions"`
}

// Measure is the samples of one quantity under every runtime.
type Measure struct {
	Name    string   `json:"name"`
	Unit    string   `json:"unit"`
	Samples []Sample `json:"samples"`
}

// Sample is one run under one runtime. Samples of the same round ran next to
// each other, and make a pair.
type Sample struct {
	Runtime    string  `json:"runtime"`
	Round      int     `json:"round"`
	Value      float64 `json:"value,omitempty"`
	Iterations int     `json:"iterations,omitempty"`
	// CPUSeconds is what the containers' cgroups used, set-up included.
	CPUSeconds float64 `json:"cpu_seconds,omitempty"`
	// SentryBytes is the Sentry's own resident memory after the sample.
	SentryBytes int64 `json:"sentry_bytes,omitempty"`
	// Interruptions is how often in a second the thread of the measure poll lost its CPU.
	Interruptions float64 `json:"interruptions,omitempty"`
	// Error says why the run failed. A failed run has no value.
	Error string `json:"error,omitempty"`
}

// New returns an empty result in the current format.
func New(started time.Time, width float64) *Result {
	return &Result{Format: formatName, Version: Version, Started: started.UTC().Truncate(time.Second), Width: width}
}

// Measure returns the named measure, or nil.
func (r *Result) Measure(name string) *Measure {
	if i := slices.IndexFunc(r.Measures, func(m *Measure) bool { return m.Name == name }); i >= 0 {
		return r.Measures[i]
	}
	return nil
}

// Runtimes returns Baseline and then the sandboxes.
func (r *Result) Runtimes() []string {
	return append([]string{Baseline}, r.Sandboxes...)
}

// Write stores r.
func (r *Result) Write(w io.Writer) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", " ")
	return enc.Encode(r)
}

// Load reads a stored result.
func Load(path string) (*Result, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	r, err := parse(bytes.TrimPrefix(data, []byte("\uFEFF")))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

func parse(data []byte) (*Result, error) {
	// A newer version may give any other field another type.
	var header struct {
		Format  string
		Version int
	}
	if err := json.Unmarshal(data, &header); err != nil {
		return nil, fmt.Errorf("not a result of rdmaproxy-bench: %w", err)
	}
	if header.Format != formatName || header.Version < 1 {
		return nil, fmt.Errorf(`not a result of rdmaproxy-bench: it lacks "format": %q or a version`, formatName)
	}
	if header.Version > Version {
		return nil, fmt.Errorf("the format is version %d and this program reads up to %d; use a newer rdmaproxy-bench", header.Version, Version)
	}
	r := new(Result)
	if err := json.Unmarshal(data, r); err != nil {
		return nil, err
	}
	for i, m := range r.Measures {
		if m == nil || m.Name == "" {
			return nil, fmt.Errorf("measure %d has no name", i+1)
		}
		if !slices.Contains([]string{Seconds, BytesPerSecond, MessagesPerSecond}, m.Unit) {
			return nil, fmt.Errorf("%s: unknown unit %q", m.Name, m.Unit)
		}
		for _, s := range m.Samples {
			if s.Error == "" && s.Value <= 0 {
				return nil, fmt.Errorf("%s: round %d under %s has neither a positive value nor an error", m.Name, s.Round, s.Runtime)
			}
		}
	}
	return r, nil
}
