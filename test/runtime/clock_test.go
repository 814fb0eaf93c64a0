//go:build lab

package runtime

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// gVisor's tick, which drives these clocks, stops beside a thread that only polls.
func TestCPUClocksRunWhileAThreadPolls(t *testing.T) {
	rig.OnKernel(t, kernel)
	var elapsed, thread, process float64
	_, err := fmt.Sscan(rig.Run(t, rig.Config{}, "cpu_clocks"), &elapsed, &thread, &process)
	require.NoError(t, err)
	for _, charged := range []float64{thread, process} {
		assert.Greater(t, charged, elapsed/4, "the missed ticks are charged")
		assert.Less(t, charged, elapsed*1.25, "and only once")
	}
}
