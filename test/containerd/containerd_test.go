//go:build lab

// Package containerd tests pods, through real containerd and the shim.
package containerd

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/test/internal/node"
	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

const mib = 1 << 20

func shell(t *testing.T, script string) string { return rig.Host(t, "sh", "-ec", script) }

func connect(t *testing.T, a, b *node.Container) {
	t.Helper()
	endA, endB := a.Answer(t), b.Answer(t)
	a.Do(t, endB)
	b.Do(t, endA)
}

// move writes a pattern from one peer to the other, which checks every byte.
func move(t *testing.T, from, to *node.Container, seed int) {
	t.Helper()
	from.Do(t, fmt.Sprint("fill ", seed), "write")
	to.Do(t, fmt.Sprint("check ", seed))
}

func register(t *testing.T, c *node.Container, size int) string {
	t.Helper()
	c.Do(t, fmt.Sprint("map ", size))
	return c.Ask(t, "register")
}

func deviceNumber(t *testing.T, path string) (major, minor uint32) {
	var stat unix.Stat_t
	require.NoError(t, unix.Stat(path, &stat))
	return unix.Major(stat.Rdev), unix.Minor(stat.Rdev)
}

// makeNode returns a device node outside /dev.
func makeNode(t *testing.T, mode string, major, minor uint32) string {
	path := filepath.Join(rig.TempDir(t), "node")
	rig.Host(t, "mknod", "-m", mode, path, "c", fmt.Sprint(major), fmt.Sprint(minor))
	return path
}

