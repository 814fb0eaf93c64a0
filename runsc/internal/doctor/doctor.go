// Package doctor finds out whether RDMA would work in a sandbox on this host,
// and what to do if not.
package doctor

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// Status is the gravity of a finding.
type Status string

const (
	// OK needs no action.
	OK Status = "ok"
	// Warn is something that is slow, unsafe or unchecked, or that costs only
	// some devices or features.
	Warn Status = "warn"
	// Fail is something that keeps RDMA from working at all.
	Fail Status = "fail"
)

// Finding is the result of one check.
type Finding struct {
	Check   string `json:"check"`
	Status  Status `json:"status"`
	Device  string `json:"device,omitempty"`
	Message string `json:"message"`

	// Fix is a shell command. Words in capitals are for the user to fill in.
	Fix string `json:"fix,omitempty"`
}

// Report is the result of all checks.
type Report struct {
	Version  int       `json:"version"`
	OK       bool      `json:"ok"`
	Findings []Finding `json:"findings"`
}

// reportVersion is the version of Report's JSON form.
const reportVersion = 1

// Host is the machine under examination.
type Host struct {
	// Root is the directory that holds its /proc, /sys and /dev.
	Root string

	// RDMA holds its devices. It is nil if, and only if, RDMAErr is set.
	RDMA    *topology.View
	RDMAErr error

	// RequireDriver says why the proxy does not support a driver.
	RequireDriver func(topology.DriverID) error

	GPU GPU

	// SidecarDir is where runsc looks for its other binaries.
	SidecarDir string

	// Transfer moves bytes through a port, in a sandbox. Open only opens the device there.
	Transfer, Open func(context.Context, Path) error
}

// Examine checks the host. Unless only is empty, it looks at that device alone.
func Examine(ctx context.Context, h *Host, only string) *Report {
	system := h.checkSystem()
	findings, paths := h.checkDevices(only)
	if !slices.ContainsFunc(system, failed) {
		for _, path := range paths {
			findings = append(findings, h.checkTransfer(ctx, path))
		}
	}
	settle(findings, paths)
	findings = slices.Concat(system, findings, h.checkEngines())
	return &Report{Version: reportVersion, OK: !slices.ContainsFunc(findings, failed), Findings: findings}
}

func failed(f Finding) bool { return f.Status == Fail }

// settle grades the findings about devices, now that the transfers have run. A
// fault of one device or port is only a warning while another works.
func settle(findings []Finding, paths []Path) {
	broken := make(map[string]bool)
	for _, f := range findings {
		if f.Check == checkTransfer && failed(f) {
			broken[f.Device] = true
		}
	}
	someWork := slices.ContainsFunc(paths, func(p Path) bool { return !broken[p.Device.Name] })
	for i := range findings {
		switch f := &findings[i]; {
		case someWork && f.Device != "" && failed(*f):
			f.Status = Warn
		case !someWork && broken[f.Device] && f.Check == checkGIDs && f.Status == Warn:
			f.Status = Fail
		}
	}
}

// Print writes the report for a person to read.
func (r *Report) Print(w io.Writer) error {
	var b strings.Builder
	const indent = "                  "
	for _, f := range r.Findings {
		message := f.Message
		if f.Device != "" {
			message = f.Device + ": " + message
		}
		fmt.Fprintf(&b, "%-4s  %-10s  %s\n", strings.ToUpper(string(f.Status)), f.Check, strings.ReplaceAll(message, "\n", "\n"+indent))
		if f.Fix != "" {
			fmt.Fprintf(&b, "%sfix: %s\n", indent, f.Fix)
		}
	}
	switch {
	case !r.OK:
		b.WriteString("\nRDMA would not work in a sandbox. Fix what failed, and run this again.\n")
	case slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Check == checkTransfer && f.Status == OK }):
		b.WriteString("\nRDMA works in a sandbox.\n")
	default:
		b.WriteString("\nNothing was found to stop RDMA, but no transfer was tried.\n")
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// read returns a file of the host, trimmed, or "" if it is unreadable.
func (h *Host) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(h.Root, name))
	return strings.TrimSpace(string(data))
}
