// Package reach holds the rules for whom a container may reach over RDMA.
package reach

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

// partitionBits is a P_Key without the bit of full membership.
const partitionBits = 0x7fff

// Rules say what a container may ask for. The zero value allows everything, and so
// does each member that is nil.
type Rules struct {
	Peers, Sources Prefixes
	// OwnSources also confines the sources to the addresses given to WithOwn.
	OwnSources bool
	own        Prefixes

	PKeys, TrafficClasses, ServiceLevels []uint16
	// Bypassable allows what could get round the other rules. Strict overrules that, and refuses
	// raw packets and unfiltered commands without any rule.
	Bypassable, Strict bool
	// VerbRate is the number of control verbs a second, or zero.
	VerbRate float64
}

// WithOwn returns the rules for a network namespace that has these addresses.
func (r Rules) WithOwn(addresses []netip.Addr) Rules {
	var list []netip.Prefix
	for _, addr := range addresses {
		list = append(list, netip.PrefixFrom(addr, addr.BitLen()))
	}
	r.own = newPrefixes(list)
	return r
}

// RulesSources reports whether some source is forbidden.
func (r *Rules) RulesSources() bool { return r.Sources != nil || r.OwnSources }

// RulesPaths reports whether some path is forbidden.
func (r *Rules) RulesPaths() bool {
	return r.Peers != nil || r.RulesSources() || r.PKeys != nil || r.TrafficClasses != nil || r.ServiceLevels != nil
}

// IsSealed reports whether raw packets, and all else that the proxy cannot read, must be refused.
func (r *Rules) IsSealed() bool { return r.Strict || r.RulesPaths() && !r.Bypassable }

// CheckDatagrams tests a queue pair whose work requests hold whole addresses. Those have no P_Key.
func (r *Rules) CheckDatagrams() error {
	if r.IsSealed() && (r.Peers != nil || r.RulesSources() || r.TrafficClasses != nil || r.ServiceLevels != nil) {
		return refusal.New(refusal.Strict, "a UD or DC queue pair takes its path from each work request, which could get round the rules")
	}
	return nil
}

// ClassOf returns the traffic class that a DSCP stands for: an allowed one, whatever its bits for ECN.
func (r *Rules) ClassOf(dscp uint8) uint8 {
	if i := slices.IndexFunc(r.TrafficClasses, func(class uint16) bool { return class>>2 == uint16(dscp) }); i >= 0 {
		return uint8(r.TrafficClasses[i])
	}
	return dscp << 2
}

// CheckPort returns an error if a rule could not hold on a port of this kind.
func (r *Rules) CheckPort(infiniBand bool) error {
	switch {
	case infiniBand && (r.Peers != nil || r.RulesSources()):
		return errors.New("InfiniBand routes by LID, so rules for peers and sources cannot hold there; " +
			"put the tenant in a partition, and use --rdmaproxy-pkeys in their place")
	case !infiniBand && r.PKeys != nil:
		return errors.New("only InfiniBand has partitions, so a rule for P_Keys cannot hold there; use --rdmaproxy-peers in its place")
	}
	return nil
}

// CheckPeer tests a destination or a multicast group.
func (r *Rules) CheckPeer(addr netip.Addr) error {
	if addr = addressOf(addr); !r.Peers.Contains(addr) {
		return refusal.New(refusal.Peers, "%v is not among the allowed peers", addr)
	}
	return nil
}

// addressOf returns the IPv4 address that a GID stands for, or else the GID.
func addressOf(gid netip.Addr) netip.Addr {
	// Linux also gives an IPv4 group as ff0e::ffff:a.b.c.d.
	b := gid.As16()
	if b[0] == 0xff && b[1] == 0x0e {
		b[0], b[1] = 0, 0
	}
	if mapped := netip.AddrFrom16(b); mapped.Is4In6() {
		return mapped.Unmap()
	}
	return gid
}

// CheckSource tests the address that is sent from.
func (r *Rules) CheckSource(addr netip.Addr) error {
	if !r.Sources.Contains(addr) || r.OwnSources && (r.own == nil || !r.own.Contains(addr)) {
		return refusal.New(refusal.Sources, "%v is not among the allowed sources", addr.Unmap())
	}
	return nil
}

// CheckPKey tests a P_Key, whether of a full or of a limited member.
func (r *Rules) CheckPKey(pkey uint16) error {
	return checkNumber(r.PKeys, pkey&partitionBits, refusal.PKeys, "partition %#04x")
}

// CheckTrafficClass tests the byte that holds DSCP and ECN.
func (r *Rules) CheckTrafficClass(class uint8) error {
	return checkNumber(r.TrafficClasses, uint16(class), refusal.TrafficClasses, "traffic class %d")
}

// CheckServiceLevel tests a service level.
func (r *Rules) CheckServiceLevel(level uint8) error {
	return checkNumber(r.ServiceLevels, uint16(level), refusal.ServiceLevels, "service level %d")
}

func checkNumber(allowed []uint16, n uint16, reason refusal.Reason, name string) error {
	if _, found := slices.BinarySearch(allowed, n); allowed != nil && !found {
		return refusal.New(reason, name+" is not allowed", n)
	}
	return nil
}
