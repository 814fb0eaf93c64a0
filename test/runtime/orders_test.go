//go:build lab

package runtime

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

const ordersFile = "/var/lib/rdmaproxy/orders/orders.json"

// liftOrdersLater puts the node's orders back as they were when the test ends.
func liftOrdersLater(t *testing.T) {
	before, err := os.ReadFile(ordersFile)
	t.Cleanup(func() {
		if err != nil {
			_ = os.Remove(ordersFile)
		} else {
			assert.NoError(t, os.WriteFile(ordersFile, before, 0o644))
		}
	})
}

func rdma(t *testing.T, args ...string) string {
	t.Helper()
	return rig.Host(t, append([]string{rig.RunscPath(), "rdma"}, args...)...)
}

func TestOrdersOutliveEverySandbox(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, kernel)
	liftOrdersLater(t)
	one := rig.New(t, rig.Config{}, "true")
	require.NoError(t, one.Command("create", "--bundle", one.Bundle, one.ID).Run())
	one.Control(t, "kill", one.ID, "KILL")
	ten := rig.New(t, rig.Config{}, "holder")
	ten.Root, ten.ID = one.Root, one.ID+"0"
	ten.Init = rig.Spawn(t, ten.Command("run", "--bundle", ten.Bundle, ten.ID))
	ask(t, ten.Init, "open", "ok")
	assert.Contains(t, failure(t, one, "rdma", "revoke", "--keep-out", one.ID), "is running")
	ask(t, ten.Init, "pd", "ok")

	rdma(t, "revoke", "--keep-out", ten.ID)
	rdma(t, "drain", "--all", "--device="+rig.Device())
	require.NoError(t, os.Truncate(ordersFile, 10))
	assert.Contains(t, ten.Shell(t, "! ibv_devinfo 2>&1"), "Failed to open device")
	refused := rig.Start(t, rig.Config{}, "true").Init
	assert.NotZero(t, refused.Wait(t))
	assert.Contains(t, refused.Output(), "run `runsc rdma repair`")
	assert.Contains(t, rdma(t, "repair"), "knew of 2 orders")

	ten.Delete(t)
	assert.Regexp(t, `(?s)No sandbox.*\(everyone\) +- +rxe0 +kept_out.*`+ten.ID+` +- +\(all\) +kept_out`, rdma(t, "stats"))
	assert.Contains(t, rdma(t, "stats", "--json"), `"sandbox": "`+ten.ID)
	socket := filepath.Join(rig.TempDir(t), "metrics.sock")
	rig.Spawn(t, ten.Command("--metric-server="+socket, "metric-server"))
	assert.Regexp(t, `runsc_meta_rdma_node_orders\{.*state="kept_out",tenant="`+ten.ID, scrape(t, socket, "rdma_node_orders"))
	assert.Contains(t, rdma(t, "resume", "--all"), ten.ID)
	assert.Empty(t, rdma(t, "resume", ten.ID))
}

func TestADamagedBudgetIsNeverForgotten(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, kernel)
	config := rig.Config{Flags: []string{"--rdmaproxy-node-pin-limit=96MiB"}}
	first, second := rig.Start(t, config, "holder"), rig.Start(t, config, "holder")
	ask(t, first.Init, "open", "ok")
	ask(t, first.Init, "reg 64", "ok 0")
	ask(t, second.Init, "open", "ok")
	for i, damage := range []string{": >index.json", "rm index.json", ": >generation", "rm generation", "truncate -s0 record-*", "rm record-*", "rm -r /run/rdmaproxy"} {
		rig.Host(t, "sh", "-ec", "cd /run/rdmaproxy/budget; "+damage)
		ask(t, second.Init, "reg 48", "error ENOMEM")
		if damage == "rm index.json" {
			assert.Contains(t, rig.Run(t, config, "sh", "-c", "printf 'open\nreg 48\n' | holder"), "ok\nerror ENOMEM")
		} else {
			assert.Contains(t, rdma(t, "repair"), "counts every running sandbox again", damage)
		}
		ask(t, second.Init, "reg 48", "error ENOMEM")
		ask(t, second.Init, "reg 2", fmt.Sprint("ok ", i))
	}
	assert.Equal(t, "Nothing is damaged.\n", rdma(t, "repair"))
	assert.Equal(t, (64+7*2)*mib, statsOfNode(t).Pinned)
}

func TestWarningsArriveWithNoDebugFlag(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, kernel)
	provoke := func(flags ...string) {
		rig.Run(t, rig.Config{Flags: append(flags, "--debug-log=", "--rdmaproxy-pin-limit=8MiB")}, "sh", "-c", "(echo open; yes 'reg 16' | head -50) | holder")
	}
	log := filepath.Join(rig.TempDir(t), "log.json")
	provoke("--log=" + log)
	assert.Equal(t, 5, strings.Count(readFile(t, log), "needs 16.0 MiB of the sandbox's pin budget of 8.0 MiB"))

	rig.Host(t, "sh", "-ec", "mkdir -p /run/systemd/journal; test -s /etc/machine-id || systemd-machine-id-setup")
	t.Cleanup(func() { _ = os.Remove("/run/systemd/journal/stdout") })
	rig.Spawn(t, exec.Command("/usr/lib/systemd/systemd-journald"))
	rig.Eventually(t, func() error { return exec.Command("test", "-S", "/run/systemd/journal/stdout").Run() })
	provoke()
	rig.Eventually(t, func() error {
		return exec.Command("sh", "-c", "journalctl -t rdmaproxy -p warning | grep 'needs 16.0 MiB'").Run()
	})
}

func TestRevokeWaitsForNoStalledVerb(t *testing.T) {
	rig.LabOnly(t)
	if rig.SoftRoCE() {
		t.Skip("the lab runs this on the emulated ConnectX")
	}
	dir := rig.TempDir(t)
	rig.Host(t, "dd", "if=/dev/zero", "of="+dir+"/weights", "bs=1M", "count=8", "oflag=direct")
	p := startPod(t, 1024*mib, rig.Config{})
	victim := p.launch(t, "victim", rig.Config{Binds: []string{dir}, Env: []string{"STALL_FILE=" + dir + "/weights"}}, "peer")
	target, writer := rig.Introduce(t, victim.Init, rig.Start(t, rig.Config{Runtime: rig.Native, Device: "mlx5_1"}).Exec(t, "peer"))
	// Reading the file then takes days.
	lift := rig.SlowDisk(t, "/sys/fs/cgroup"+p.cgroup, dir, "rbps=2")
	defer lift()
	writer.Do(t, "fill", 1)
	writer.Do(t, "write")
	target.Do(t, "stall")
	writer.Send(t, "flood")

	began, revoke := time.Now(), rig.Spawn(t, p.Command("rdma", "revoke", victim.ID))
	lastWrite := began
	for sent := uint64(0); revoke.Running(); {
		if now := rig.SentPackets(t, "mlx5_1"); now != sent {
			sent, lastWrite = now, time.Now()
		}
	}
	t.Logf("by the card's count, the last write came %v after runsc was started", lastWrite.Sub(began))
	assert.Contains(t, revoke.Succeed(t), "revoked 1 device files")
	assert.NotEqual(t, "ok", writer.Answer(t))
	assert.NotContains(t, target.Output(), "registered", "the verb has ended by itself")
}
