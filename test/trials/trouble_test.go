//go:build lab

package trials

import (
	"errors"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// Values of enum ibv_event_type.
const (
	eventDeviceFatal = 8
	eventPortActive  = 9
	eventPortError   = 10
	eventGIDChange   = 18
)

// TestDeviceTrouble has a sandbox and a runc container hold one device while the
// host disturbs it, and expects the same answers of both.
func TestDeviceTrouble(t *testing.T) {
	rig.LabOnly(t)
	const address = "10.76.0.1"
	onHost := func(t *testing.T, script string) { rig.Host(t, "sh", "-ec", script) }
	// The device goes with its interface.
	t.Cleanup(func() { onHost(t, "ip link delete shaky0") })
	onHost(t, "ip link add shaky0 type dummy; ip addr add "+address+"/24 dev shaky0; ip link set shaky0 up; rdma link add shaky type rxe netdev shaky0")

	nodes := rig.Nodes(t, "shaky")
	argv := []string{"env", "RDMA_TEST_DEVICE=shaky", "RDMA_TEST_GID=1", "RDMA_TEST_ADDRESS=" + address, "trial"}
	c, reference := rig.Start(t, rig.Config{Devices: nodes}), rig.Start(t, rig.Config{Devices: nodes, Runtime: rig.Runc}, argv...)
	s, linux := sandbox{c, await(t, c.Exec(t, argv...))}, await(t, reference.Init)
	both := func(t *testing.T, want string, words ...any) {
		t.Helper()
		answer := linux.Ask(t, words...)
		assert.Regexp(t, want, answer, "under runc")
		assert.Equal(t, answer, s.Ask(t, words...))
	}
	const healthy = "^port=active gid=ok register=ok path=ok bind=ok "
	both(t, "ok", "attach")
	both(t, healthy, "probe")

	t.Run("link down and up", func(t *testing.T) {
		onHost(t, "ip link set shaky0 down")
		both(t, "ok", "event", eventPortError)
		both(t, "^port=down ", "probe")
		onHost(t, "ip link set shaky0 up")
		both(t, "ok", "event", eventPortActive)
		both(t, healthy, "probe")
		if rig.Kernel() == "6.12" {
			both(t, "ok", "resume")
		} else {
			// This kernel's Soft-RoCE may fail the connection, also under runc.
			both(t, "ok|Flushed", "resume")
		}
	})
	t.Run("address removed", func(t *testing.T) {
		onHost(t, "ip addr delete "+address+"/24 dev shaky0")
		both(t, "ok", "event", eventGIDChange)
		rig.Eventually(t, func() error {
			if _, err := os.ReadFile("/sys/class/infiniband/shaky/ports/1/gid_attrs/types/1"); err == nil {
				return errors.New("the GID is still there")
			}
			return nil
		})
		both(t, "^port=active gid=ENODATA register=ok path=E.* bind=E", "probe")
	})
	t.Run("device deleted", func(t *testing.T) {
		deletion := rig.Spawn(t, exec.Command("rdma", "link", "delete", "shaky"))
		both(t, "RDMA_CM_EVENT_DEVICE_REMOVAL", "cm_event")
		if rig.Kernel() == "6.12" {
			// This kernel's Soft-RoCE waits for its users, who may go on meanwhile.
			both(t, "register=ok", "probe")
			assert.True(t, deletion.Running())
		} else {
			deletion.Succeed(t)
			both(t, "ok", "event", eventDeviceFatal)
			both(t, "register=EIO", "probe")
			s.CloseStdin()
			s.Succeed(t)
			s.waitEmpty(t)
		}
		reference.Delete(t)
		s.Delete(t)
		deletion.Succeed(t)
	})
}
