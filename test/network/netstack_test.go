//go:build lab

package network

import (
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// addPod makes a network namespace whose eth0, 10.80.0.2, holds the default
// route. It returns the namespace, and a port on which the host, 10.80.0.1,
// listens.
func addPod(t *testing.T) (netNS, port string) {
	t.Helper()
	netNS = addNetNS(t, "pod")
	change(t, `ip link add uplink type veth peer eth0 netns pod
		ip addr add 10.80.0.1/24 dev uplink; ip link set uplink up
		ip -n pod addr add 10.80.0.2/24 dev eth0; ip -n pod link set eth0 up
		ip -n pod route add default via 10.80.0.1`, "ip link delete uplink")
	port = rig.Port()
	listener, err := net.Listen("tcp", "10.80.0.1:"+port)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return netNS, port
}

// TestSecondInterface gives a sandbox an interface for TCP and others for RDMA:
// a device's own, a VLAN and a macvlan on that, and a macvlan on an interface
// that stays in the host's namespace.
func TestSecondInterface(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, "7.3")
	netNS, port := addPod(t)
	addDevice(t, "shared", "shared0", "10.84.0.1/24")
	change(t, `ip link add link shared0 name net1 netns pod type macvlan
		ip netns exec pod sh -ec '
			ip link add rdma0 type dummy
			ip link add link rdma0 name vlan7 type vlan id 7
			ip link add link rdma0 name mac0 type macvlan
			ip addr add 10.81.0.2/24 dev rdma0
			ip addr add fd00:81::2/64 dev rdma0 nodad
			ip addr add 10.82.0.2/24 dev vlan7
			ip addr add 10.83.0.2/24 dev mac0
			ip addr add 10.84.0.2/24 dev net1
			for i in rdma0 vlan7 mac0 net1; do ip link set $i up; done
			ip route add 10.90.0.0/16 via 10.81.0.1
			ip route add 10.91.0.0/16 via 10.82.0.1 table 7
			rdma link add own type rxe netdev rdma0'`, "ip netns exec pod rdma link delete own")
	// Under a rule, these interfaces carry nothing of netstack's.
	c := rig.Start(t, rig.Config{Network: "sandbox", NetNS: netNS, Devices: rig.Nodes(t, "own", "shared"), Flags: []string{"--rdmaproxy-peers=10.0.0.0/8"}})
	rdmaAddresses := map[string]string{"rdma0": "10.81.0.2", "vlan7": "10.82.0.2", "mac0": "10.83.0.2", "net1": "10.84.0.2"}

	t.Run("addresses", func(t *testing.T) {
		host, inside := addressesOf(t, onHost(t, "ip -n pod -j addr")), addressesOf(t, c.Shell(t, "ip -j addr"))
		assert.NotContains(t, host["eth0"], "10.80.0.2/24")
		assert.Contains(t, inside["eth0"], "10.80.0.2/24")
		ifaddrs := c.Run(t, "netprobe", "ifaddrs")
		for name, address := range rdmaAddresses {
			assert.Contains(t, host[name], address+"/24")
			assert.ElementsMatch(t, host[name], inside[name])
			assert.Regexp(t, fmt.Sprintf(`(?m)^%s \d+ %s$`, name, address), ifaddrs)
		}
		assert.Equal(t, "eth0 family=2 10.80.0.2\nvlan7 family=2 10.82.0.2\n", c.Run(t, "netprobe", "ioctl", "eth0", "vlan7"))
	})

	t.Run("sysfs and netlink", func(t *testing.T) {
		script := "ls /sys/class/net; cd /sys/class/net/rdma0; cat address ifindex mtu type; rdma link show own/1"
		assert.Equal(t, rig.Host(t, "ip", "netns", "exec", "pod", "sh", "-ec", script), c.Shell(t, script))
		gids := c.Shell(t, listGIDs("own")+"; "+listGIDs("shared")+"; cat ../hw_counters/sent_pkts")
		for subnet := byte(81); subnet <= 84; subnet++ {
			assert.Contains(t, gids, gid(10, subnet, 0, 2))
		}
	})

	// UCX looks for both.
	t.Run("a rail's own table, and what an interface rests on", func(t *testing.T) {
		assert.Regexp(t, `(?m)^10.91.0.0/16 via 10.82.0.1 dev vlan7 table 7`, c.Shell(t, "ip -4 route show table all"))
		assert.NotContains(t, c.Shell(t, "ip -4 route"), "10.91")
		assert.Equal(t, "rdma0\n", c.Shell(t, "basename $(readlink /sys/class/net/vlan7/lower_rdma0)"))
	})

	t.Run("TCP", func(t *testing.T) {
		// A connection that hung would end in ETIMEDOUT, two minutes later.
		out := c.Shell(t, "for to in 10.80.0.1 10.81.0.3 10.82.0.3 10.83.0.3 10.84.0.1 10.90.1.1 fd00:81::3 10.81.0.2; do netprobe connect $to "+port+"; done")
		assert.Equal(t, "connected\n"+strings.Repeat("ENETUNREACH\n", 6)+"ECONNREFUSED\n", out)

		// Ranks in one sandbox may meet at the RDMA address. From outside, the
		// host's stack owns it and refuses.
		server := c.Exec(t, "socat", "-d", "-d", "TCP-LISTEN:"+port+",bind=10.81.0.2,fork", "/dev/null")
		server.Expect(t, "listening on")
		assert.Equal(t, "connected\n", c.Run(t, "netprobe", "connect", "10.81.0.2", port))
		assert.Equal(t, "ECONNREFUSED\n", rig.Host(t, "ip", "netns", "exec", "pod", rig.Client("netprobe"), "connect", "10.81.0.2", port))
	})
}

