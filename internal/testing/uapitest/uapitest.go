// Package uapitest holds sizes, offsets and constants against the headers of the
// lab's kernels, by having a C compiler assert each one.
package uapitest

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/lab"
)

// Facts maps C expressions to the values that Go code gives them.
type Facts map[string]uint64

// SizeOf returns the expression for a struct's size.
func SizeOf(tag string) string { return "sizeof(struct " + tag + ")" }

// OffsetOf returns the expression for a member's offset.
func OffsetOf(tag, member string) string { return "offsetof(struct " + tag + ", " + member + ")" }

// Member adds a member's offset and size.
func (f Facts) Member(tag, member string, offset, size int) {
	f[OffsetOf(tag, member)] = uint64(offset)
	f["sizeof(((struct "+tag+" *)0)->"+member+")"] = uint64(size)
}

// Check fails the test unless every fact holds on the newest kernel. An older one
// may lack a name, have a shorter struct or reserve more, but not disagree otherwise.
// Each header is a name, or a pattern among the kernel's headers.
func Check(t *testing.T, facts Facts, headers ...string) {
	t.Helper()
	for _, kernel := range lab.Kernels {
		require.Empty(t, Contradictions(t, kernel, facts, headers...), "kernel %s", kernel)
	}
}

var (
	errorLine   = regexp.MustCompile(`(?m)^(.*?):(\d+):\d+: (?:fatal )?error: (.*)$`)
	wholeStruct = regexp.MustCompile(`^sizeof\(struct \w+\)$`)
)

// Contradictions returns the compiler's objections to facts, for one kernel.
func Contradictions(t *testing.T, kernel string, facts Facts, headers ...string) []string {
	t.Helper()
	image, err := lab.Open(t.Context())
	require.NoError(t, err)
	include, newest := image.Headers(kernel), kernel == lab.Kernels[len(lab.Kernels)-1]

	var source strings.Builder
	for _, header := range append(headers, "stddef.h") {
		paths, _ := filepath.Glob(filepath.Join(include, header))
		if len(paths) == 0 {
			paths = []string{header}
		}
		for _, path := range paths {
			fmt.Fprintf(&source, "#include <%s>\n", path)
		}
	}
	source.WriteString("#line 1 \"facts\"\n")
	expressions := slices.Sorted(maps.Keys(facts))
	for _, expression := range expressions {
		relation := "=="
		if !newest && wholeStruct.MatchString(expression) {
			relation = "<="
		}
		fmt.Fprintf(&source, "_Static_assert((%s) %s %dULL, \"\");\n", expression, relation, facts[expression])
	}
	cc := image.CC(t.Context(), "-I", include, "-fsyntax-only", "-ftrack-macro-expansion=0", "-x", "c", "-")
	cc.Stdin = strings.NewReader(source.String())
	output, err := cc.CombinedOutput()
	errs := errorLine.FindAllStringSubmatch(string(output), -1)
	require.True(t, err == nil || len(errs) > 0, "%v: %s", err, output)

	var objections []string
	for _, e := range errs {
		require.Equal(t, "facts", e[1], "%s", output)
		line, _ := strconv.Atoi(e[2])
		expression := expressions[line-1]
		if newest || strings.Contains(e[3], "assertion failed") && !strings.Contains(expression, "reserved") {
			objections = append(objections, fmt.Sprintf("%s is not %d: %s", expression, facts[expression], e[3]))
		}
	}
	return objections
}
