//go:build lab

package cards

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// bytesEachWay is the least that the clients "ucx" and "nccl" send.
const bytesEachWay = 4 * mib

// converse runs a client at each end of a link. It returns what both chose.
func (l link) converse(t *testing.T, server, client *rig.Container, argv ...string) (chosen []string) {
	t.Helper()
	l.assertCarries(t, 2*bytesEachWay, func() {
		a, b := rig.Introduce(t, server.Exec(t, argv...), client.Exec(t, argv...))
		chosen = []string{a.Answer(t), b.Answer(t)}
		a.Exit(t)
		b.Exit(t)
	})
	return chosen
}

func TestUCX(t *testing.T) {
	rig.Thorough(t)
	for _, l := range []link{{roce, otherRoCE}, {infiniBand, infiniBand}} {
		runcServer, runcClient := l.start(t, rig.Config{Runtime: rig.Runc})
		for name, flags := range map[string][]string{"no DEVX": withoutDEVX, "default": nil} {
			t.Run(l.server+"/"+name, func(t *testing.T) {
				server, client := l.start(t, rig.Config{Flags: flags})
				transports := map[string]string{"rc_mlx5": "--unset=UCX_TLS"}
				if l.server == roce {
					transports["dc_mlx5"], transports["ud_mlx5"] = "UCX_TLS=dc_x", "UCX_TLS=ud_x"
				}
				for transport, setting := range transports {
					chosen := l.converse(t, server, client, "env", setting, "ucx")
					assert.Contains(t, chosen[0], transport+"/"+l.server+":1")
					assert.Equal(t, l.converse(t, runcServer, runcClient, "env", setting, "ucx"), chosen)
				}
				assert.Empty(t, slices.Concat(proxyWarnings(server), proxyWarnings(client)))
			})
		}
	}
}

func TestLibfabric(t *testing.T) {
	for _, c := range []struct {
		link
		provider, options string
	}{
		{link{roce, roce}, "verbs", "-e msg"},
		// With one card, libfabric would expect the containers to share /dev/shm.
		{link{efa, otherEFA}, "efa", "-e rdm -f efa"},
	} {
		t.Run(c.provider, func(t *testing.T) {
			if c.provider == "verbs" {
				rig.Thorough(t)
			}
			server, client := c.start(t, rig.Config{})
			offered := server.Run(t, "fi_info")
			assert.True(t, strings.HasPrefix(offered, "provider: "+c.provider), offered)
			// TCP's interfaces come by their speed, which a sandbox knows only of its own cards.
			underRunc := rig.Run(t, rig.Config{Runtime: rig.Runc, Device: c.server}, "fi_info")
			assert.ElementsMatch(t, strings.Split(underRunc, "provider: "), strings.Split(offered, "provider: "))
			assert.Equal(t, strings.Split(underRunc, "provider: tcp")[0], strings.Split(offered, "provider: tcp")[0])

			c.assertCarries(t, 2*5*mib, func() {
				port, argv := rig.Port(), strings.Fields("fi_pingpong -c -S 1048576 -I 5 -p "+c.provider+" "+c.options)
				listener := server.Exec(t, append(argv, "-B", port)...)
				server.WaitListening(t, listener, port)
				assert.Regexp(t, `1m +5 +=5 `, client.Run(t, append(argv, "-P", port, rig.Address())...))
				listener.Succeed(t)
			})
		})
	}
}
