//go:build lab

package cards

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// confinedUCX is the manual's setting for a tenant under a rule.
const confinedUCX = "UCX_TLS=^ud,ud:aux,dc"

func TestUCXOnACardThatOffersEverything(t *testing.T) {
	l := link{everything, everything}
	server, client := l.start(t, rig.Config{Flags: []string{"--rdmaproxy-trace"}})
	for transport, setting := range map[string]string{"rc_mlx5": "--unset=UCX_TLS", "dc_mlx5": "UCX_TLS=dc_x"} {
		if transport == "rc_mlx5" && !rig.IsThorough() {
			continue // The next test has it.
		}
		// By default UCX asks for relaxed ordering only on some processors.
		assert.Contains(t, l.converse(t, server, client, "env", setting, "UCX_IB_PCI_RELAXED_ORDERING=try", "ucx")[0], transport+"/"+everything)
	}
	assert.Empty(t, slices.Concat(proxyWarnings(server), proxyWarnings(client)))
	assert.Contains(t, client.Log(), "DEVX_OBJ_CREATE")
	assert.Regexp(t, `REG_MR.*access\w*=0x1\w{5}\b`, client.Log(), "IBV_ACCESS_RELAXED_ORDERING")
}

func TestUCXUnderAPeerRule(t *testing.T) {
	l := link{roce, otherRoCE}
	server, client := l.start(t, rig.Config{Flags: []string{"--rdmaproxy-peers=10.79.0.0/24", "--rdmaproxy-sources=own", "--rdmaproxy-traffic-classes=0,106"}})
	assert.Contains(t, l.converse(t, server, client, "env", confinedUCX, "ucx")[0], "rc_mlx5/"+roce)
	assert.Empty(t, slices.Concat(proxyWarnings(server), proxyWarnings(client)))

	assert.NotZero(t, client.Exec(t, "ucx_info", "-w", "-u", "t").Wait(t)+strings.Count(client.Log(), "could get round"))
	assert.Contains(t, client.Run(t, "cat", "/proc/driver/rdmaproxy"), confinedUCX)
}

func TestQueuesInGPUMemory(t *testing.T) {
	for _, runtime := range []rig.Runtime{rig.Runc, rig.Runsc} {
		c := rig.Start(t, rig.Config{Runtime: runtime, GPU: true, Flags: []string{"--nvproxy"}, MemoryLimit: 1024 * mib})
		for _, sequence := range []string{"ibgda", "gin"} {
			assert.Equal(t, "= ok\n", c.Run(t, "firmware", sequence), sequence)
		}
		assert.Empty(t, proxyWarnings(c))
	}
}

func TestFirmwareCommandsObeyTheRules(t *testing.T) {
	own := "--rdmaproxy-peers=" + rig.AddressOf(roce)
	bypass := func(flags ...string) string {
		return rig.Run(t, rig.Config{Flags: flags}, "firmware", "bypass", rig.AddressOf(otherRoCE))
	}
	assert.Equal(t, "peer EPERM\nlink address EPERM\nDC EPERM\nraw queue EOPNOTSUPP\n", bypass(own))
	assert.Equal(t, "peer ok\nlink address ok\nDC ok\nraw queue EOPNOTSUPP\n", bypass())

	refused := rig.Start(t, rig.Config{Flags: append([]string{own}, fullDEVX...)}, "true").Init
	assert.NotZero(t, refused.Wait(t))
	assert.Contains(t, refused.Output(), "--rdmaproxy-allow-rule-bypass")
	assert.Contains(t, bypass(own, "--rdmaproxy-devx=full", "--rdmaproxy-allow-rule-bypass"), "peer ok\n")
}

func TestARevokeEndsDEVXObjects(t *testing.T) {
	c := rig.Start(t, rig.Config{Flags: []string{"--rdmaproxy-peers=" + rig.AddressOf(roce)}})
	idle := rig.CountHeldPages(t, roce)
	flood := c.Exec(t, "firmware", "flood")
	flood.Expect(t, "^early deregistration EBUSY$")
	flood.Expect(t, "^flooding$")
	assert.Regexp(t, roce+` +`+rig.AddressOf(roce)+` +2\b`, c.Control(t, "rdma", "stats", c.ID))

	c.Control(t, "rdma", "revoke", c.ID)
	sent := rig.SentPackets(t, roce)
	assert.Regexp(t, `(?m)^pinned_bytes: 0$`, c.Run(t, "cat", "/proc/driver/rdmaproxy"))
	assert.Equal(t, sent, rig.SentPackets(t, roce))
	assert.InDelta(t, idle, rig.CountHeldPages(t, roce), 8, "pages that the card holds, of "+strconv.Itoa(idle))
}
