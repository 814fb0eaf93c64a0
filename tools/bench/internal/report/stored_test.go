package report

import (
	"encoding/json"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/result"
)

// The file was written by the release that had version 1 of the format.
func TestVersion1OpensWhole(t *testing.T) {
	const path = "testdata/results-v1.json"
	r, err := result.Load(path)
	require.NoError(t, err)
	stored, err := os.ReadFile(path)
	require.NoError(t, err)
	loaded, err := json.Marshal(r)
	require.NoError(t, err)
	assert.JSONEq(t, string(stored), string(loaded))

	var text strings.Builder
	require.NoError(t, Text(&text, Tables(r)...))
	require.NotEmpty(t, r.Measures)
	for _, m := range r.Measures {
		assert.Contains(t, text.String(), m.Name)
	}
	assert.NoError(t, HTML(io.Discard, r))
	assert.NoError(t, Benchstat(io.Discard, r))
}
