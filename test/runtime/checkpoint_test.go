//go:build lab

package runtime

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

func TestCheckpoint(t *testing.T) {
	rig.OnKernel(t, kernel)
	c := rig.Start(t, rig.Config{MemoryLimit: 640 * mib}, "holder")
	image := "--image-path=" + rig.TempDir(t)
	refused := func(what string) {
		t.Helper()
		assert.Regexp(t, "cannot checkpoint.*"+what, failure(t, c, "checkpoint", "--image-path="+rig.TempDir(t), c.ID))
	}

	ask(t, c.Init, "open", "ok")
	ask(t, c.Init, "reg 8", "ok 0")
	refused("RDMA device")
	ask(t, c.Init, "reg 8", "ok 1")
	ask(t, c.Init, "close", "ok")

	channel := c.Exec(t, "sh", "-c", "exec 3<>/dev/infiniband/rdma_cm; echo open; read done")
	channel.Expect(t, "^open$")
	refused("rdma_cm")
	channel.Send(t, "")
	channel.Succeed(t)

	c.Control(t, "checkpoint", "--leave-running", "--image-path="+rig.TempDir(t), c.ID)
	ask(t, c.Init, "open", "ok")
	ask(t, c.Init, "close", "ok")

	c.Control(t, "checkpoint", image, c.ID)
	c.Init.Wait(t)
	c.Delete(t)
	c.ID += "-restored"
	holder := rig.Spawn(t, c.Command("restore", image, "--bundle", c.Bundle, c.ID))
	ask(t, holder, "open", "ok")
	// The numbering shows that this is the same process.
	ask(t, holder, "reg 16", "ok 2")
	c.Shell(t, "exec 3<>/dev/infiniband/rdma_cm")
	s := statsOf(t, c)
	assert.Equal(t, 16*mib, s.Pinned)
	assert.Equal(t, 512*mib, s.Limit)
}
