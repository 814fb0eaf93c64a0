package main

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite testdata/seams")

// A seam is a kind of call in gVisor, each of which a patch must either hook or not need to.
// A newer gVisor can add one, and the patch would still apply.
type seam struct {
	patch, dir string
	// callers and callees are patterns for the names of functions, and for the calls in them.
	callers, callees string
	// duty is what a new call would need.
	duty string
}

var seams = []seam{
	{"30-pinning", "pkg/sentry/mm", ".", `\.(Allocate|Translate|forkCopyPMALocked)$`, "memory that Pin or Fork commits must first pass the CommitGate or AdmitForkCopy"},
	{"30-pinning", "pkg/sentry", "Translate$", `\.(Allocate|Fill)$`, "memory that a translation commits must first pass the CommitGate"},
	{"31-device-mappings", "pkg/sentry/mm", ".", `\.(unmapASLocked|as\.Unmap|as\.MapFile)$`, "a live mapping of a DriverFile must not be dropped, or made anew"},
	{"32-hugetlb", "pkg/sentry/mm", ".", `\.vmas\.(Isolate|Split|LowerBoundSegmentSplit)\w*$|\.removeVMAsLocked$`, "a vma must not be split inside a hugetlbfs page"},
	{"32-hugetlb", "pkg/sentry/fsimpl/gofer", ".", `\.mmapFile\.SetFD$`, "a regular file's fd must be set with setMMapFile"},
	{"33-pinned-huge-pages", "pkg/sentry", ".", `\.(Decommit|decommit\w*|[mM]anuallyZero)$`, "a page that is pinned must keep its contents and its frame"},
	{"40-nvproxy-pins", "pkg/sentry/devices/nvproxy", ".", `^unix\.(Raw)?Syscall6?$|^unix\.Close$|\.Pin$`, "the extension must see each ioctl, pin and close"},
	{"36-watched-mappings", "pkg/sentry/mm", ".", `\.(pmas\.Remove\w*|vmas\.(Insert|Remove)\w*|unmapASLocked)$`, "a change of a range's pages or rights must be told to noteChange"},
}

// calls returns a line for each of the seam's calls in gVisor as upstream has it.
func (s seam) calls(t *testing.T, upstream string) (lines []string) {
	callers, callees := regexp.MustCompile(s.callers), regexp.MustCompile(s.callees)
	require.NoError(t, filepath.WalkDir(filepath.Join(upstream, s.dir), func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_autogen.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, declaration := range file.Decls {
			function, ok := declaration.(*ast.FuncDecl)
			if !ok || !callers.MatchString(function.Name.Name) {
				continue
			}
			for node := range ast.Preorder(function) {
				if call, ok := node.(*ast.CallExpr); ok && callees.MatchString(types.ExprString(call.Fun)) {
					lines = append(lines, fmt.Sprintf("%s: %s calls %s\n", path[len(upstream)+1:], function.Name, types.ExprString(call.Fun)))
				}
			}
		}
		return nil
	}))
	return lines
}

func TestNoPatchMissesANewPath(t *testing.T) {
	upstream, err := downloadGVisor()
	require.NoError(t, err)
	for i, s := range seams {
		calls := s.calls(t, upstream.Dir)
		require.NotEmpty(t, calls, s.patch)
		slices.Sort(calls)
		path := fmt.Sprintf("testdata/seams/%d-%s.txt", i, s.patch[3:])
		if *update {
			require.NoError(t, os.WriteFile(path, []byte(strings.Join(calls, "")), 0o644))
		}
		reviewed, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, string(reviewed), strings.Join(calls, ""), "%s. Check patch %s, and then pass -update.", s.duty, s.patch)
	}
}