// TestPods has two pods share the node's device, as the shared-device plugin
// has them do. They have the pod network, and runsc's --network=sandbox.
func TestPods(t *testing.T) {
	n := node.Start(t, "peer", "pin", "cm_peer")
	before := rig.Resources(t)
	nodes := rig.Nodes(t, rig.Device())
	uverbs := nodes[0]
	major, minor := deviceNumber(t, uverbs)
	devices := node.Devices(nodes...)
	// Device plugins add these unasked.
	devices["/dev/infiniband/umad0"] = makeNode(t, "666", major, 0)
	devices["/dev/infiniband/issm0"] = makeNode(t, "666", major, 64)

	t.Run("share a device", func(t *testing.T) {
		rig.OnKernel(t, "6.12")
		first := n.StartPod(t, node.PodConfig{Name: "first", MemoryLimit: 320 * mib})
		second := n.StartPod(t, node.PodConfig{
			Name: "second", DeclaredMemory: 640 * mib, Annotations: map[string]string{"dev.gvisor.rdmaproxy.pin-limit.receiver": "32MiB"},
		})
		client := func(t *testing.T, pod *node.Pod, cfg node.ContainerConfig, program string) *node.Container {
			cfg.Command, cfg.Devices = []string{program}, devices
			return pod.Start(t, cfg)
		}

		t.Run("an init container gets its device, and not umad or issm", func(t *testing.T) {
			out := first.Run(t, node.ContainerConfig{Name: "init", Devices: devices}, `
				ibv_devices
				for node in umad0 issm0; do
					if (: </dev/infiniband/$node); then exit 1; fi
				done`)
			assert.Contains(t, out, rig.Device())
		})

		sender := client(t, first, node.ContainerConfig{Name: "sender"}, "peer")
		receiver := client(t, second, node.ContainerConfig{Name: "receiver", User: 1000}, "peer")
		connect(t, sender, receiver)
		t.Run("two pods move checked bytes", func(t *testing.T) {
			move(t, sender, receiver, 1)
			move(t, receiver, sender, 2)
		})

		t.Run("a sibling sees nothing", func(t *testing.T) {
			cmMajor, cmMinor := deviceNumber(t, nodes[1])
			out := first.Run(t, node.ContainerConfig{Name: "sibling"}, fmt.Sprintf(`
				ls /dev/infiniband /sys/class/infiniband /sys/class/infiniband_verbs 2>/dev/null || true
				rdma dev show || true
				ibv_devices || true
				mknod /dev/verbs c %d %d; mknod /dev/cm c %d %d
				for node in verbs cm; do
					if (: <>/dev/$node); then exit 1; fi
				done`, major, minor, cmMajor, cmMinor))
			assert.NotRegexp(t, rig.Device()+`|uverbs\d|rdma_cm`, out)
		})

		t.Run("budgets", func(t *testing.T) {
			// The budgets are 80% of the limits: 51.2 MiB here, 256 MiB for the pod.
			small := client(t, first, node.ContainerConfig{Name: "small", MemoryLimit: 64 * mib}, "pin")
			assert.Equal(t, "ENOMEM", register(t, small, 52*mib))
			require.Equal(t, "ok", register(t, small, 48*mib))

			large := client(t, first, node.ContainerConfig{Name: "large"}, "pin")
			assert.Equal(t, "ENOMEM", register(t, large, 210*mib))
			assert.Regexp(t, `small .*48`, node.Runsc(t, "rdma", "stats", first.ID))
			assert.Regexp(t, `(?s)\(sandbox\) [^\n]* 512\.0 MiB .*receiver [^\n]* 32\.0 MiB `, node.Runsc(t, "rdma", "stats", second.ID))
			metrics := node.Runsc(t, "export-metrics", first.ID)
			assert.Regexp(t, `rdma\w*pinned\w*\{.*namespace_name="`+node.Namespace+`".*pod_name="first"`, metrics)
			assert.Regexp(t, `rdma_registration\w*_bucket\{.*le="\+Inf".*\} [1-9]`, metrics)

			small.Kill(t)
			assert.EqualValues(t, 128+unix.SIGKILL, small.Wait(t).ExitCode)
			large.Do(t, "register", "deregister")
			move(t, sender, receiver, 3)
		})

		t.Run("a container is killed in mid-transfer and restarted", func(t *testing.T) {
			rig.Thorough(t)
			sent := rig.SentPackets(t, rig.Device())
			receiver.Send(t, "flood")
			rig.Eventually(t, func() error {
				if now := rig.SentPackets(t, rig.Device()); now < sent+200 {
					return fmt.Errorf("%d packets so far", now-sent)
				}
				return nil
			})
			receiver.Kill(t)
			assert.Regexp(t, `\(sandbox\) +0 B `, node.Runsc(t, "rdma", "stats", second.ID))
			restarted := client(t, second, node.ContainerConfig{Name: "receiver", Attempt: 1, User: 1000}, "pin")
			restarted.Do(t, "transfer")
		})

		t.Run("a device comes by CDI, with its mode and owner", func(t *testing.T) {
			type object = map[string]any
			node.WriteJSON(t, "/run/cdi/rdma.json", object{
				"cdiVersion": "0.5.0", "kind": "example.com/rdma",
				"devices": []object{{"name": "private", "containerEdits": object{
					"deviceNodes": []object{{"path": uverbs, "fileMode": 0o600, "uid": 1000, "gid": 1000}},
				}}},
			})
			cfg := node.ContainerConfig{Name: "owner", CDIDevice: "example.com/rdma=private", User: 1000}
			assert.Equal(t, "600 1000 1000\n= ok\n", second.Run(t, cfg, "stat -c '%a %u %g' "+uverbs+"; echo transfer | pin"))
			cfg.Name, cfg.User = "other", 1001
			assert.Contains(t, second.Run(t, cfg, "if (: <>"+uverbs+") 2>&1; then exit 1; fi"), "Permission denied")
		})

		t.Run("a bad device fails only its container", func(t *testing.T) {
			for name, host := range map[string]string{"missing": makeNode(t, "666", major, 223), "not-rdma": "/dev/null"} {
				const path = "/dev/infiniband/uverbs31"
				c, err := second.TryStart(t, node.ContainerConfig{Name: name, Devices: map[string]string{path: host}})
				require.ErrorContains(t, err, path)
				// The kubelet shows this in "kubectl describe".
				assert.Contains(t, c.Status(t).Message, path)
				t.Log(err)
			}
			assert.Equal(t, "= ok\n", second.Run(t, node.ContainerConfig{Name: "after", Devices: devices}, "echo transfer | pin"))
		})
	})
	rig.WaitResources(t, before)

	t.Run("containers of one pod have different devices, one with a dynamic major", func(t *testing.T) {
		rig.Thorough(t)
		rig.OnKernel(t, "6.12")
		// The kernel has fixed numbers for 32 devices, and a dynamic major for the rest.
		const spares = "for i in $(seq 31); do echo %s; done"
		shell(t, fmt.Sprintf(spares+" | ip -batch -;"+spares+" | rdma -b /dev/stdin", "link add spare$i type dummy", "link add spare$i type rxe netdev spare$i"))
		t.Cleanup(func() {
			shell(t, fmt.Sprintf(spares+" | rdma -b /dev/stdin;"+spares+" | ip -batch -", "link delete spare$i", "link delete spare$i"))
		})
		addDevice(t, "rxe_pod", "10.78.0.1")
		dynamic, _ := deviceNumber(t, rig.Nodes(t, "rxe_pod")[0])
		require.NotEqual(t, major, dynamic)

		pod := n.StartPod(t, node.PodConfig{Name: "two-devices", HostNetwork: true})
		for _, c := range []struct{ device, address, other, otherAddress string }{
			{rig.Device(), rig.Address(), "rxe_pod", "10.78.0.1"},
			{"rxe_pod", "10.78.0.1", rig.Device(), rig.Address()},
		} {
			out := pod.Run(t, node.ContainerConfig{Name: c.device, Devices: node.Devices(rig.Nodes(t, c.device)...)},
				"ibv_devices; ls /sys/class/infiniband; rdma dev show; cm_peer stranger "+c.address+" "+c.otherAddress)
			assert.Equal(t, 3, strings.Count(out, c.device), out)
			assert.NotContains(t, out, c.other)
		}
		_, err := pod.TryStart(t, node.ContainerConfig{Name: "spare", Devices: node.Devices(rig.Nodes(t, "spare1")...)})
		assert.ErrorContains(t, err, "not allowed by this runtime's --rdmaproxy-devices")
	})

	t.Run("a device arrives, renamed, after the sandbox has started", func(t *testing.T) {
		rig.OnKernel(t, "7.3")
		lateDevice(t, n)
	})
}