// TestTheOnlyInterfaceServesBoth gives a sandbox one interface, which is also its device's.
func TestTheOnlyInterfaceServesBoth(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, "7.3")
	netNS, port := addPod(t)
	change(t, "ip netns exec pod rdma link add own type rxe netdev eth0; rdma link add far type rxe netdev uplink",
		"ip netns exec pod rdma link delete own; rdma link delete far")
	c := rig.Start(t, rig.Config{Network: "sandbox", NetNS: netNS, Devices: rig.Nodes(t, "own")})
	assert.Equal(t, "connected\n", c.Run(t, "netprobe", "connect", "10.80.0.1", port))
	assert.Contains(t, c.Shell(t, listGIDs("own")), gid(10, 80, 0, 2))

	// The two meet over TCP at the address that RoCE then uses, which the host must not reset.
	port, sent := rig.Port(), rig.SentPackets(t, "far")
	pingpong := func(device string) []string {
		return []string{"ibv_rc_pingpong", "-c", "-n", "20", "-p", port, "-d", device, "-g", "1"}
	}
	server := c.Exec(t, pingpong("own")...)
	c.WaitListening(t, server, port)
	rig.Host(t, append(pingpong("far"), "10.80.0.2")...)
	server.Succeed(t)
	assert.Greater(t, rig.SentPackets(t, "far"), sent+20)
}

// TestAPodWithNoDeviceHasTCPOnARail also reaches a network that only the rail's own table has.
func TestAPodWithNoDeviceHasTCPOnARail(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, "7.3")
	netNS, _ := addPod(t)
	change(t, `ip link add rail type veth peer net1 netns pod
		ip addr add 10.81.0.1/24 dev rail; ip addr add 10.91.0.1/32 dev rail; ip link set rail up
		ip netns exec pod sh -ec 'ip addr add 10.81.0.2/24 dev net1; ip link set net1 up
			ip route add 10.91.0.0/16 via 10.81.0.1 table 7; ip rule add from 10.81.0.2 table 7
			rdma link add own type rxe netdev net1'`, "ip link delete rail")
	port := rig.Port()
	rig.Spawn(t, exec.Command("socat", "TCP-LISTEN:"+port+",fork", "SYSTEM:echo $SOCAT_PEERADDR"))
	out := rig.Run(t, rig.Config{Network: "sandbox", NetNS: netNS, Devices: []string{}, Annotations: map[string]string{"io.kubernetes.cri.container-type": "sandbox"}},
		"sh", "-ec", fmt.Sprintf("for to in 10.81.0.1:%s 10.91.0.1:%[1]s 10.91.0.1:%[1]s,bind=10.81.0.2; do socat -u TCP:$to -; done", port))
	assert.Equal(t, "10.81.0.2\n10.80.0.2\n10.81.0.2\n", out)
}

