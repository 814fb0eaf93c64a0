//go:build lab

package cards

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// The devices of the machine "-card mlx5 -card mlx5 -card mlx5-ib -card efa -card efa -card mlx5-all".
const roce, otherRoCE, infiniBand, efa, otherEFA, everything = "mlx5_0", "mlx5_1", "mlx5_2", "efa_0", "efa_1", "mlx5_3"

const (
	mib = 1 << 20
	// mostInAPacket is the largest MTU of the cards.
	mostInAPacket = 8928
)

var fullDEVX, withoutDEVX = []string{"--rdmaproxy-devx"}, []string{"--rdmaproxy-devx=off"}

// A link is a device for each end of a transfer.
type link struct{ server, client string }

// start returns a container for each end.
func (l link) start(t testing.TB, config rig.Config) (server, client *rig.Container) {
	t.Helper()
	// The limit spares the log its warning that there is none.
	config.MemoryLimit = 1024 * mib
	config.Device = l.server
	server = rig.Start(t, config)
	config.Device = l.client
	return server, rig.Start(t, config)
}

// assertCarries runs transfer, during which the two cards must send so many bytes.
func (l link) assertCarries(t *testing.T, bytes uint64, transfer func()) {
	t.Helper()
	sent := func() uint64 {
		if l.server == l.client {
			return rig.SentPackets(t, l.server)
		}
		return rig.SentPackets(t, l.server) + rig.SentPackets(t, l.client)
	}
	before := sent()
	transfer()
	assert.GreaterOrEqual(t, sent()-before, bytes/mostInAPacket, "packets that the cards sent")
}

func proxyWarnings(c *rig.Container) []string {
	return regexp.MustCompile(`(?m)^W.*rdmaproxy: .*`).FindAllString(c.Log(), -1)
}
