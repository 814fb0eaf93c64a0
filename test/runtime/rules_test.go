//go:build lab

package runtime

import (
	"fmt"
	"net/netip"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// The two tenants, and a third party, have addresses on the device under test.
type parties struct{ a1, a2, b1, third, network, link string }

func addParties(t *testing.T) parties {
	rig.LabOnly(t)
	network := strings.TrimSuffix(rig.Address(), "1")
	link := strings.TrimSpace(rig.Host(t, "cat", "/sys/class/infiniband/"+rig.Device()+"/ports/1/gid_attrs/ndevs/0"))
	p := parties{network + "17", network + "18", network + "33", network + "99", network, link}
	for _, address := range []string{p.a1, p.a2, p.b1, p.third} {
		p.add(t, address)
	}
	return p
}

func (p parties) add(t *testing.T, address string) {
	rig.Host(t, "ip", "address", "add", address+"/24", "dev", p.link)
	t.Cleanup(func() { _ = exec.Command("ip", "address", "delete", address+"/24", "dev", p.link).Run() })
	gid := netip.AddrFrom16(netip.MustParseAddr(address).As16()).StringExpanded()
	rig.Eventually(t, func() error {
		return exec.Command("grep", "-rqs", gid, "/sys/class/infiniband/"+rig.Device()+"/ports/1/gids").Run()
	})
}

func TestRulesConfineTenants(t *testing.T) {
	rig.Slow(t)
	p := addParties(t)
	tenant := func(subnet string) *rig.Container {
		return rig.Start(t, rig.Config{
			Flags:       []string{"--rdmaproxy-peers=" + p.network + "0/26", "--rdmaproxy-traffic-classes=0,104", "--rdmaproxy-service-levels=0"},
			Annotations: map[string]string{"dev.gvisor.rdmaproxy.peers": p.network + subnet, "dev.gvisor.rdmaproxy.sources": p.network + subnet},
		})
	}
	first, second := tenant("16/28"), tenant("32/28")
	a, b, third := talk(t, first, "reach"), talk(t, second, "reach"), talk(t, rig.Start(t, rig.Config{Runtime: rig.Native}), "reach")
	bypassable := func(strict string) *rig.Container {
		return rig.Start(t, rig.Config{
			Flags:       []string{"--rdmaproxy-peers=" + p.network + "16/28", "--rdmaproxy-allow-rule-bypass"},
			Annotations: map[string]string{"dev.gvisor.rdmaproxy.strict": strict},
		})
	}
	open := talk(t, bypassable("false"), "reach")
	driverID := 1 << 8
	if rig.SoftRoCE() {
		driverID = 14 << 8
	}

	t.Run("an allowed pair moves bytes", func(t *testing.T) {
		peer := func(address string) *rig.Process {
			return first.Exec(t, "env", "RDMA_TEST_GID="+a.Ask(t, "index", address, address, 0), "peer")
		}
		sender, receiver := rig.Introduce(t, peer(p.a1), peer(p.a2))
		sender.Do(t, "fill", 1)
		sender.Do(t, "write")
		receiver.Do(t, "check", 1)
		assert.Regexp(t, rig.Device()+` +`+regexp.QuoteMeta(p.a2), first.Control(t, "rdma", "stats", first.ID))
		sender.Exit(t)
		receiver.Exit(t)
		for form := range 4 {
			a.Do(t, "raw", p.a1, p.a2, driverID|form)
		}
		a.Do(t, "handle", p.a1, p.a2, 0)
		a.Do(t, "class", p.a1, p.a2, 104)
		b.Do(t, "connect", p.b1, p.b1, 0)
	})

	t.Run("nothing is sent to anyone else", func(t *testing.T) {
		sent := rig.SentPackets(t, rig.Device())
		refused := func(words ...any) { assert.Equal(t, "EPERM", a.Ask(t, words...), words) }
		for _, other := range []string{p.b1, p.third} {
			for _, verb := range []string{"connect", "alternate", "handle", "dial", "dial-mapped"} {
				refused(verb, p.a1, other, 7000)
			}
			for form := range 4 {
				refused("raw", p.a1, other, driverID|form)
			}
			for _, verb := range []string{"connect", "handle", "dial", "listen"} {
				refused(verb, other, p.a2, 7000)
			}
		}
		assert.Equal(t, "EPERM", open.Ask(t, "attach", p.a1, "ff0e::ffff:239.1.1.1", 0))
		refused("join", p.a1, "239.1.1.1", 0)
		refused("class", p.a1, p.a2, 96)
		refused("tos", p.a1, p.a2, 96)
		refused("level", p.a1, p.a2, 3)
		assert.Equal(t, "EPERM", b.Ask(t, "connect", p.b1, p.a1, 0))
		a.Do(t, "race", p.a1, p.third, driverID)
		assert.Equal(t, sent, rig.SentPackets(t, rig.Device()))

		refusals := statsOf(t, first).Refusals
		assert.Equal(t, []int{8, 2, 1}, []int{refusals["sources"], refusals["traffic_classes"], refusals["service_levels"]})
		assert.Greater(t, refusals["peers"], 20)
		assert.Contains(t, first.Log(), "is not among the allowed peers")
		assert.Regexp(t, `refused: .*: peers: `, second.Run(t, "cat", "/proc/driver/rdmaproxy"))
	})

	t.Run("a listener hears only from its peers", func(t *testing.T) {
		port := rig.Port()
		a.Do(t, "listen", p.a1, p.a1, port)
		a.Send(t, fmt.Sprintln("turn-down", p.a1, p.a2, 0))
		assert.Equal(t, "ECONNREFUSED", third.Ask(t, "dial", p.third, p.a1, port))
		assert.Equal(t, "ECONNREFUSED", third.Ask(t, "dial", p.a2, p.a1, port))
		assert.Equal(t, "ok", a.Answer(t))
	})

	t.Run("an index is looked up anew", func(t *testing.T) {
		allowed, forbidden := p.network+"19", p.network+"98"
		p.add(t, allowed)
		index := a.Ask(t, "index", allowed, allowed, 0)
		a.Do(t, "connect", allowed, p.a2, 0)
		rig.Host(t, "ip", "address", "delete", allowed+"/24", "dev", p.link)
		rig.Eventually(t, func() error {
			return exec.Command("sh", "-c", "! cat /sys/class/infiniband/"+rig.Device()+"/ports/1/gid_attrs/types/"+index).Run()
		})
		p.add(t, forbidden)
		require.Equal(t, index, a.Ask(t, "index", forbidden, forbidden, 0))
		assert.Equal(t, "EPERM", a.Ask(t, "connect", forbidden, p.a2, 0))
	})

	t.Run("a forged datagram needs the operator's leave", func(t *testing.T) {
		qp := third.Ask(t, "receive", p.third, p.third, 0)
		assert.Equal(t, "EPERM", a.Ask(t, "forge", p.a1, p.third, qp))
		assert.Equal(t, 1, statsOf(t, first).Refusals["strict"])
		assert.Equal(t, "EPERM", talk(t, bypassable("true"), "reach").Ask(t, "forge", p.a1, p.third, qp))
		open.Do(t, "forge", p.a1, p.third, qp)
		assert.Equal(t, "ok", third.Answer(t))
	})
}

func TestPerftestUnderRules(t *testing.T) {
	rig.Thorough(t)
	c := rig.Start(t, rig.Config{Flags: []string{
		"--rdmaproxy-peers=" + rig.Address(), "--rdmaproxy-sources=own",
		"--rdmaproxy-traffic-classes=0", "--rdmaproxy-service-levels=0", "--rdmaproxy-verb-rate=1000",
	}})
	port := rig.Port()
	argv := []string{"ib_write_bw", "-F", "-n", "50", "-d", rig.Device(), "-x", rig.GID(), "-p", port}
	server := c.Exec(t, argv...)
	c.WaitListening(t, server, port)
	assert.Regexp(t, `(?m)^ 65536 +50 `, c.Run(t, append(argv, "127.0.0.1")...))
	server.Succeed(t)
	assert.Empty(t, statsOf(t, c).Refusals)
}

func TestVerbRateDelaysKillably(t *testing.T) {
	rig.OnKernel(t, kernel)
	c := rig.Start(t, rig.Config{Annotations: map[string]string{"dev.gvisor.rdmaproxy.verb-rate": "20"}})
	client, start := talk(t, c, "reach"), time.Now()
	client.Do(t, "domains :: ::", 80)
	assert.Greater(t, time.Since(start), 2*time.Second, "one second's worth may come at once")
	client.Send(t, "domains :: :: 1000000")
	client.Signal(t, syscall.SIGKILL)
	assert.Equal(t, 128+int(syscall.SIGKILL), client.Wait(t))
}

func TestBadRulesStopCreate(t *testing.T) {
	rig.Slow(t)
	cases := map[string]rig.Config{
		"--rdmaproxy-peers.*such as": {Flags: []string{"--rdmaproxy-peers=10.8/16"}},
		"can only narrow":            {Flags: []string{"--rdmaproxy-peers=10.8.0.0/16"}, Annotations: map[string]string{"dev.gvisor.rdmaproxy.peers": "10.0.0.0/8"}},
		"use --rdmaproxy-peers":      {Flags: []string{"--rdmaproxy-pkeys=0x8001"}},
	}
	if rig.InLab() && !rig.SoftRoCE() {
		infiniBand, port := "mlx5_2", rig.Port()
		cases["routes by LID.*--rdmaproxy-pkeys"] = rig.Config{Device: infiniBand, Flags: []string{"--rdmaproxy-peers=fe80::/64"}}
		rig.Start(t, rig.Config{Device: infiniBand, Flags: []string{"--rdmaproxy-pkeys=0x7fff"}}).Shell(t, "echo transfer | pin; ibv_ud_pingpong -d "+infiniBand+" -p "+port+" & until ibv_ud_pingpong -n 1000 -d "+infiniBand+" -p "+port+" 127.0.0.1; do sleep 0.2; done")
		outside := rig.Start(t, rig.Config{Device: infiniBand, Flags: []string{"--rdmaproxy-pkeys=0x8001"}})
		outside.Shell(t, "! echo transfer | pin")
		assert.Equal(t, 1, statsOf(t, outside).Refusals["pkeys"])
	}
	for want, config := range cases {
		c := rig.New(t, config, "true")
		assert.Regexp(t, want, failure(t, c, "create", "--bundle", c.Bundle, c.ID))
	}
}
