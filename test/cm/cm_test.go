//go:build lab

// Package cm tests rdma_cm from end to end.
package cm

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// waitListening waits for an rdma_cm listener. The prefix enters its network namespace.
func waitListening(t *testing.T, server *rig.Process, port string, prefix ...string) {
	t.Helper()
	rig.Eventually(t, func() error {
		require.True(t, server.Running(), "%s", server)
		for line := range strings.Lines(rig.Host(t, append(prefix, "rdma", "resource", "show", "cm_id")...)) {
			if strings.Contains(line, "state LISTEN") && strings.Contains(line, ":"+port+" ") {
				return nil
			}
		}
		return fmt.Errorf("no rdma_cm listener on port %s: %s", port, server)
	})
}

func hostShell(t *testing.T, script string) { rig.Host(t, "sh", "-ec", script) }

func TestChannelsBehaveAsOnLinux(t *testing.T) {
	rig.Slow(t)
	const script = "cm_raw; cm_semantics"
	want := rig.Run(t, rig.Config{Runtime: rig.Runc}, "sh", "-ec", script)
	require.Contains(t, want, "ok credentials")
	for name, cfg := range map[string]rig.Config{
		"default":          {},
		"without directfs": {Flags: []string{"--directfs=false"}},
	} {
		t.Run(name, func(t *testing.T) {
			if cfg.Flags != nil {
				rig.Thorough(t)
			}
			before := rig.Resources(t)
			assert.Equal(t, want, rig.Run(t, cfg, "sh", "-ec", script))
			rig.WaitResources(t, before)
		})
	}
}

func TestOtherDevicesAreOutOfReach(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, "6.12")
	const other = "10.78.0.1"
	hostShell(t, `ip link add cm1 type dummy; ip address add `+other+`/24 dev cm1; ip link set cm1 up
		rdma link add rxe_cm1 type rxe netdev cm1`)
	t.Cleanup(func() { hostShell(t, "rdma link delete rxe_cm1; ip link delete cm1") })
	sandbox := rig.Start(t, rig.Config{AddCaps: []string{"CAP_SYS_ADMIN"}})
	host := rig.Start(t, rig.Config{Runtime: rig.Native})

	t.Run("bind and resolve", func(t *testing.T) {
		sandbox.Run(t, "cm_peer", "stranger", rig.Address(), other)
		assert.Contains(t, sandbox.Log(), "a device that the container was not given")
	})
	t.Run("wildcard listener", func(t *testing.T) {
		port := rig.Port()
		server := sandbox.Exec(t, "cm_peer", "listen", port)
		server.Expect(t, "^listening$")
		assert.Equal(t, "RDMA_CM_EVENT_REJECTED\n", host.Run(t, "cm_peer", "dial", other, port))
		assert.Contains(t, sandbox.Log(), "a connect request came from a device")
		assert.Equal(t, "RDMA_CM_EVENT_ESTABLISHED\n", host.Run(t, "cm_peer", "dial", rig.Address(), port))
		assert.Contains(t, server.Succeed(t), "accepted on "+rig.Device())
	})
	t.Run("listener that migrates with a request waiting", func(t *testing.T) {
		assert.Contains(t, sandbox.Run(t, "cm_peer", "waiting", rig.Address()), "accepted")
	})
	t.Run("nested network namespace", func(t *testing.T) {
		p := sandbox.Exec(t, "unshare", "--net", "cm_peer", "listen", rig.Port())
		assert.NotZero(t, p.Wait(t))
		assert.Regexp(t, "rdma_create_.*(not permitted|No such device)|cm_check.h.*channel", p.Output())
	})
}

func TestTurnedOff(t *testing.T) {
	rig.OnKernel(t, "6.12")
	out := rig.Run(t, rig.Config{Flags: []string{"--rdmaproxy-cm=false"}}, "sh", "-ec", `
		ibv_devinfo
		if cm_peer listen 7471; then exit 1; fi
		if (exec 3<>/dev/infiniband/rdma_cm) && test -c /dev/infiniband/rdma_cm; then exit 1; fi`)
	assert.Contains(t, out, "PORT_ACTIVE")
	assert.NotContains(t, out, "listening")
}

func TestAcrossNetworkNamespaces(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, "7.3")
	t.Cleanup(func() {
		_ = exec.Command("sh", "-c", `for n in 1 2; do ip netns exec cm$n rdma link delete rxe_ns$n; ip netns delete cm$n; done`).Run()
	})
	hostShell(t, `ip netns add cm1; ip netns add cm2
		ip link add roce1 netns cm1 type veth peer name roce2 netns cm2
		ip link add eth0 netns cm1 type veth peer name eth0 netns cm2
		for n in 1 2; do
			ip -n cm$n link set lo up
			ip -n cm$n address add 10.79.0.$n/24 dev roce$n
			ip -n cm$n link set roce$n up
			ip -n cm$n address add 10.75.0.$n/24 dev eth0
			ip -n cm$n link set eth0 up
			ip netns exec cm$n rdma link add rxe_ns$n type rxe netdev roce$n
		done`)
	start := func(n string) *rig.Container {
		return rig.Start(t, rig.Config{Network: "sandbox", NetNS: "/run/netns/cm" + n, Devices: rig.Nodes(t, "rxe_ns"+n)})
	}
	first, second, port := start("1"), start("2"), rig.Port()

	server := first.Exec(t, "rping", "-s", "-V", "-C", "20", "-S", "4000", "-p", port)
	waitListening(t, server, port, "nsenter", "--net=/run/netns/cm1")
	out := second.Run(t, "rping", "-c", "-V", "-v", "-C", "20", "-S", "4000", "-a", "10.79.0.1", "-p", port)
	assert.Contains(t, out, "ping data: rdma-ping-19:")
	server.Succeed(t)

	// libfabric meets its peer through netstack, and finds the device by the
	// address that getifaddrs shows.
	const pingpong = "fi_pingpong -p verbs -e msg -c -S 4096 -I 10 "
	server = first.Exec(t, strings.Fields(pingpong+"-B "+port)...)
	first.WaitListening(t, server, port)
	assert.Regexp(t, `4k +10 +=10 `, second.Run(t, strings.Fields(pingpong+"-P "+port+" 10.75.0.1")...))
	server.Succeed(t)
}
