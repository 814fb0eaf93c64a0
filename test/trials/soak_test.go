//go:build lab

package trials

import (
	"testing"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

const (
	// heapSlack is what the Sentry's heap varies by. In the long form, a leak of
	// 11 bytes for each registration would exceed it.
	heapSlack = mib
	// maxIdleMappings is what the cache of mirrors may hold: 32 mirrors, of up to
	// nine pieces in the client's arena.
	maxIdleMappings = 32 * 9
	// churnStep is few enough registrations to end within the rig's patience.
	churnStep = 2000
)

func TestSoak(t *testing.T) {
	onOneKernel(t)
	s := startSandbox(t, rig.Config{MemoryLimit: 1024 * mib})
	// The context is open before and after, so that its leaks stay in sight.
	c := await(t, s.Exec(t, "trial"))
	c.do(t, "churn", 100)
	start := s.footprint(t)
	for left := amount(1000, 100_000); left > 0; left -= churnStep {
		c.do(t, "churn", min(left, churnStep))
	}
	s.footprint(t).assertBackAt(t, start, footprint{heap: heapSlack, mappings: maxIdleMappings})
	c.CloseStdin()
	c.Succeed(t)
}
