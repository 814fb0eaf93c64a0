//go:build lab

package trials

import (
	"maps"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

var verbsMetric = regexp.MustCompile(`(?m)^\w*rdma_verbs_total\{.*verb="(\w+)".*\} (\d+)`)

// countVerbs returns how many requests of each verb have entered the proxy,
// whatever became of them.
func countVerbs(t *testing.T, c *rig.Container) map[string]int {
	t.Helper()
	counts := make(map[string]int)
	for _, match := range verbsMetric.FindAllStringSubmatch(c.Control(t, "export-metrics", c.ID), -1) {
		counts[match[1]] += atoi(t, match[2])
	}
	require.NotZero(t, counts["reg_mr"])
	return counts
}

func TestReceivingNeverEntersTheProxy(t *testing.T) {
	rig.LabOnly(t)
	rig.Slow(t)
	const messages = 50
	c := rig.Start(t, rig.Config{}, "peer")
	inside, outside := client{Process: c.Init}, client{Process: rig.Start(t, rig.Config{Runtime: rig.Native}, "peer").Init}
	insideEnd, outsideEnd := inside.Answer(t), outside.Answer(t)
	inside.Do(t, outsideEnd)
	outside.Do(t, insideEnd)
	c.PID(t)
	transfer := func(from, to client, pattern int) {
		from.Do(t, "fill", pattern)
		to.Send(t, strings.Repeat("receive wait ", messages))
		from.Send(t, strings.Repeat("send ", messages))
		for range messages {
			require.Equal(t, []string{"ok", "ok", "ok"}, []string{to.Answer(t), to.Answer(t), from.Answer(t)})
		}
		to.Do(t, "check", pattern)
	}

	before := countVerbs(t, c)
	transfer(outside, inside, 1)
	assert.Equal(t, before, countVerbs(t, c))

	// The count would notice: Soft-RoCE rings its doorbell with a system call.
	transfer(inside, outside, 2)
	want := maps.Clone(before)
	want["post_send"] += messages
	assert.Equal(t, want, countVerbs(t, c))
}
