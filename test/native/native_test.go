//go:build native

package native

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/internal/ocibundle"
	"github.com/rdmaproxy/rdmaproxy/test/lab"
)

var (
	profile  = flag.String("sentry-profile", "", "write the Sentry's CPU profile to this file")
	platform = flag.String("platform", "systrap", "gVisor's platform")
)

const (
	binaries = "_build/native"
	// firmwareTime is in microseconds, and a power of two. The host's timers add to it.
	firmwareTime = 64
)

// works holds how many verbs each kind of the client's work has.
var works = []struct {
	name  string
	verbs int
}{{"getppid", 1}, {"sysfs", 1}, {"pd", 2}, {"mr", 2}, {"qp", 4}}

func BenchmarkVerbs(b *testing.B) {
	s := start(b, buildRunsc(b))
	for _, work := range works {
		for _, firmware := range []int{0, firmwareTime}[:min(work.verbs, 2)] {
			b.Run(fmt.Sprintf("%s/firmware=%dus", work.name, firmware), func(b *testing.B) { s.measure(b, work.name, work.verbs, firmware) })
		}
	}
}

func buildRunsc(b *testing.B) string {
	root, err := filepath.Abs("../..")
	require.NoError(b, err)
	overlay, _ := json.Marshal(map[string]any{"Replace": map[string]string{
		"pkg/topology/probe/netlink.go":              "test/native/testdata/netlink.go",
		"pkg/sentry/devices/uverbs/hostfd_unsafe.go": "test/native/testdata/hostfd.go",
	}})
	file := filepath.Join(b.TempDir(), "overlay.json")
	require.NoError(b, os.WriteFile(file, overlay, 0o644))
	build := exec.Command("go", "run", "-trimpath", "./tools/build", "-only=core", "-o", binaries)
	build.Dir, build.Env = root, append(os.Environ(), "GOFLAGS=-overlay="+file)
	output, err := build.CombinedOutput()
	require.NoError(b, err, "%s", output)
	return filepath.Join(root, binaries, "runsc")
}

type sandbox struct {
	sentry  string
	input   io.Writer
	answers *bufio.Scanner
}

func writeBundle(b *testing.B) ocibundle.Bundle {
	image, err := lab.Open(b.Context())
	require.NoError(b, err)
	bundle := ocibundle.Bundle(b.TempDir())
	client := filepath.Join(string(bundle), "client")
	output, err := image.CC(b.Context(), "-O2", "-o", client, "testdata/client.c", "-libverbs").CombinedOutput()
	require.NoError(b, err, "%s", output)

	spec, err := bundle.NewSpec(&specs.Process{Args: []string{"/tmp/client"}, Cwd: "/", Capabilities: ocibundle.Capabilities("CAP_IPC_LOCK")}, nil, []string{"/dev/loop-control"})
	require.NoError(b, err)
	spec.Root, spec.Linux.Devices[0].Path = &specs.Root{Path: image.Tree(), Readonly: true}, "/dev/infiniband/uverbs0"
	spec.Mounts = append(slices.DeleteFunc(spec.Mounts, func(m specs.Mount) bool { return m.Type == "bind" }), ocibundle.Bind(client, "/tmp/client", "ro"))
	require.NoError(b, bundle.Write(spec))
	return bundle
}

func start(b *testing.B, runsc string) *sandbox {
	bundle := writeBundle(b)
	argv := []string{"--mount", "testdata/sandbox.sh", runsc, "--root=" + bundle.Root(), "--rdmaproxy", "--network=none", "--ignore-cgroups", "--platform=" + *platform}
	if *profile != "" {
		argv = append(argv, "--profile", "--profile-cpu="+*profile)
	}
	run := exec.Command("unshare", append(argv, bundle.RunArgs()...)...)
	run.Stderr = os.Stderr
	input, _ := run.StdinPipe()
	output, _ := run.StdoutPipe()
	require.NoError(b, run.Start())
	b.Cleanup(func() {
		_ = input.Close()
		require.NoError(b, run.Wait())
	})
	s := &sandbox{input: input, answers: bufio.NewScanner(output)}
	s.run(b, "qp", 1000, 0, func() func() { return func() {} })
	pid, err := os.ReadFile(bundle.PIDFile())
	require.NoError(b, err)
	s.sentry = string(pid)
	return s
}

