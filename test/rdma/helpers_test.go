//go:build lab

// Package rdma_test holds sandboxes against a real RDMA device and real clients.
package rdma_test

import (
	"testing"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

const (
	kiB = 1 << 10
	miB = 1 << 20
	giB = 1 << 30

	olderKernel = "6.12"
	newerKernel = "7.3"
)

type client = rig.Talker

// connectPeers starts the client "peer" in two containers, and connects the two.
func connectPeers(t *testing.T, first, second *rig.Container) (client, client) {
	t.Helper()
	return rig.Introduce(t, first.Exec(t, "peer"), second.Exec(t, "peer"))
}
