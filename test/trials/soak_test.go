//go:build lab

package trials

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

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
	// regionsPerQP is the client's ratio.
	regionsPerQP = 10
)

// sentryTime returns the CPU time that the Sentry has used.
func (s sandbox) sentryTime(t *testing.T) time.Duration {
	t.Helper()
	_, stat, _ := strings.Cut(s.sentryFile(t, "stat"), ") ")
	fields := strings.Fields(stat)
	return time.Duration(atoi(t, fields[11])+atoi(t, fields[12])) * 10 * time.Millisecond
}

func TestSoak(t *testing.T) {
	rig.LabOnly(t)
	rig.Thorough(t)
	before := rig.Resources(t)
	s := startSandbox(t, rig.Config{MemoryLimit: 1024 * mib})
	// Fills gVisor's own caches.
	warm := await(t, s.Exec(t, "trial"))
	warm.Do(t, "churn", 100)
	warm.CloseStdin()
	warm.Succeed(t)
	idle := s.footprint(t)

	// soak runs work on a context that is open before and after it.
	soak := func(t *testing.T, work func(c client, start footprint)) {
		c := await(t, s.Exec(t, "trial"))
		c.Do(t, "churn", 100)
		start := s.footprint(t)
		work(c, start)
		s.footprint(t).assertBackAt(t, start, footprint{heap: heapSlack, mappings: maxIdleMappings})
		c.CloseStdin()
		c.Succeed(t)
	}

	t.Run("registrations", func(t *testing.T) {
		soak(t, func(c client, _ footprint) {
			for left := amount(1000, 100_000); left > 0; left -= churnStep {
				c.Do(t, "churn", min(left, churnStep))
			}
		})
	})

	t.Run("ten times the regions and queue pairs", func(t *testing.T) {
		usual := amount(10, 100)
		soak(t, func(c client, start footprint) {
			// grow returns the Sentry's CPU time and heap for each queue pair and its regions.
			grow := func(qps int) (time.Duration, int) {
				began := s.sentryTime(t)
				c.Do(t, "scale", qps)
				cpu := (s.sentryTime(t) - began) / time.Duration(qps)
				heap := (s.footprint(t).heap - start.heap) / qps
				t.Logf("%d queue pairs and %d regions: %v of CPU and %d bytes of heap for each %d objects", qps, qps*regionsPerQP, cpu, heap, 1+regionsPerQP)
				c.Do(t, "scale", 0)
				return cpu, heap
			}
			usualCPU, usualHeap := grow(usual)
			cpu, heap := grow(10 * usual)
			// The quick form is too small to measure. A cost that grew with the
			// number of objects would show as a factor near ten.
			if *long {
				assert.Less(t, cpu, 3*usualCPU)
				assert.Less(t, heap, 2*usualHeap)
			}
		})
	})

	s.waitEmpty(t)
	rig.WaitResources(t, before)
	s.footprint(t).assertBackAt(t, idle, footprint{heap: heapSlack})
}
