//go:build lab

// Package errno_test sends malformed requests under runc and in a sandbox, and
// holds the answers that differ against docs/errors.md.
package errno_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

func startClient(t *testing.T, runtime rig.Runtime) *rig.Process {
	self, err := os.Executable()
	require.NoError(t, err)
	return rig.Start(t, rig.Config{
		Runtime: runtime, Binds: []string{filepath.Dir(self)}, Env: []string{nodeVariable + "=" + rig.Nodes(t, rig.Device())[0]},
		// A sandbox has this capability only with --net-raw.
		DropCaps: []string{"CAP_NET_RAW"},
	}, self).Init
}

// answers waits for a client, and returns its answers in order.
func answers(t *testing.T, client *rig.Process) (answers []string) {
	for _, match := range regexp.MustCompile(`(?m)^= (\w+)$`).FindAllStringSubmatch(client.Succeed(t), -1) {
		answers = append(answers, strings.Replace(match[1], "ENOTSUP", "EOPNOTSUPP", 1))
	}
	return answers
}

func outcomes(t *testing.T) (all []outcome) {
	underRunc, inSandbox := startClient(t, rig.Runc), startClient(t, rig.Runsc)
	linux, sandbox := answers(t, underRunc), answers(t, inSandbox)
	for _, form := range verbgen.Forms(rxeTable()) {
		for _, spoiler := range casesOf(form) {
			all = append(all, outcome{Form: form, Spoiler: spoiler})
		}
	}
	require.Equal(t, [2]int{len(all), len(all)}, [2]int{len(linux), len(sandbox)}, "answers under runc and in the sandbox")
	lacking := false
	for i := range all {
		o := &all[i]
		if o.Mistake == unspoiled.Mistake {
			lacking = linux[i] == "EOPNOTSUPP" || linux[i] == "EPROTONOSUPPORT"
		}
		o.linux, o.sandbox, o.lacking = linux[i], sandbox[i], lacking
	}
	return all
}

func TestSameAnswersAsLinux(t *testing.T) {
	rig.LabOnly(t)
	if !rig.IsThorough() {
		rig.OnKernel(t, "7.3")
	}
	differences := documentedDifferences(t)
	seen := make(map[string]int)
	var malformed, rejectedAlike int
	var unexplained []string
	for _, o := range outcomes(t) {
		if o.Mistake != unspoiled.Mistake {
			malformed++
		}
		if o.linux == o.sandbox {
			if o.linux != "ok" && !o.lacking {
				rejectedAlike++
			}
		} else if i := slices.IndexFunc(differences, func(d difference) bool { return d.explains(o) }); i >= 0 {
			seen[differences[i].request]++
		} else {
			unexplained = append(unexplained, fmt.Sprintf("%v, %v: Linux %s, sandbox %s", o.Form, o.Spoiler, o.linux, o.sandbox))
		}
	}
	if len(unexplained) > 0 {
		t.Errorf("the manual does not list %d differences:\n%s", len(unexplained), strings.Join(unexplained[:min(len(unexplained), 50)], "\n"))
	}
	for _, d := range differences {
		assert.Equal(t, slices.Contains(d.kernels, rig.Kernel()), seen[d.request] > 0, "whether this kernel shows the row %q", d.request)
		t.Logf("%4d differ: %s", seen[d.request], d.request)
	}
	t.Logf("%d malformed requests; %d requests get the same error from a verb that the host has", malformed, rejectedAlike)
	assert.GreaterOrEqual(t, rejectedAlike, 1000)
}
