// Package suite knows the measures and takes their samples.
package suite

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/probe"
	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/result"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30
)

// Measure is one quantity that the benchmark can sample.
type Measure struct {
	Name string
	Unit string
	// op is the probe's operation; OpRun stands for perftest, OpWait for a job, and none
	// for the start of a container.
	op      probe.Op
	buffers probe.Buffers
	// pages is the third part of a registration's name.
	pages string
	// pairs is how many queue pairs each of buffers.Threads connects.
	pairs int
	// tail asks for the 99.9th percentile of a latency.
	tail bool
	// tool and size describe a perftest run.
	tool string
	size int
	// job and transport describe a whole job.
	job, transport string
}

// The measures that are not one of a family.
const (
	syscallName  = "syscall"
	hostCallName = "hostcall"
	verbName     = "verb"
	startName    = "start"
	pollName     = "poll"
)

var plainOps = map[string]probe.Op{
	syscallName:  probe.OpSyscall,
	hostCallName: probe.OpHostCall,
	verbName:     probe.OpVerb,
	"connect/qp": probe.OpConnectQP,
	"connect/cm": probe.OpConnectCM,
	startName:    "",
	pollName:     probe.OpPoll,
}

var perftestUnits = map[string]string{"bw": result.BytesPerSecond, "rate": result.MessagesPerSecond, "lat": result.Seconds, "tail": result.Seconds}

// The kinds of memory to register.
const (
	hugePages  = "huge"
	smallPages = "small"
	// mixedPages are small under runc, and what gVisor gives by default in a sandbox.
	mixedPages = "mixed"
	// limitedPages are huge, in a container with a memory limit.
	limitedPages = "limited"
)

// Catalog returns the names of the standard measures, cheapest first. Parse
// accepts other sizes and thread counts too.
func Catalog() []string {
	names := slices.Sorted(maps.Keys(plainOps))
	names = append(names, "queues/1t/1000", "queues/8t/1000", "reg/touched/mixed/1t/512MiB", "reg/touched/limited/1t/512MiB")
	names = append(names, jobNames...)
	for _, state := range []probe.State{probe.Touched, probe.Fresh, probe.Untouched} {
		for _, pages := range []string{hugePages, smallPages} {
			for _, size := range []string{"4KiB", "2MiB", "64MiB", "512MiB", "2GiB"} {
				names = append(names, fmt.Sprintf("reg/%s/%s/1t/%s", state, pages, size))
			}
			for _, size := range []string{"4KiB", "64MiB"} {
				names = append(names, fmt.Sprintf("reg/%s/%s/4t/%s", state, pages, size))
			}
		}
	}
	for _, family := range []struct{ kind, sizes string }{
		{"lat", "2B 64B 4KiB 64KiB 1MiB 8MiB"},
		{"tail", "64B"},
		{"rate", "2B 64B 512B"},
		{"bw", "2B 64B 4KiB 64KiB 1MiB 8MiB"},
	} {
		for _, verb := range []string{"write", "read", "send"} {
			for size := range strings.FieldsSeq(family.sizes) {
				names = append(names, path.Join(family.kind, verb, size))
			}
		}
	}
	return names
}

