//go:build lab

package trials

import (
	"testing"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

func TestRaces(t *testing.T) {
	rig.LabOnly(t)
	rig.Slow(t)
	before := rig.Resources(t)
	s := startSandbox(t, rig.Config{})
	for _, race := range []string{"reused_handles", "guessed_handles", "against_munmap", "against_fork", "against_close", "rewritten_request"} {
		if !t.Run(race, func(t *testing.T) { s.Do(t, race, amount(100, 500)) }) {
			return
		}
	}
	s.waitEmpty(t)
	rig.WaitResources(t, before)
}