// addDevice adds a Soft-RoCE device on an interface of the same name.
func addDevice(t *testing.T, name, address string) {
	shell(t, fmt.Sprintf(`ip link add %[1]s type dummy; ip address add %[2]s/24 dev %[1]s; ip link set %[1]s up
		rdma link add %[1]s type rxe netdev %[1]s`, name, address))
	t.Cleanup(func() { shell(t, fmt.Sprintf("rdma link delete %[1]s; ip link delete %[1]s", name)) })
}

// setNamespaceMode needs the host's network namespace to be the only one. runsc
// keeps an empty one mounted, and those of removed pods linger for a moment.
func setNamespaceMode(t *testing.T, mode string) {
	shell(t, `awk '$2 ~ /null-netns$/ { print $2 }' /proc/mounts | xargs -r umount`)
	rig.Eventually(t, func() error {
		if out := shell(t, "rdma system set netns "+mode+" 2>&1 || true; rdma system"); !strings.HasPrefix(out, "netns "+mode) {
			return fmt.Errorf("rdma system: %s", out)
		}
		return nil
	})
}

// lateDevice does as DRANet does in exclusive mode.
func lateDevice(t *testing.T, n *node.Node) {
	setNamespaceMode(t, "exclusive")
	t.Cleanup(func() { setNamespaceMode(t, "shared") })
	pod := n.StartPod(t, node.PodConfig{Name: "late"})
	netns := pod.NetNS(t)

	// Soft-RoCE dies when its interface moves, so the device is made afterwards. It
	// appears in the host's namespace all the same.
	inPod := func(script string) { rig.Host(t, "nsenter", "--net="+netns, "sh", "-ec", script) }
	shell(t, "ip link add vf0 type dummy; ip link set vf0 netns "+filepath.Base(netns))
	inPod(`ip link set vf0 name net1; ip address add 10.80.0.1/24 dev net1; ip link set net1 up
		rdma link add rxe_vf type rxe netdev net1`)
	shell(t, "rdma dev set rxe_vf netns "+filepath.Base(netns))
	inPod("rdma dev set rxe_vf name rxe_net1")
	t.Cleanup(func() { inPod("rdma link delete rxe_net1") })
	nodes := rig.Nodes(t, "rxe_net1")

	cfg := node.ContainerConfig{Name: "app", Devices: node.Devices(nodes...), RDMADevice: "rxe_net1"}
	const dial = "cm_peer waiting 10.80.0.1 2>&1 || true"
	out := pod.Run(t, cfg, "rdma link show; echo transfer | pin; "+dial)
	assert.Regexp(t, `(?s)rxe_net1/1 .*netdev net1.*= ok\n`, out)
	// rdma_cm gets as far as it does without a sandbox: Linux 7.3 resolves the route
	// on this device, and then refuses to connect.
	native := rig.Host(t, "ip", "netns", "exec", filepath.Base(netns), "sh", "-c", rig.Client("")+"/"+dial)
	assert.Regexp(t, "accepted on rxe_net1|rdma_connect", native)
	assert.Contains(t, out, native)

	_, err := pod.TryStart(t, node.ContainerConfig{Name: "outsider", Devices: node.Devices(rig.Nodes(t, rig.Device())...)})
	assert.ErrorContains(t, err, "namespace", "the node's own device is out of the pod's reach")
}