func (s *sandbox) ask(b *testing.B, words ...any) string {
	_, err := fmt.Fprintln(s.input, words...)
	require.NoError(b, err)
	require.True(b, s.answers.Scan(), "the client has ended")
	return s.answers.Text()
}

// run calls watch before the timed part, and its result after it.
func (s *sandbox) run(b *testing.B, work string, count, firmware int, watch func() (stop func())) (nanoseconds float64) {
	s.ask(b, work, count, firmware)
	stop := watch()
	nanoseconds, err := strconv.ParseFloat(s.ask(b, work), 64)
	stop()
	require.NoError(b, err)
	_, err = fmt.Fprintln(s.input, "done")
	require.NoError(b, err)
	return nanoseconds
}

func (s *sandbox) measure(b *testing.B, work string, verbs, firmware int) {
	const count = 1000
	report := func(total float64, unit string) { b.ReportMetric(total/count/float64(verbs), unit+"/call") }
	b.ReportMetric(0, "ns/op")
	report(s.run(b, work, count, firmware, func() func() {
		before := s.wakeUps(b)
		return func() { report(s.wakeUps(b)-before, "wake-ups") }
	})/1000, "µs")
	if firmware != 0 || *profile != "" {
		return
	}
	s.run(b, work, count, firmware, func() func() {
		stop := s.trace(b)
		return func() {
			calls := stop()
			report(calls["total"], "host-calls")
			report(calls["mmap"]+calls["munmap"]+calls["mremap"]+calls["mprotect"], "mappings")
			report(calls["read"]+calls["pread64"], "reads")
		}
	})
}

var sleeps = regexp.MustCompile(`\nvoluntary_ctxt_switches:\s*(\d+)`)

// wakeUps adds up how often each of the Sentry's threads has slept.
func (s *sandbox) wakeUps(b *testing.B) (total float64) {
	threads, _ := filepath.Glob("/proc/" + s.sentry + "/task/*/status")
	require.NotEmpty(b, threads)
	for _, thread := range threads {
		status, _ := os.ReadFile(thread)
		if match := sleeps.FindSubmatch(status); match != nil {
			n, _ := strconv.ParseFloat(string(match[1]), 64)
			total += n
		}
	}
	return total
}

// trace counts the Sentry's system calls, but for those of scheduling, which tracing multiplies.
func (s *sandbox) trace(b *testing.B) (stop func() map[string]float64) {
	const scheduling = "futex,sched_yield,nanosleep,epoll_pwait,ppoll,getpid,tgkill,rt_sigreturn,rt_sigprocmask,ioctl"
	table := filepath.Join(b.TempDir(), "table")
	strace := exec.Command("strace", "-f", "-c", "-U", "name,calls", "-e", "trace=!"+scheduling, "-o", table, "-p", s.sentry)
	attached, _ := strace.StderrPipe()
	require.NoError(b, strace.Start())
	messages := bufio.NewScanner(attached)
	messages.Scan()
	require.Contains(b, messages.Text(), "attached")
	return func() map[string]float64 {
		require.NoError(b, strace.Process.Signal(os.Interrupt))
		_, _ = io.Copy(io.Discard, attached)
		_ = strace.Wait()
		text, err := os.ReadFile(table)
		require.NoError(b, err)
		calls := make(map[string]float64)
		for line := range strings.Lines(string(text)) {
			if fields := strings.Fields(line); len(fields) == 2 {
				calls[fields[0]], _ = strconv.ParseFloat(fields[1], 64)
			}
		}
		return calls
	}
}
