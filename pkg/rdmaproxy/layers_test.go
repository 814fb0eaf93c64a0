package rdmaproxy

import (
	"go/build"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestImportsRunOneWay(t *testing.T) {
	const module = "github.com/rdmaproxy/rdmaproxy/"
	layers := [][]string{{"refusal"}, {"pin", "reach", "shadow"}, {"account", "driver"}, {"paging"}, {"verbs", "cm", "gpu"}}
	layerOf := func(name string) int {
		return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, name) })
	}
	entries, err := os.ReadDir(".")
	require.NoError(t, err)
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		own := layerOf(entry.Name())
		require.GreaterOrEqual(t, own, 0, "%s has no layer", entry.Name())
		pkg, err := build.ImportDir(entry.Name(), 0)
		require.NoError(t, err)
		for _, path := range pkg.Imports {
			if name, inEngine := strings.CutPrefix(path, module+"pkg/rdmaproxy/"); inEngine {
				assert.Less(t, layerOf(name), own, "%s imports %s", entry.Name(), name)
			} else {
				assert.NotRegexp(t, "/pkg/sentry/|/runsc/|/pkg/topology|"+module+"pkg/rdmaproxy$", path, entry.Name())
			}
		}
	}
}
