//go:build lab && nccl

package cards

import (
	"debug/elf"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// ncclLibrary is where "make test-nccl" puts it.
const ncclLibrary = "/opt/lab/libnccl.so.2"

// transportOffset finds the table of the InfiniBand transport, which NCCL does not export.
func transportOffset(t testing.TB) string {
	library, err := elf.Open(ncclLibrary)
	require.NoError(t, err)
	defer library.Close()
	symbols, err := library.Symbols()
	require.NoError(t, err)
	i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "ncclNetIb" })
	require.GreaterOrEqual(t, i, 0)
	return fmt.Sprint(symbols[i].Value)
}

func TestNCCL(t *testing.T) {
	argv := []string{"nccl", ncclLibrary, transportOffset(t)}
	for _, l := range []link{{roce, otherRoCE}, {infiniBand, infiniBand}} {
		if l.server != roce && !rig.IsThorough() {
			break
		}
		converse := func(t *testing.T, config rig.Config) []string {
			// The cards' interfaces carry no TCP.
			config.GPU, config.Binds, config.Env = true, []string{ncclLibrary}, []string{"NCCL_SOCKET_IFNAME=lo", "NCCL_DEBUG=WARN"}
			server, client := l.start(t, config)
			chosen := l.converse(t, server, client, argv...)
			assert.Empty(t, slices.Concat(proxyWarnings(server), proxyWarnings(client)))
			return chosen
		}
		underRunc := converse(t, rig.Config{Runtime: rig.Runc})
		t.Log(underRunc)
		require.Contains(t, underRunc[0], "IB "+l.server+":1 at /sys/devices/pci")
		rules := []string{"--rdmaproxy-traffic-classes=0", "--rdmaproxy-service-levels=0", "--rdmaproxy-pkeys=0xffff"}
		if l.server == roce {
			rules = append(rules[:2], "--rdmaproxy-peers=10.79.0.0/24", "--rdmaproxy-sources=own")
		}
		for name, config := range map[string]rig.Config{"systrap": {}, "kvm": {Platform: "kvm"}, "no DEVX": {Flags: withoutDEVX}, "confined": {Flags: rules}} {
			t.Run(l.server+"/"+name, func(t *testing.T) {
				if name != "confined" {
					rig.Thorough(t)
				}
				assert.Equal(t, underRunc, converse(t, config))
			})
		}
	}
}

// BenchmarkNCCL reports the speed of 4 MiB messages in a sandbox, against runc's. The
// least and the most of seven pairs bound the median with over 95% confidence.
func BenchmarkNCCL(b *testing.B) {
	const pairs = 7
	argv := []string{"nccl", ncclLibrary, transportOffset(b)}
	start := func(config rig.Config) func(count int) float64 {
		config.GPU, config.Binds, config.Env = true, []string{ncclLibrary}, []string{"NCCL_SOCKET_IFNAME=lo"}
		server, client := link{roce, otherRoCE}.start(b, config)
		first, second := rig.Introduce(b, server.Exec(b, argv...), client.Exec(b, argv...))
		_, _ = first.Answer(b), second.Answer(b)
		return func(count int) float64 {
			first.Send(b, fmt.Sprint(count))
			seconds, err := strconv.ParseFloat(second.Ask(b, count), 64)
			require.NoError(b, err)
			first.Answer(b)
			return seconds
		}
	}
	underRunc := start(rig.Config{Runtime: rig.Runc})
	count := int(2 / (underRunc(10) / 10))
	for _, platform := range rig.Platforms() {
		inSandbox := start(rig.Config{Platform: platform})
		var ratios []float64
		for range pairs {
			ratios = append(ratios, underRunc(count)/inSandbox(count))
		}
		slices.Sort(ratios)
		for name, ratio := range map[string]float64{"least": ratios[0], "median": ratios[pairs/2], "most": ratios[pairs-1]} {
			b.ReportMetric(ratio, platform+"-"+name)
		}
	}
	b.ReportMetric(float64(count*4<<20)/underRunc(count)/1e6, "runc-MB/s")
}