// TestLesserDefaultRouteKeepsTheGIDs gives the device's interface a default route too.
func TestLesserDefaultRouteKeepsTheGIDs(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, "7.3")
	netNS, port := addPod(t)
	change(t, `ip -n pod link add net1 type dummy; ip -n pod link set net1 up; ip -n pod addr add 10.81.0.2/24 dev net1
		ip netns exec pod rdma link add own type rxe netdev net1`, "ip netns exec pod rdma link delete own")
	for name, route := range map[string]string{
		"advertised":  "-6 route %s default via fe80::1 dev net1 proto ra metric 1024",
		"high metric": "route %s default via 10.81.0.1 dev net1 metric 1000",
	} {
		t.Run(name, func(t *testing.T) {
			// Netstack takes the address and the routes of eth0.
			onHost(t, "ip -n pod addr replace 10.80.0.2/24 dev eth0; ip -n pod route replace default via 10.80.0.1")
			change(t, "ip -n pod "+fmt.Sprintf(route, "add"), "ip -n pod "+fmt.Sprintf(route, "delete"))
			cfg := rig.Config{Network: "sandbox", NetNS: netNS, Devices: rig.Nodes(t, "own")}
			out := rig.Run(t, cfg, "sh", "-ec", "netprobe connect 10.80.0.1 "+port+"; "+listGIDs("own"))
			assert.Contains(t, out, "connected\n")
			assert.Contains(t, out, gid(10, 81, 0, 2))
		})
	}
}

// TestExclusiveMode moves a device into the sandbox's namespace and renames it,
// and gives its node another name in the container.
func TestExclusiveMode(t *testing.T) {
	rig.LabOnly(t)
	// The older kernel's Soft-RoCE cannot change its namespace.
	rig.OnKernel(t, "7.3")
	// The mode changes only once the namespaces of earlier tests have gone.
	setMode := func(mode string) {
		rig.Eventually(t, func() error { return exec.Command("rdma", "system", "set", "netns", mode).Run() })
	}
	setMode("exclusive")
	t.Cleanup(func() { setMode("shared") })
	netNS := addNetNS(t, "pod")
	// The device appears in the host's namespace, wherever its interface is.
	change(t, "ip netns exec pod sh -ec 'ip link add rdma0 type dummy; rdma link add before type rxe netdev rdma0'", "ip -n pod link delete rdma0")
	nodes := rig.Nodes(t, "before")
	cfg := rig.Config{Network: "sandbox", NetNS: netNS, Devices: nodes}

	early := rig.Start(t, cfg, "true")
	assert.NotZero(t, early.Init.Wait(t))
	assert.Contains(t, early.Init.Output(), "move it with `rdma dev set before netns")
	early.Delete(t)

	onHost(t, `rdma dev set before netns pod
		ip netns exec pod sh -ec 'rdma dev set before name after; ip addr add 10.81.0.2/24 dev rdma0; ip link set rdma0 up'`)
	script := "rdma link; rdma dev; ls /sys/class/infiniband /sys/class/infiniband/after/ports/1/hw_counters; ibv_devinfo; " + listGIDs("after")
	cfg.Edit = func(spec *specs.Spec) { spec.Linux.Devices[0].Path = "/dev/infiniband/uverbs77" }
	assert.Equal(t, rig.Host(t, "ip", "netns", "exec", "pod", "sh", "-ec", script), rig.Run(t, cfg, "sh", "-ec", script))
}
