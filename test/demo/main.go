// Command demo runs ib_write_bw between two runc containers and between two
// sandboxes, and prints both figures. It needs root and an RDMA device.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

const rounds = 3

// averageColumn finds the mean bandwidth in perftest's row of results.
var averageColumn = regexp.MustCompile(`(?m)^ *65536 +\d+ +\S+ +(\S+)`)

func main() {
	flag.Parse()
	t := new(session)
	defer t.close()

	runtimes := []rig.Runtime{rig.Runc, rig.Runsc}
	ends := make(map[rig.Runtime][2]*rig.Container)
	for _, runtime := range runtimes {
		fmt.Printf("Starting two containers under %v, each with %s\n", runtime, rig.Device())
		config := rig.Config{Runtime: runtime}
		ends[runtime] = [2]*rig.Container{rig.Start(t, config), rig.Start(t, config)}
	}
	results := make(map[rig.Runtime][]float64)
	for round := 1; round <= rounds; round++ {
		for _, runtime := range runtimes {
			figure := bandwidth(t, ends[runtime][0], ends[runtime][1])
			fmt.Printf("Round %d of %d, %-5v %8.1f MiB/s\n", round, rounds, runtime, figure)
			results[runtime] = append(results[runtime], figure)
		}
	}

	fmt.Printf("\nib_write_bw, 64 KiB messages, on %s\n", setting())
	for i, between := range []string{"two runc containers ", "two gVisor sandboxes"} {
		figures := slices.Sorted(slices.Values(results[runtimes[i]]))
		fmt.Printf("  between %s %8.1f MiB/s, the median of %d runs from %.1f to %.1f\n", between, figures[rounds/2], rounds, figures[0], figures[rounds-1])
	}

	if rig.HasGPU() && !rig.SoftRoCE() {
		fmt.Println("\nGPUDirect from a sandbox, with a stand-in driver and no GPU")
		fmt.Print("  ", rig.Run(t, rig.Config{GPU: true}, "gpu_write"))
	}
}

func setting() string {
	driver := rig.Driver(rig.Device())
	if rig.InLab() && !rig.SoftRoCE() {
		return "the real " + driver + " driver and an emulated card.\nThe card's line rate bounds both figures, as a real card's does"
	}
	return "the " + driver + " driver"
}

func bandwidth(t *session, server, client *rig.Container) float64 {
	// On a busy machine, perftest may fail to calibrate its clock and report no figure.
	var output string
	for range 5 {
		port := rig.Port()
		argv := []string{"ib_write_bw", "-d", rig.Device(), "-x", rig.GID(), "-p", port, "-F", "-s", "65536", "-n", "4000"}
		if rig.Driver(rig.Device()) == "efa" {
			argv = append(argv, "-c", "SRD")
		}
		listener := server.Exec(t, argv...)
		server.WaitListening(t, listener, port)
		output = client.Run(t, append(argv, "127.0.0.1")...)
		listener.Succeed(t)
		if match := averageColumn.FindStringSubmatch(output); match != nil {
			if figure, err := strconv.ParseFloat(match[1], 64); err == nil && figure > 0 {
				return figure
			}
		}
	}
	t.Fatalf("ib_write_bw reports no bandwidth:\n%s", output)
	return 0
}

// session is to this program what testing.T is to a test.
type session struct {
	cleanups []func()
	failed   bool
}

func (s *session) Helper()          {}
func (s *session) Failed() bool     { return s.failed }
func (s *session) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

func (s *session) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *session) Fatalf(format string, args ...any) {
	s.Logf(format, args...)
	s.failed = true
	s.close()
	os.Exit(1)
}

func (s *session) close() {
	for len(s.cleanups) > 0 {
		last := s.cleanups[len(s.cleanups)-1]
		s.cleanups = s.cleanups[:len(s.cleanups)-1]
		last()
	}
}
