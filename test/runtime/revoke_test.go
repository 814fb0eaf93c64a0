//go:build lab

package runtime

import (
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

func talk(t *testing.T, c *rig.Container, client string) rig.Talker {
	return rig.Talker{Process: c.Exec(t, client)}
}

// hostPinned returns what the host's kernel has pinned for a sandbox, in KiB.
func hostPinned(t *testing.T, c *rig.Container) int {
	return number(t, rig.Host(t, "cat", fmt.Sprintf("/proc/%d/status", c.PID(t))), `^VmPin:\s+(\d+)`)
}

func TestRevokeAtAnyMoment(t *testing.T) {
	if rig.SoftRoCE() {
		rig.Thorough(t)
	}
	rounds := 3
	if rig.IsThorough() {
		rounds = 200
	}
	for _, platform := range rig.Platforms() {
		t.Run(platform, func(t *testing.T) {
			p := startPod(t, 1024*mib, rig.Config{Platform: platform})
			victim := p.launch(t, "victim", rig.Config{Platform: platform}, "busy")
			sibling := p.launch(t, "sibling", rig.Config{Platform: platform}, "peer")
			host := rig.Start(t, rig.Config{Runtime: rig.Native})
			steady, _ := rig.Introduce(t, sibling.Init, host.Exec(t, "peer"))
			busy, moments := rig.Talker{Process: victim.Init}, rand.New(rand.NewPCG(1, 2))
			var pinned int
			var objects map[string]int
			for round := range rounds {
				_, writer := rig.Introduce(t, victim.Init, host.Exec(t, "peer"))
				writer.Do(t, "fill", 1)
				writer.Do(t, "write")
				writer.Send(t, "flood")
				time.Sleep(time.Duration(moments.IntN(100)) * time.Millisecond)
				steady.Send(t, "write")
				assert.Contains(t, p.Control(t, "rdma", "revoke", victim.ID), "revoked 1 device files")
				assert.Zero(t, statsOf(t, p.Container).container(t, "victim").Pinned)
				if round == 0 {
					pinned = hostPinned(t, p.Container)
					assert.Less(t, pinned, 1024, "only the sibling has pins")
				}
				require.Equal(t, pinned, hostPinned(t, p.Container))
				require.Equal(t, 3, rig.Resources(t)["ctx"], "those of the sibling and of the two peers")
				busy.Do(t, "revoked")
				require.Equal(t, "ok", steady.Answer(t))
				steady.Do(t, "read")

				writer.Signal(t, syscall.SIGKILL)
				writer.Wait(t)
				if round == 0 {
					objects = rig.Resources(t)
				}
				rig.WaitResources(t, objects)
				if round < rounds-1 {
					busy.Send(t, "again")
				}
			}
			busy.Exit(t)
		})
	}
}

func TestRevokeAndDrainCommands(t *testing.T) {
	rig.OnKernel(t, kernel)
	c := rig.Start(t, rig.Config{}, "holder")
	liftOrdersLater(t)
	idle := rig.Resources(t)
	hold := func() {
		ask(t, c.Init, "open", "ok")
		c.Init.Send(t, "reg 8")
		c.Init.Expect(t, `^ok \d+$`)
	}
	state := func() string { return c.Run(t, "grep", "^device", "/proc/driver/rdmaproxy") }
	hold()

	assert.Contains(t, failure(t, c, "rdma", "revoke", "nobody"), "nobody")
	assert.Contains(t, failure(t, c, "rdma", "revoke", "--device=mlx9_9", c.ID), "it has: "+rig.Device())
	assert.Contains(t, failure(t, c, "rdma", "drain", "--all", "--device=mlx9_9"), "mlx9_9")
	assert.Equal(t, 8*mib, statsOf(t, c).Pinned)

	assert.Contains(t, c.Control(t, "rdma", "revoke", "--keep-out", "--device="+rig.Device(), c.ID), "revoked 1 ")
	assert.Equal(t, idle, rig.Resources(t))
	assert.Contains(t, c.Control(t, "rdma", "revoke", c.ID), "revoked 0 ")
	ask(t, c.Init, "close", "ok")
	assert.Contains(t, c.Shell(t, "! ibv_devinfo 2>&1"), "Failed to open device")
	assert.Contains(t, state(), "kept_out")
	for range 2 {
		c.Control(t, "rdma", "resume", c.ID)
	}
	hold()

	// An interrupted drain goes on refusing, and another takes it up.
	drain := rig.Spawn(t, c.Command("rdma", "drain", "--timeout=10m", c.ID))
	drain.Expect(t, "draining: 1 device files open, 8.* registered")
	drain.Signal(t, syscall.SIGINT)
	drain.Wait(t)
	c.Init.Send(t, "reg 1")
	c.Init.Expect(t, "^error")
	assert.Contains(t, state(), "draining")
	assert.Contains(t, c.Control(t, "rdma", "stats", c.ID), "draining")
	assert.Regexp(t, `runsc_rdma_devices\{.*state="draining".*\} 1`, c.Control(t, "export-metrics", c.ID))
	drain = rig.Spawn(t, c.Command("rdma", "drain", "--all", "--timeout=10m"))
	drain.Expect(t, "draining: 1 device files open")
	ask(t, c.Init, "close", "ok")
	assert.Contains(t, drain.Succeed(t), "revoked 0 ")

	assert.Contains(t, c.Control(t, "rdma", "resume", "--all"), "is still being drained of")
	c.Control(t, "rdma", "resume", c.ID)
	hold()

	// A resume ends a drain that waits.
	drain = rig.Spawn(t, c.Command("rdma", "drain", "--timeout=10m", c.ID))
	drain.Expect(t, "draining: 1 device files open")
	c.Control(t, "rdma", "resume", c.ID)
	assert.NotZero(t, drain.Wait(t))
	assert.Contains(t, drain.Output(), "a resume has ended the drain")
	ask(t, c.Init, "pd", "ok")

	assert.Contains(t, c.Control(t, "rdma", "drain", "--timeout=1s", c.ID), "revoked 1 ")
	assert.Equal(t, idle, rig.Resources(t))
	assert.Zero(t, hostPinned(t, c))

	other := rig.Start(t, rig.Config{Runtime: rig.Runc}, "holder")
	ask(t, other.Init, "open", "ok")
	assert.Contains(t, failure(t, c, "rdma", "drain", "--all", "--device="+rig.Device()), fmt.Sprintf("still hold it: %d (holder)", other.PID(t)))
}

// addSoftRoCE makes a device that the test may delete.
func addSoftRoCE(t *testing.T) string {
	const device = "rxe_spare"
	rig.Host(t, "sh", "-ec", `ip link add spare mtu 9000 type dummy; ip address add 10.78.9.1/24 dev spare; ip link set spare up
		rdma link add `+device+` type rxe netdev spare`)
	t.Cleanup(func() { rig.Host(t, "sh", "-c", "rdma link delete "+device+"; ip link delete spare") })
	return device
}

func TestCheckpointRevokes(t *testing.T) {
	rig.LabOnly(t)
	rig.Slow(t)
	other, poolMiB := "mlx5_1", 256
	if rig.SoftRoCE() {
		other = addSoftRoCE(t)
	}
	if rig.SoftRoCE() && !rig.IsThorough() {
		poolMiB = 16
	}
	config := rig.Config{Flags: []string{"--rdmaproxy-checkpoint=revoke", "--restore-spec-validation=warning"}}
	serve := func(server rig.Talker, device string, readBack bool) {
		reader := talk(t, rig.Start(t, rig.Config{Runtime: rig.Native, Device: device}), "pool")
		server.Send(t, "verbs")
		reader.Send(t, "verbs")
		rig.Introduce(t, server.Process, reader.Process)
		if readBack {
			reader.Do(t, "read")
		}
		port := rig.Port()
		server.Do(t, "listen", port)
		server.Send(t, "accept")
		reader.Do(t, "dial", port)
		require.Equal(t, "ok", server.Answer(t))
		if readBack {
			reader.Do(t, "read")
		}
	}

	c := rig.Start(t, config, "pool")
	server := rig.Talker{Process: c.Init}
	server.Do(t, "fill", poolMiB)
	serve(server, rig.Device(), false)

	// The sandbox that goes on has lost its devices too.
	c.Control(t, "checkpoint", "--leave-running", "--image-path="+rig.TempDir(t), c.ID)
	server.Do(t, "recover", rig.Device(), rig.Address())
	serve(server, rig.Device(), false)

	image := "--image-path=" + rig.TempDir(t)
	c.Control(t, "checkpoint", image, c.ID)
	c.Init.Wait(t)
	c.Delete(t)

	config.Device = other
	restored := rig.New(t, config, "pool")
	server = rig.Talker{Process: rig.Spawn(t, restored.Command("restore", image, "--bundle", restored.Bundle, restored.ID))}
	server.Do(t, "recover", other, rig.AddressOf(other))
	serve(server, other, true)
	assert.GreaterOrEqual(t, statsOf(t, restored).Pinned, poolMiB*mib)
	server.Exit(t)
}
