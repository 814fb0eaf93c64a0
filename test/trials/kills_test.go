//go:build lab

package trials

import (
	"flag"
	"math/rand/v2"
	"strconv"
	"syscall"
	"testing"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

var seed = flag.Uint64("seed", 1, "seed for the moments of the kills")

// maxKillDelay spans many rounds of the victim's own verbs.
const maxKillDelay = 100 * time.Millisecond

func inPod(root string) rig.Config {
	annotations := map[string]string{"io.kubernetes.cri.container-type": "sandbox"}
	if root != "" {
		annotations = map[string]string{"io.kubernetes.cri.container-type": "container", "io.kubernetes.cri.sandbox-id": root}
	}
	return rig.Config{Edit: func(spec *specs.Spec) { spec.Annotations = annotations }}
}

func TestKills(t *testing.T) {
	rig.LabOnly(t)
	rig.Slow(t)
	before := rig.Resources(t)
	native := rig.Start(t, rig.Config{Runtime: rig.Native})
	writer := await(t, native.Exec(t, "trial"))
	pod := startSandbox(t, inPod(""))
	random, kills := rand.New(rand.NewPCG(*seed, 0)), 0

	// strike has the writer flood a child of victim's, and calls kill while the
	// canary takes and checks fresh pages.
	strike := func(t *testing.T, victim, canary client, kill func()) {
		victim.Do(t, "accept", writer.Ask(t, "aim", victim.Ask(t, "victim")))
		writer.Do(t, "flood")
		victim.Do(t, "hit")
		canary.Do(t, "canary")
		writer.Do(t, "flooding")
		time.Sleep(time.Duration(random.Int64N(int64(maxKillDelay))))
		kill()
		canary.Do(t, "clean")
		kills++
	}

	t.Run("process", func(t *testing.T) {
		for range amount(8, 188) {
			strike(t, pod.client, pod.client, func() { pod.Do(t, "kill") })
			pod.waitHostUnpinned(t)
		}
	})
	t.Run("container", func(t *testing.T) {
		for range amount(1, 8) {
			c := rig.New(t, inPod(pod.ID), "trial")
			c.Root = pod.Root
			victim := await(t, rig.Spawn(t, c.Command("run", "--bundle", c.Bundle, c.ID)))
			strike(t, victim, pod.client, func() {
				c.Control(t, "kill", "--all", c.ID, "KILL")
				assert.Equal(t, 128+int(syscall.SIGKILL), victim.Wait(t))
			})
			pod.waitHostUnpinned(t)
		}
	})
	pod.waitEmpty(t)
	pod.Do(t, "transfer")

	// The Sentry's pages go back to the host, so that is where the canary sits.
	t.Run("Sentry", func(t *testing.T) {
		for i := range amount(1, 4) {
			s := pod
			if i > 0 {
				s = startSandbox(t, rig.Config{})
			}
			strike(t, s.client, writer, func() {
				require.NoError(t, syscall.Kill(s.PID(t), syscall.SIGKILL))
				assert.NotZero(t, s.Wait(t))
			})
			s.Delete(t)
		}
	})

	assert.Equal(t, strconv.Itoa(kills), writer.Ask(t, "errors"))
	writer.Do(t, "transfer")
	writer.CloseStdin()
	writer.Succeed(t)
	rig.WaitResources(t, before)
	t.Logf("%d kills with seed %d", kills, *seed)
}