// Parse returns the measure that a full name stands for.
func Parse(name string) (Measure, error) {
	m := Measure{Name: name, Unit: result.Seconds}
	if op, ok := plainOps[name]; ok {
		m.op = op
		return m, nil
	}
	parts := strings.Split(name, "/")
	size, sizeErr := ParseSize(parts[len(parts)-1])
	switch {
	case slices.Contains(jobNames, name):
		m.op, m.job, m.transport = probe.OpWait, parts[1], parts[2]
		return m, nil
	case len(parts) == 3 && perftestUnits[parts[0]] != "" && slices.Contains([]string{"write", "read", "send"}, parts[1]):
		m.op, m.Unit, m.size = probe.OpRun, perftestUnits[parts[0]], size
		m.tool, m.tail = "ib_"+parts[1]+"_"+strings.NewReplacer("rate", "bw", "tail", "lat").Replace(parts[0]), parts[0] == "tail"
		return m, sizeErr
	case len(parts) == 3 && parts[0] == "queues":
		count, _ := strconv.Atoi(parts[2])
		if threads := parseThreads(parts[1]); threads > 0 && count >= threads && count <= mib {
			m.op, m.buffers.Threads, m.pairs = probe.OpManyQPs, threads, count/threads
			return m, nil
		}
	case len(parts) == 5 && parts[0] == "reg":
		state, threads := probe.State(parts[1]), parseThreads(parts[3])
		if slices.Contains([]probe.State{probe.Touched, probe.Fresh, probe.Untouched}, state) &&
			slices.Contains([]string{hugePages, smallPages, mixedPages, limitedPages}, parts[2]) && threads > 0 {
			m.op, m.pages = probe.OpRegister, parts[2]
			m.buffers = probe.Buffers{Size: size, Threads: threads, State: state, SmallPages: m.pages == smallPages || m.pages == mixedPages}
			return m, sizeErr
		}
	}
	return Measure{}, fmt.Errorf("no measure is called %q; `rdmaproxy-bench list` shows the names", name)
}

// parseThreads reads a count such as 4t, or returns 0.
func parseThreads(s string) int {
	count, hasSuffix := strings.CutSuffix(s, "t")
	if threads, _ := strconv.Atoi(count); hasSuffix && threads <= 1024 {
		return max(threads, 0)
	}
	return 0
}

// ParseSize reads a size such as 64B or 4KiB.
func ParseSize(s string) (int, error) {
	digits := strings.TrimRight(s, "KMGiB")
	n, _ := strconv.Atoi(digits)
	unit := map[string]int{"B": 1, "KiB": kib, "MiB": mib, "GiB": gib}[s[len(digits):]]
	if n < 1 || n > mib || unit == 0 {
		return 0, fmt.Errorf("%q is not a size; write it like 64B, 4KiB, 8MiB or 2GiB", s)
	}
	return n * unit, nil
}

// Group is measures that take turns, so that the samples of one round can be
// set against each other.
type Group []Measure

// presets name sets of patterns.
var presets = map[string][]string{
	"all":     {"*"},
	"quick":   {verbName, "reg/touched/huge/1t/64MiB", "lat/write/2B", "bw/write/64KiB"},
	"targets": targetMeasures(),
}

// Select turns presets, names and patterns into groups. In a pattern, * stands
// for any one part of a name, and the last parts may be left out.
func Select(patterns []string) ([]Group, error) {
	var names []string
	for _, pattern := range patterns {
		expanded, err := expand(pattern)
		if err != nil {
			return nil, err
		}
		for _, name := range expanded {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	var groups []Group
	groupOf := map[string]int{}
	for _, name := range names {
		m, err := Parse(name)
		if err != nil {
			return nil, err
		}
		i, ok := groupOf[companion(name)]
		if !ok {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i], groupOf[name] = append(groups[i], m), i
	}
	return groups, nil
}

func expand(pattern string) ([]string, error) {
	patterns, ok := presets[pattern]
	if !ok {
		patterns = []string{strings.TrimSuffix(pattern, "/")}
	}
	var names []string
	for _, p := range patterns {
		matches := slices.DeleteFunc(Catalog(), func(name string) bool { return !matchesPrefix(p, name) })
		if len(matches) == 0 {
			if _, err := Parse(p); err != nil {
				return nil, err
			}
			matches = []string{p}
		}
		names = append(names, matches...)
	}
	return names, nil
}

func matchesPrefix(pattern, name string) bool {
	for ; name != "."; name = path.Dir(name) {
		if ok, _ := path.Match(pattern, name); ok {
			return true
		}
	}
	return false
}
