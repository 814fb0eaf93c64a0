//go:build lab

package runtime

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// observe starts the removal client, and returns a function for what it then sees.
func observe(t *testing.T, config rig.Config) (*rig.Container, func() string) {
	c := rig.Start(t, config, "removal")
	c.Init.Expect(t, "^ready$")
	return c, func() string {
		c.Init.Send(t, "")
		return c.Init.Succeed(t)
	}
}

func TestACardComesBackAfterAReload(t *testing.T) {
	rig.LabOnly(t)
	if rig.SoftRoCE() {
		t.Skip("the lab runs this on the emulated ConnectX")
	}
	const device = "mlx5_1"
	c := rig.Start(t, rig.Config{Device: device}, "holder")
	ask(t, c.Init, "open", "ok")
	pci := filepath.Base(strings.TrimSpace(rig.Host(t, "realpath", "/sys/class/infiniband/"+device+"/device")))
	drive := func(action string) { rig.Host(t, "sh", "-ec", "echo "+pci+" >/sys/bus/pci/drivers/mlx5_core/"+action) }
	drive("unbind")
	assert.Contains(t, c.Run(t, "cat", "/proc/driver/rdmaproxy"), device+" lost")
	drive("bind")
	rig.Host(t, "sh", "-ec", `ip link set $(ls /sys/bus/pci/devices/`+pci+`/net) name roce1 mtu 4200 up; ip address add 10.79.0.2/24 dev roce1
		ip neighbour add 10.79.0.2 lladdr $(cat /sys/class/net/roce1/address) dev roce1
		until grep -q ACTIVE /sys/class/infiniband/`+device+`/ports/1/state; do sleep 0.1; done`)
	ask(t, c.Init, "close", "ok")
	ask(t, c.Init, "open", "ok")
	first, second := rig.Introduce(t, c.Exec(t, "peer"), c.Exec(t, "peer"))
	first.Do(t, "fill", 1)
	first.Do(t, "write")
	second.Do(t, "check", 1)
	assert.Contains(t, c.Shell(t, "cat /sys/class/infiniband/"+device+"/ports/1/state; timeout 1 rping -s -a 10.79.0.2 || echo $?"), "ACTIVE\n124")
}

// TestRevokeLooksLikeRemoval uses up the second ConnectX, so its file comes last.
func TestRevokeLooksLikeRemoval(t *testing.T) {
	rig.LabOnly(t)
	rig.Slow(t)
	device, remove := "mlx5_1", `cd -P /sys/class/infiniband/mlx5_1/device; echo ${PWD##*/} >driver/unbind`
	if rig.SoftRoCE() {
		device = addSoftRoCE(t)
		remove = "rdma link delete " + device
	}
	c, afterRevoke := observe(t, rig.Config{Device: device})
	c.Control(t, "rdma", "revoke", c.ID)
	revoked := afterRevoke()
	assert.Contains(t, revoked, "event: local catastrophic error\n")
	assert.Contains(t, revoked, "event: RDMA_CM_EVENT_DEVICE_REMOVAL\n")
	assert.Contains(t, revoked, "ibv_alloc_pd(context): EIO\n")

	// Under runc a program would hold up the removal of a Soft-RoCE device for ever.
	linux := func() string { return revoked }
	if !rig.SoftRoCE() {
		_, linux = observe(t, rig.Config{Runtime: rig.Runc, Device: device})
	}
	_, afterLoss := observe(t, rig.Config{Device: device})
	rig.Host(t, "sh", "-ec", remove)
	assert.NoDirExists(t, "/sys/class/infiniband/"+device)
	want := linux()
	assert.Equal(t, want, revoked)
	assert.Equal(t, want, afterLoss())
}
