//go:build lab

package rdma_test

import (
	_ "embed"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

//go:embed testdata/suite.py
var suiteRunner string

// racyTest fails now and then under runc too, so it says nothing about the sandbox. The
// verbs client resizes a queue without the race.
const racyTest = "test_cq.CQTest.test_resize_cq"

// listedDifferences are the tests that meet a difference which docs/compatibility.md lists,
// each with the text by which it shows.
var listedDifferences = map[string]string{
	// SHM_HUGETLB needs no pool, and this test wants it to fail when it sees none.
	"test_mlx5_huge_page.ResourcesOnHugePageTest.test_obj_on_huge": "PyverbsRDMAError not raised",
}

type suiteResult struct{ name, outcome, output string }

// runSuite runs the named tests of rdma-core's suite, or all that suit the device.
func runSuite(t *testing.T, runtime rig.Runtime, names ...string) []suiteResult {
	t.Helper()
	config := rig.Config{Runtime: runtime, Flags: []string{"--rdmaproxy-devx", "--net-raw", "--rdmaproxy-odp"}}
	p := rig.Start(t, config, append([]string{"python3", "-c", suiteRunner}, names...)...).Init
	require.Zero(t, p.WaitFor(t, 10*rig.Patience), "%s", p)
	var results []suiteResult
	for _, m := range regexp.MustCompile(`(?ms)(.*?)^result (\S+) (\w+)`).FindAllStringSubmatch(p.Output(), -1) {
		results = append(results, suiteResult{name: m[2], outcome: m[3], output: m[1]})
	}
	return results
}

// TestRDMACoreSuite wants each test that passes under runc to pass in a sandbox, or to
// meet a listed difference.
func TestRDMACoreSuite(t *testing.T) {
	rig.Thorough(t)
	compareSuite(t, 90)
}

func TestRDMACoreSuiteOfPaging(t *testing.T) {
	if rig.SoftRoCE() {
		rig.OnKernel(t, newerKernel)
	}
	rig.Thorough(t)
	compareSuite(t, 6, "test_odp")
}

func compareSuite(t *testing.T, enough int, modules ...string) {
	var wanted []string
	for _, result := range runSuite(t, rig.Runc, modules...) {
		// Those need a host that lets a card's fault wait.
		implicit := strings.Contains(result.name, "implicit") && rig.Kernel() != "7.3"
		if result.outcome == "passed" && result.name != racyTest && !implicit {
			wanted = append(wanted, result.name)
		}
	}
	require.Greater(t, len(wanted), enough, "too few tests pass under runc for the comparison to mean much")

	results := runSuite(t, rig.Runsc, wanted...)
	require.Len(t, results, len(wanted))
	passed := 0
	for _, result := range results {
		if sign, listed := listedDifferences[result.name]; listed {
			assert.Contains(t, result.output, sign, "%s %s in the sandbox", result.name, result.outcome)
		} else if result.outcome == "passed" {
			passed++
		} else {
			t.Errorf("%s passed under runc, and %s in the sandbox:%s", result.name, result.outcome, result.output)
		}
	}
	t.Logf("%d of the %d tests that pass under runc pass in the sandbox", passed, len(wanted))
}
