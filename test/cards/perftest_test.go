//go:build lab

package cards

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/node"
	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

const (
	writes, writeSize = 200, 65536
	resultRow         = `(?m)^ *65536 +200 `
)

func writeBandwidth(device, port string) []string {
	argv := strings.Fields(fmt.Sprintf("ib_write_bw -F -d %s -x %s -p %s -n %d -s %d", device, rig.GIDOf(device), port, writes, writeSize))
	if device == efa {
		argv = append(argv, "-c", "SRD")
	}
	return argv
}

func TestWriteBandwidth(t *testing.T) {
	for _, platform := range rig.FewPlatforms() {
		config := rig.Config{Platform: platform, MemoryLimit: 1024 * mib, Devices: rig.Nodes(t, roce, otherRoCE, infiniBand, efa)}
		server, client := rig.Start(t, config), rig.Start(t, config)
		for _, l := range []link{{roce, otherRoCE}, {infiniBand, infiniBand}, {efa, efa}} {
			t.Run(platform+"/"+l.server, func(t *testing.T) {
				l.assertCarries(t, writes*writeSize, func() {
					port := rig.Port()
					listener := server.Exec(t, writeBandwidth(l.server, port)...)
					server.WaitListening(t, listener, port)
					assert.Regexp(t, resultRow, client.Run(t, append(writeBandwidth(l.client, port), "127.0.0.1")...))
					listener.Succeed(t)
				})
			})
		}
		assert.Empty(t, slices.Concat(proxyWarnings(server), proxyWarnings(client)))
	}
}

// The pods have the pod network, and runsc's default, --network=sandbox.
func TestWriteBandwidthBetweenPods(t *testing.T) {
	rig.Thorough(t)
	n := node.Start(t)
	server, client := n.StartPod(t, node.PodConfig{Name: "server"}), n.StartPod(t, node.PodConfig{Name: "client"})
	for _, l := range []link{{roce, otherRoCE}, {efa, efa}} {
		t.Run(l.server, func(t *testing.T) {
			container := func(device string) node.ContainerConfig {
				return node.ContainerConfig{Name: device, Devices: node.Devices(rig.Nodes(t, device)...), Command: writeBandwidth(device, "18515")}
			}
			l.assertCarries(t, writes*writeSize, func() {
				listener := server.Start(t, container(l.server))
				dial := strings.Join(append(container(l.client).Command, server.IP(t)), " ")
				// Nothing outside the server's sandbox can see that it listens.
				out := client.Run(t, container(l.client), "until "+dial+" 2>/tmp/log; do grep \"Couldn't connect\" /tmp/log; sleep 1; done")
				assert.Regexp(t, resultRow, out)
				assert.Zero(t, listener.Wait(t).ExitCode, listener.Output())
			})
		})
	}
}

func TestSendsMakeNoSystemCall(t *testing.T) {
	sends := 50_000
	if rig.IsThorough() {
		sends = 1_000_000
	}
	before := rig.SentPackets(t, roce)
	c := rig.Start(t, rig.Config{Flags: []string{"--strace"}}, "sends", fmt.Sprint(sends))
	c.Init.Succeed(t)
	assert.GreaterOrEqual(t, rig.SentPackets(t, roce)-before, uint64(sends))

	// callsDuring counts the system calls that began between two of the client's marks.
	callsDuring := func(phase string) int {
		marks := strings.Split(c.Log(), "/mark/"+phase)
		require.Len(t, marks, 5, "each of the two marks is logged on entry and on exit")
		return strings.Count(marks[2], " E ") - 1
	}
	assert.Zero(t, callsDuring("sends"))
	assert.Positive(t, callsDuring("registration"), "the count would notice")
}
