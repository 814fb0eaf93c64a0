//go:build lab

package network

import (
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gvisor.dev/gvisor/pkg/control/client"
	"gvisor.dev/gvisor/pkg/urpc"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// TestDiscovery gives a sandbox the second of two devices, so that its index and
// its node's number are not zero, and compares what it sees with the host.
func TestDiscovery(t *testing.T) {
	rig.LabOnly(t)
	rig.Slow(t)
	addDevice(t, "mine", "mine0", "10.78.0.1/24")
	change(t, "ip link add bare0 type dummy", "ip link delete bare0")
	nodes := rig.Nodes(t, "mine")
	c := rig.Start(t, rig.Config{Devices: nodes, AddCaps: []string{"CAP_NET_ADMIN", "CAP_SYS_ADMIN"}})
	const dir = "/sys/class/infiniband/mine"

	t.Run("netlink", func(t *testing.T) {
		assert.Equal(t, objects(t, onHost(t, "rdma link show mine/1 -j")), objects(t, c.Shell(t, "rdma link show -j")))
		assert.Equal(t, onHost(t, "rdma dev show mine; rdma link show mine/1"), c.Shell(t, "rdma dev show; rdma link show mine/1"))
		assert.Regexp(t, `netns shared.* copy-on-fork on`, c.Shell(t, "rdma system"))
	})

	t.Run("sysfs", func(t *testing.T) {
		script := `cd ` + dir + `; pwd -P; cat node_guid node_type sys_image_guid
			cd ports/1; cat state phys_state rate link_layer pkeys/0 gids/0 gids/1 gids/1023 gid_attrs/types/1 gid_attrs/ndevs/1
			cat gid_attrs/ndevs/9 2>&1 || true; ls -U gids | wc -l; ls hw_counters
			cd /sys/class/infiniband_verbs; cat abi_version; cd ` + strings.TrimPrefix(nodes[0], "/dev/infiniband/") + `; pwd -P; cat dev ibdev abi_version
			cd /sys/class/misc/rdma_cm; cat dev abi_version
			cd /sys/class/net/mine0; cat address addr_len ifindex mtu type dev_port`
		assert.Equal(t, onHost(t, script), c.Shell(t, script))
		assert.Equal(t, "mine\n", c.Shell(t, "ls /sys/class/infiniband"))
		assert.Equal(t, "mine\n", c.Shell(t, "mkdir /tmp/sys; mount -t sysfs none /tmp/sys; ls /tmp/sys/class/infiniband; umount /tmp/sys"))
		// gVisor's own entries stay, and none is listed twice.
		assert.Equal(t, "system\n", c.Shell(t, "ls /sys /sys/class /sys/dev /sys/devices/virtual | uniq -d; ls /sys/devices | grep system"))
		assert.Empty(t, c.Shell(t, "find /sys/class /sys/dev /sys/devices/virtual -name ports -prune -o -xtype l -print"), "dangling links")
		assert.Contains(t, c.Shell(t, "! (echo 0 >"+dir+"/ports/1/hw_counters/lifespan) 2>&1"), "cannot create")
	})

	t.Run("interfaces", func(t *testing.T) {
		assert.Equal(t, addressesOf(t, onHost(t, "ip -j addr")), addressesOf(t, c.Shell(t, "ip -j addr")))
		assert.Equal(t, onHost(t, "ls /sys/class/net"), c.Shell(t, "ls /sys/class/net"))
		assert.Equal(t, "mine0 family=2 10.78.0.1\nbare0 EADDRNOTAVAIL\nnone0 ENODEV\n", c.Run(t, "netprobe", "ioctl", "mine0", "bare0", "none0"))
	})

	t.Run("changes are refused", func(t *testing.T) {
		before := onHost(t, "rdma link; rdma system")
		out := c.Shell(t, `exec 2>&1
			! rdma link delete mine
			! rdma link add extra type rxe netdev bare0
			! rdma dev set mine name other
			! rdma system set netns exclusive`)
		assert.Equal(t, 4, strings.Count(out, "Operation not permitted"), out)
		assert.Equal(t, before, onHost(t, "rdma link; rdma system"))
		assert.Contains(t, c.Log(), "refused netlink request DELLINK")
	})

	t.Run("counters are live", func(t *testing.T) {
		sent := func() int {
			n, err := strconv.Atoi(strings.TrimSpace(c.Run(t, "cat", dir+"/ports/1/hw_counters/sent_pkts")))
			require.NoError(t, err)
			return n
		}
		before, port := sent(), rig.Port()
		native := rig.Start(t, rig.Config{Runtime: rig.Native})
		server := native.Exec(t, "ibv_rc_pingpong", "-d", "mine", "-g", "1", "-n", "10", "-p", port)
		native.WaitListening(t, server, port)
		native.Run(t, "ibv_rc_pingpong", "-d", "mine", "-g", "1", "-n", "10", "-p", port, "127.0.0.1")
		server.Succeed(t)
		assert.GreaterOrEqual(t, sent(), before+20)
	})

	t.Run("GIDs and port state are live", func(t *testing.T) {
		require.NotContains(t, c.Shell(t, listGIDs("mine")), gid(10, 78, 0, 9))
		onHost(t, "ip addr add 10.78.0.9/24 dev mine0")
		expectOutput(t, gid(10, 78, 0, 9), func() string { return onHost(t, listGIDs("mine")) })
		assert.Contains(t, c.Shell(t, listGIDs("mine")), gid(10, 78, 0, 9))

		onHost(t, "ip link set mine0 down")
		expectOutput(t, "state DOWN", func() string { return onHost(t, "rdma link show mine/1") })
		assert.Regexp(t, `(?s)1: DOWN.*state DOWN`, c.Shell(t, "cat "+dir+"/ports/1/state; rdma link"))
	})
}

// TestDiscoveryAfterRestore checkpoints a process that holds parts of sysfs and
// a netlink socket open, and restores it under another container ID.
func TestDiscoveryAfterRestore(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, "6.12")
	addDevice(t, "mine", "mine0", "10.78.0.1/24")
	netNS := addNetNS(t, "pod")
	onHost(t, "ip link add link mine0 name net1 netns pod type macvlan; ip -n pod addr add 10.78.0.2/24 dev net1; ip -n pod link set net1 up")
	cfg := rig.Config{Network: "sandbox", NetNS: netNS, Devices: rig.Nodes(t, "mine")}
	argv := []string{"netprobe", "hold", "/sys/class/infiniband/mine/ports/1/state", "/sys/class/infiniband"}
	c := rig.Start(t, cfg, argv...)
	c.Init.Expect(t, "^devices=1 entries=1 text=4: ACTIVE$")

	image := rig.TempDir(t)
	c.Control(t, "checkpoint", "--image-path", image, "--leave-running", c.ID)
	c.Init.Signal(t, syscall.SIGUSR1)
	c.Init.Expect(t, "^devices=1 entries=1 text=4: ACTIVE$")
	assert.Equal(t, "EHOSTUNREACH\n", c.Run(t, "netprobe", "connect", "10.78.0.3", "80"))
	image = rig.TempDir(t)
	c.Control(t, "checkpoint", "--image-path", image, c.ID)
	c.Delete(t)

	restored := rig.New(t, cfg, argv...)
	p := rig.Spawn(t, restored.Command("restore", "--image-path", image, "--bundle", restored.Bundle, restored.ID))
	execDuringRestore(t, restored, p)
	assert.Contains(t, restored.Run(t, "netprobe", "ifaddrs"), " 10.78.0.2\n")
	onHost(t, "ip link set mine0 down")
	expectOutput(t, "state DOWN", func() string { return onHost(t, "rdma link show mine/1") })
	restored.Control(t, "kill", restored.ID, "USR1")
	p.Expect(t, "^devices=1 entries=1 text=1: DOWN$")
}

// execDuringRestore asks the Sentry for a process until it starts one. It makes the
// call of "runsc exec" itself, as the command is too slow to meet a short race.
func execDuringRestore(t *testing.T, c *rig.Container, restore *rig.Process) {
	t.Helper()
	var sentry *urpc.Client
	rig.Eventually(t, func() (err error) {
		sentry, err = client.ConnectTo(filepath.Join(c.Root, "runsc-"+c.ID+".sock"))
		return err
	})
	defer sentry.Close()
	args := map[string]any{"argv": []string{"/bin/true"}, "ContainerID": c.ID}
	for deadline := time.Now().Add(5 * time.Minute); ; {
		err := sentry.Call("containerManager.ExecuteAsync", &args, new(int32))
		// A restore ends by hanging up on its clients.
		if !errors.As(err, new(urpc.RemoteError)) {
			break
		}
		require.True(t, restore.Running() && time.Now().Before(deadline), "%v: %s", err, restore)
	}
	rig.Eventually(t, func() error {
		require.True(t, restore.Running(), "the Sentry is gone: %s", restore)
		return c.Command("exec", c.ID, "/bin/true").Run()
	})
}
