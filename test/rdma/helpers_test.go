//go:build lab

// Package rdma_test holds sandboxes against a real RDMA device and real clients.
package rdma_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

const (
	kiB = 1 << 10
	miB = 1 << 20
	giB = 1 << 30

	olderKernel = "6.12"
	newerKernel = "7.3"
)

// platforms returns gVisor's platforms for the main tests. A real host may lack KVM.
func platforms() []string {
	if rig.InLab() && rig.Platform() != "kvm" {
		return []string{rig.Platform(), "kvm"}
	}
	return []string{rig.Platform()}
}

// client is a C client that answers each line of input with a line "= ANSWER".
type client struct{ *rig.Process }

func (c client) answer(t *testing.T) string {
	t.Helper()
	return c.Expect(t, "^= (.*)$")[1]
}

// ask sends the words as one line, and returns the answer.
func (c client) ask(t *testing.T, words ...any) string {
	t.Helper()
	c.Send(t, strings.TrimSpace(fmt.Sprintln(words...)))
	return c.answer(t)
}

func (c client) do(t *testing.T, words ...any) {
	t.Helper()
	require.Equal(t, "ok", c.ask(t, words...), "%v", words)
}

func (c client) exit(t *testing.T) {
	t.Helper()
	c.CloseStdin()
	c.Succeed(t)
}

// connectPeers starts the client "peer" in two containers, and connects the two.
func connectPeers(t *testing.T, first, second *rig.Container) (client, client) {
	t.Helper()
	a, b := client{first.Exec(t, "peer")}, client{second.Exec(t, "peer")}
	endpointA, endpointB := a.answer(t), b.answer(t)
	a.do(t, endpointB)
	b.do(t, endpointA)
	return a, b
}
