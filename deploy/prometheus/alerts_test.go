//go:build image

package prometheus_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/lab"
)

func TestAlerts(t *testing.T) {
	image, err := lab.Open(t.Context())
	require.NoError(t, err)
	for _, args := range [][]string{
		{"check", "rules", "--lint=all", "--lint-fatal", "alerts.yaml"},
		{"test", "rules", "testdata/alerts_test.yaml"},
	} {
		out, err := image.Command(t.Context(), "/usr/bin/promtool", args...).CombinedOutput()
		require.NoError(t, err, "promtool %v:\n%s", args, out)
	}
}
