//go:build lab

// Package bench checks that the benchmark works. It judges no figure.
package bench

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

type results struct {
	Interrupted bool
	Hosts       []struct{ Kernel string }
	Measures    []struct {
		Name    string
		Samples []struct {
			Runtime, Error string
			Value          float64
			CPUSeconds     float64 `json:"cpu_seconds"`
			SentryBytes    int64   `json:"sentry_bytes"`
		}
	}
}

// start runs the benchmark, and checks at the end that it left nothing behind.
func start(t *testing.T, args ...string) (p *rig.Process, load func() results) {
	rig.OnKernel(t, "7.3")
	runsc, err := exec.LookPath(rig.RunscPath())
	require.NoError(t, err)
	out, scratch, before := rig.TempDir(t), rig.TempDir(t), rig.Resources(t)
	cmd := exec.Command(filepath.Join(filepath.Dir(runsc), "rdmaproxy-bench"), append([]string{
		"run", "--device", rig.Device(), "--platforms", rig.Platform(), "--sample-time=1ms", "--tcp-port", rig.Port(), "--out", out,
	}, args...)...)
	cmd.Env = append(os.Environ(), "TMPDIR="+scratch)
	return rig.Spawn(t, cmd), func() (r results) {
		left, err := os.ReadDir(scratch)
		require.NoError(t, err)
		assert.Empty(t, left)
		rig.WaitResources(t, before)
		assert.FileExists(t, filepath.Join(out, "report.html"))
		data, err := os.ReadFile(filepath.Join(out, "results.json"))
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(data, &r))
		return r
	}
}

// The peer is this same host, reached through a shell in place of ssh.
func TestEachKindOfMeasureWithAPeer(t *testing.T) {
	runsc, _ := exec.LookPath(rig.RunscPath())
	var r results
	for try := 1; ; try++ {
		p, load := start(t, "--pairs=1", "--peer", filepath.Join(filepath.Dir(runsc), "rdmaproxy-bench"),
			"syscall", "verb", "connect", "reg/*/huge/4t/4KiB", "bw/write/1MiB")
		status := p.WaitFor(t, 3*rig.Patience)
		r = load()
		// On a busy machine, perftest may fail to calibrate its clock and report no figure.
		if try == 4 || !strings.Contains(p.Output(), "Correlation coefficient") {
			require.Zero(t, status, "%s", p)
			break
		}
	}
	assert.Len(t, r.Hosts, 2)
	assert.Len(t, r.Measures, 8)
	for _, m := range r.Measures {
		require.Len(t, m.Samples, 2, m.Name)
		for _, s := range m.Samples {
			assert.Positive(t, s.Value, m.Name)
			assert.Positive(t, s.CPUSeconds, m.Name)
			assert.Equal(t, s.Runtime != "runc", s.SentryBytes > 0, m.Name)
		}
	}
}

func TestAnInterruptedRunKeepsItsSamplesAndFailures(t *testing.T) {
	p, load := start(t, "--pairs=1000000", "--runsc-flags=--no-such-flag", "verb")
	p.Expect(t, `verb: runc \d.* 2 FAILED`)
	p.Signal(t, syscall.SIGINT)
	assert.Equal(t, 1, p.Wait(t))
	r := load()
	assert.True(t, r.Interrupted)
	require.Len(t, r.Measures, 1)
	assert.Contains(t, r.Measures[0].Samples[0].Error, "no-such-flag")
	assert.Positive(t, r.Measures[0].Samples[2].Value)
}
