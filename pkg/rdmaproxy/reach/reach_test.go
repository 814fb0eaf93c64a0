package reach

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func rules(t testing.TB, name, text string) (r Rules) {
	require.NoError(t, r.Narrow(name, text))
	return r
}

func TestPrefixesAgreeWithAPlainSearch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	address := func() netip.Addr { return netip.AddrFrom4([4]byte{10, 0, byte(random.IntN(4)), byte(random.Uint32())}) }
	for range 200 {
		var list []netip.Prefix
		var text string
		for range 1 + random.IntN(20) {
			list = append(list, netip.PrefixFrom(address(), 23+random.IntN(10)).Masked())
			text += list[len(list)-1].String() + ","
		}
		r := rules(t, Peers, text+"fd00::/48")
		for range 100 {
			addr := address()
			want := slices.ContainsFunc(list, func(p netip.Prefix) bool { return p.Contains(addr) })
			require.Equal(t, want, r.CheckPeer(addr) == nil, "%v in %s", addr, text)
			require.Equal(t, want, r.CheckPeer(netip.AddrFrom16(addr.As16())) == nil, "mapped %v in %s", addr, text)
		}
	}
}

func TestAllOfIPv6HoldsNoIPv4(t *testing.T) {
	r := rules(t, Peers, "::/0")
	assert.NoError(t, r.CheckPeer(netip.MustParseAddr("fd00::1")))
	assert.Error(t, r.CheckPeer(netip.MustParseAddr("::ffff:10.0.0.1")))
	assert.Error(t, r.CheckPeer(netip.MustParseAddr("ff0e::ffff:239.1.1.1")))
}

func TestRulesOnlyNarrow(t *testing.T) {
	for _, c := range []struct{ name, flag, narrower, wider string }{
		{Peers, "10.0.0.0/25, 10.0.0.128/25", "10.0.0.0/24", "10.0.0.0/23"},
		{Peers, "::ffff:10.0.0.0/120", "10.0.0.7", "::/0"},
		{Sources, "10.0.0.0/24", "own", "10.0.1.1"},
		{PKeys, "0x8001,0x8002", "0x0001", "0xffff"},
		{TrafficClasses, "0,104-107", "105\n", "104-108"},
		{ServiceLevels, "3", "3", "0"},
		{Strict, "true", "true", "false"},
		{VerbRate, "100", "50", "101"},
	} {
		r := rules(t, c.name, c.flag)
		assert.ErrorContains(t, r.Narrow(c.name, c.wider), "can only narrow", c)
		assert.Equal(t, rules(t, c.name, c.flag), r)
		assert.NoError(t, r.Narrow(c.name, c.narrower), c)
	}
}

func TestOwnSourcesAllowNoneUntilTheyAreKnown(t *testing.T) {
	r, own := rules(t, Sources, "own"), netip.MustParseAddr("10.0.0.1")
	assert.Error(t, r.CheckSource(own))
	r = r.WithOwn([]netip.Addr{own})
	assert.NoError(t, r.CheckSource(netip.AddrFrom16(own.As16())))
	assert.Error(t, r.CheckSource(own.Next()))
}

func TestBadRulesSayWhatWouldBeRight(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{Peers, "10.8/16", "such as 10.8.0.0/16"},
		{Peers, "10.8.0.1/16", "give 10.8.0.0/16 for the subnet"},
		{Peers, "fe80::1%eth0", "no address or prefix"},
		{Peers, " , ", "is empty"},
		{Peers, strings.Repeat("::1,", maxPrefixes+1), "are allowed"},
		{Sources, "own,10.0.0.1", "own, by itself"},
		{PKeys, "0x10000", "such as 0x8001"},
		{TrafficClasses, "9-1", "such as 0,104-107"},
		{ServiceLevels, "16", "up to 15"},
		{Strict, "yes", "neither true nor false"},
		{VerbRate, "0", "such as 1000"},
	} {
		assert.ErrorContains(t, new(Rules).Narrow(c.name, c.text), c.want)
	}
}

// BenchmarkCheckPeer gives what a list adds to each path that is set.
func BenchmarkCheckPeer(b *testing.B) {
	for _, count := range []int{1, 1000} {
		var text string
		for i := range count {
			text += fmt.Sprintf("10.%d.%d.0/25,", i/256, i%256)
		}
		r, peer := rules(b, Peers, text), netip.MustParseAddr("::ffff:10.0.0.9")
		b.Run(fmt.Sprint("prefixes=", count), func(b *testing.B) {
			for b.Loop() {
				if err := r.CheckPeer(peer); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
