package cmd

import (
	"flag"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/runsc/config"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
)

// These tests hold the manual to the code. test/runtime does so for the metrics.

const referencePage = "../../docs/reference.md"

func fileText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// captures returns what the one group of pattern matches in text, each time.
func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestReferenceListsFlagsAndAnnotations(t *testing.T) {
	page := fileText(t, referencePage)
	flags := captures(`^\+\s*flagSet\.\w+\((?:new\S+ )?"([\w-]+)"`, fileText(t, "../patches/02-flags.patch"))
	require.NotEmpty(t, flags)
	assert.ElementsMatch(t, flags, captures("^\\| `--([\\w-]+)`", page))
	assert.Contains(t, page, "| `"+config.PinLimitAnnotation+"` |")
}

func TestReferenceListsCommands(t *testing.T) {
	page := fileText(t, referencePage)
	var names []string
	for _, c := range commands {
		names = append(names, c.Name())
		set := flag.NewFlagSet(c.Name(), flag.ContinueOnError)
		c.SetFlags(set)
		var flags []string
		set.VisitAll(func(f *flag.Flag) { flags = append(flags, f.Name) })
		cell := captures("^\\| `runsc rdma "+c.Name()+"[^|]*\\|([^|]*)", page)
		assert.ElementsMatch(t, flags, captures("`--([\\w-]+)", strings.Join(cell, "")), c.Name())
	}
	assert.ElementsMatch(t, names, captures("^\\| `runsc rdma (\\w+)", page))
}

func TestReferenceListsStatsFields(t *testing.T) {
	page := fileText(t, referencePage)
	for _, value := range []any{api.Stats{}, api.ContainerStats{}, api.Process{}, api.Region{}} {
		for _, field := range reflect.VisibleFields(reflect.TypeOf(value)) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); !field.Anonymous {
				assert.True(t, strings.Contains(page, "`"+name+"`"), "the page lacks %T.%s", value, field.Name)
			}
		}
	}
}

func TestManualExplainsEachLimit(t *testing.T) {
	page := fileText(t, "../../docs/memory.md")
	for _, reason := range refusal.Reasons() {
		assert.True(t, strings.Contains(page, "`"+string(reason)+"`"), "the page lacks the limit %s", reason)
	}
}
