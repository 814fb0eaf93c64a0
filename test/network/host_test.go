//go:build lab

package network

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// onHost runs a script on the host, which stops at the first command that fails.
func onHost(t *testing.T, script string) string {
	t.Helper()
	return rig.Host(t, "sh", "-ec", script)
}

// change runs a script on the host, and undo when the test ends.
func change(t *testing.T, script, undo string) {
	t.Helper()
	t.Cleanup(func() {
		if out, err := exec.Command("sh", "-c", undo).CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", undo, err, out)
		}
	})
	onHost(t, script)
}

// addDevice makes a Soft-RoCE device on a dummy interface.
func addDevice(t *testing.T, device, iface, address string) {
	t.Helper()
	change(t,
		fmt.Sprintf("ip link add %[2]s type dummy; ip addr add %[3]s dev %[2]s; ip link set %[2]s up; rdma link add %[1]s type rxe netdev %[2]s", device, iface, address),
		fmt.Sprintf("rdma link delete %s; ip link delete %s", device, iface))
}

// addNetNS makes a network namespace, and returns its path.
func addNetNS(t *testing.T, name string) string {
	t.Helper()
	change(t, fmt.Sprintf("ip netns add %[1]s; ip -n %[1]s link set lo up", name), "ip netns delete "+name)
	return "/run/netns/" + name
}

// gid returns the GID of an IPv4 address, as sysfs prints it.
func gid(a, b, c, d byte) string {
	return fmt.Sprintf("0000:0000:0000:0000:0000:ffff:%02x%02x:%02x%02x", a, b, c, d)
}

// listGIDs is a command that prints the start of a device's GID table.
func listGIDs(device string) string {
	return fmt.Sprintf("cd /sys/class/infiniband/%s/ports/1/gids; cat 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15", device)
}

// expectOutput polls until a command's output holds want.
func expectOutput(t *testing.T, want string, output func() string) {
	t.Helper()
	rig.Eventually(t, func() error {
		if got := output(); !strings.Contains(got, want) {
			return fmt.Errorf("want %q in %q", want, got)
		}
		return nil
	})
}

func objects(t *testing.T, text string) []map[string]any {
	t.Helper()
	var list []map[string]any
	require.NoError(t, json.Unmarshal([]byte(text), &list), text)
	return list
}

// addressesOf returns the addresses of each interface in the output of `ip -j addr`.
func addressesOf(t *testing.T, text string) map[string][]string {
	t.Helper()
	var links []struct {
		Ifname   string
		AddrInfo []struct {
			Local     string
			Prefixlen int
		} `json:"addr_info"`
	}
	require.NoError(t, json.Unmarshal([]byte(text), &links), text)
	result := make(map[string][]string)
	for _, link := range links {
		for _, addr := range link.AddrInfo {
			result[link.Ifname] = append(result[link.Ifname], fmt.Sprintf("%s/%d", addr.Local, addr.Prefixlen))
		}
	}
	return result
}
