//go:build lab

package cards

import (
	_ "embed"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

//go:embed testdata/walk.py
var walk string

// view holds what a container is told, by what it asked.
type view map[string]string

func parseView(t *testing.T, output string) view {
	t.Helper()
	v := make(view)
	for line := range strings.Lines(output) {
		what, value, ok := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		require.True(t, ok, line)
		v[what] = value
	}
	return v
}

// assertSame fails at each difference that none of listed explains.
func assertSame(t *testing.T, underRunc, inSandbox view, listed []difference) {
	t.Helper()
	all := maps.Clone(underRunc)
	maps.Copy(all, inSandbox)
	patterns := make([]*regexp.Regexp, len(listed))
	for i, d := range listed {
		patterns[i] = regexp.MustCompile("^(?:" + d.pattern + ")$")
	}
	same := 0
	for _, what := range slices.Sorted(maps.Keys(all)) {
		outcome := what + " => " + inSandbox[what]
		if underRunc[what] == inSandbox[what] {
			same++
		} else if !slices.ContainsFunc(patterns, func(p *regexp.Regexp) bool { return p.MatchString(outcome) }) {
			t.Errorf("%.200s, and under runc %.100s", outcome, underRunc[what])
		}
	}
	t.Logf("%d of %d answers are the same", same, len(all))
	assert.Greater(t, same, len(all)/2)
}

func TestSameViewAsUnderRunc(t *testing.T) {
	config := rig.Config{MemoryLimit: 1024 * mib, Devices: rig.Nodes(t, roce, otherRoCE, infiniBand, efa, otherEFA, everything)}
	start := func(runtime rig.Runtime, flags ...string) *rig.Container {
		config.Runtime, config.Flags = runtime, flags
		return rig.Start(t, config)
	}
	runc, plain, devx := start(rig.Runc), start(rig.Runsc, withoutDEVX...), start(rig.Runsc)

	t.Run("sysfs and netlink", func(t *testing.T) {
		inSandbox := parseView(t, plain.Run(t, "python3", "-c", walk))
		assertSame(t, parseView(t, runc.Run(t, "python3", "-c", walk)), inSandbox, discoveryDifferences)

		// NVSHMEM tells which card is nearest by these paths.
		var bridges []string
		for _, device := range []string{roce, otherRoCE} {
			onHost, err := filepath.EvalSymlinks("/sys/class/infiniband/" + device + "/device")
			require.NoError(t, err)
			function := filepath.Base(onHost)
			assert.Equal(t, onHost, inSandbox["/sys/class/pci_bus/"+function[:len("0000:00")]+"/device/"+function])
			bridges = append(bridges, filepath.Dir(onHost))
		}
		assert.NotEqual(t, bridges[0], bridges[1])
	})
	underRunc := parseView(t, runc.Run(t, "queries"))
	t.Run("verbs", func(t *testing.T) {
		assertSame(t, underRunc, parseView(t, plain.Run(t, "queries")), slices.Concat(verbDifferences, differencesWithoutDEVX))
		assert.Empty(t, proxyWarnings(plain))
		assert.Regexp(t, `(?m)^I.*declined GET_CONTEXT: the runtime has --rdmaproxy-devx=off`, plain.Log())
		assert.NotContains(t, plain.Control(t, "rdma", "stats", plain.ID), "policy")
	})
	t.Run("verbs with DEVX", func(t *testing.T) {
		assertSame(t, underRunc, parseView(t, devx.Run(t, "queries")), verbDifferences)
		assert.Empty(t, proxyWarnings(devx))
	})
}

// With these flags the host would give a DEVX context the Sentry's right to send raw packets.
func TestDEVXNeedsTheTasksCapability(t *testing.T) {
	c := rig.Start(t, rig.Config{Flags: append([]string{"--net-raw"}, fullDEVX...)})
	assert.Equal(t, "ok", parseView(t, c.Run(t, "queries"))[roce+" mlx5dv_open_device"])
	assert.Equal(t, "EOPNOTSUPP", parseView(t, c.Run(t, "setpriv", "--bounding-set=-net_raw", "queries"))[roce+" mlx5dv_open_device"])
	assert.Contains(t, c.Log(), "DEVX needs CAP_NET_RAW")
}

func TestDEVXEventFDsAreBounded(t *testing.T) {
	assert.Equal(t, "1024, then ENOMEM\n", rig.Start(t, rig.Config{}).Run(t, "eventfds"))
}
