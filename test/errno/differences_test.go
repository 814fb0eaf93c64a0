//go:build lab

package errno_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// outcome is one request, and the two answers to it.
type outcome struct {
	verbgen.Form
	verbgen.Spoiler
	linux, sandbox string
	// lacking says that Linux does not serve the verb on this device.
	lacking bool
}

// requests says which requests each row of the manual is about, by its first cell.
var requests = map[string]func(outcome) bool{
	"A mistake in a verb that the host lacks": func(o outcome) bool { return o.lacking && o.Verb.Refusal == "" },
	"A verb that the proxy refuses":           func(o outcome) bool { return o.Verb.Refusal != "" },
	"A refused attribute, marked mandatory":   func(o outcome) bool { return o.hitsRefusedAttr() && o.Mistake == "added" },
	"A refused attribute, marked optional":    func(o outcome) bool { return o.hitsRefusedAttr() && o.Mistake == "optional" },
	"Driver data that the table does not know": func(o outcome) bool {
		// In a plain write, whatever follows the core struct is the driver's.
		spills := o.Target == "core_in" && o.Encoding == verbgen.Write && o.Verb.Command.HasDriverData
		return strings.HasPrefix(o.Mistake, "tail of") && (spills || (o.Target == "uhw_in" && o.Mistake == "tail of ones"))
	},
	"Work requests inside `POST_SEND`":                     func(o outcome) bool { return o.Verb.Op == abi.OpPostSend && o.Target == "wr_count" },
	"A huge `wqe_size` in a doorbell":                      func(o outcome) bool { return o.Verb.Op == abi.OpPostSend && o.Target == "wqe_size" },
	"A controlled Q_Key in a request with another mistake": func(o outcome) bool { return o.Target == "qkey" },
	"On-demand paging": func(o outcome) bool {
		return strings.HasSuffix(o.Target, "access_flags") && o.Mistake == "bit 6" || o.Verb.Op == abi.OpAdviseMR
	},
	"A bad output buffer that Linux does not write to": func(o outcome) bool {
		return (o.Target == "uhw_out" && o.Mistake == "null") || o.Target == "info_handles_list"
	},
	"A bad driver buffer that Linux only clears":         func(o outcome) bool { return o.Verb.Op == abi.OpQueryDevice && o.Target == "uhw_out" },
	"`SOURCE_QPN` in `QP_CREATE`, without `CAP_NET_RAW`": func(o outcome) bool { return o.Target == "create_qp_source_qpn" },
	"`GET_CONTEXT` inside `INVOKE_WRITE`": func(o outcome) bool {
		return o.Verb.Op == abi.OpGetContext && o.Encoding == verbgen.InvokeWrite
	},
}

func (o outcome) hitsRefusedAttr() bool {
	return slices.ContainsFunc(o.Verb.Attrs, func(a abi.Attr) bool { return a.Refusal != "" && verbgen.AttrName(&a) == o.Target })
}

// difference is a row of the manual's table of differences.
type difference struct {
	request                 string
	linux, sandbox, kernels []string
}

func (d difference) explains(o outcome) bool {
	return requests[d.request](o) && slices.Contains(d.linux, o.linux) && slices.Contains(d.sandbox, o.sandbox)
}

func documentedDifferences(t *testing.T) (rows []difference) {
	manual, err := os.ReadFile("../../docs/errors.md")
	require.NoError(t, err)
	_, table, _ := strings.Cut(string(manual), "| Request | Linux | Sandbox | Seen on | Reason |\n|---|---|---|---|---|\n")
	table, _, _ = strings.Cut(table, "\n\n")
	for line := range strings.Lines(table) {
		cells := strings.Split(strings.Trim(line, "| \n"), " | ")
		require.Len(t, cells, 5, "a row needs its reason: %s", line)
		require.NotNil(t, requests[cells[0]], "the test does not know the row %q", cells[0])
		rows = append(rows, difference{cells[0], strings.Split(cells[1], ", "), strings.Split(cells[2], ", "), strings.Split(cells[3], ", ")})
	}
	require.Len(t, rows, len(requests), "the manual lacks a row")
	return rows
}
