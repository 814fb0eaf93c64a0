//go:build lab

package runtime

import (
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

// TestRevokeLooksLikeRemoval uses up the second ConnectX, so its file comes last.
func TestRevokeLooksLikeRemoval(t *testing.T) {
	rig.LabOnly(t)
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
