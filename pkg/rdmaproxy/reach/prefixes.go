package reach

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
)

// Prefixes is a set of addresses. It is sorted, and no prefix lies within another.
// The nil set has every address. An IPv4-mapped address is its IPv4 address.
type Prefixes []netip.Prefix

const (
	maxPrefixes = 1 << 16
	mappedBits  = 96
)

func parsePrefixes(entries []string) (Prefixes, error) {
	if len(entries) > maxPrefixes {
		return nil, fmt.Errorf("has %d prefixes, and %d are allowed", len(entries), maxPrefixes)
	}
	var list []netip.Prefix
	for _, entry := range entries {
		prefix, err := netip.ParsePrefix(entry)
		if addr, notAddr := netip.ParseAddr(entry); notAddr == nil && addr.Zone() == "" {
			prefix, err = addr.Prefix(addr.BitLen())
		}
		if err != nil {
			return nil, fmt.Errorf("%.50q is no address or prefix; give a list such as 10.8.0.0/16,fd00::/48", entry)
		}
		if prefix != prefix.Masked() {
			return nil, fmt.Errorf("%q has bits set past its length; give %v for the subnet, or %v alone", entry, prefix.Masked(), prefix.Addr())
		}
		if prefix.Addr().Is4In6() {
			prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
		}
		list = append(list, prefix)
	}
	return newPrefixes(list), nil
}

func newPrefixes(list []netip.Prefix) Prefixes {
	slices.SortFunc(list, func(a, b netip.Prefix) int { return cmp.Or(a.Addr().Compare(b.Addr()), a.Bits()-b.Bits()) })
	set := Prefixes{}
	for _, prefix := range list {
		if len(set) == 0 || !set[len(set)-1].Contains(prefix.Addr()) {
			set = append(set, prefix)
		}
	}
	return set
}

// Contains reports whether the set has an address.
func (set Prefixes) Contains(addr netip.Addr) bool {
	addr = addr.Unmap()
	return set.covers(netip.PrefixFrom(addr, addr.BitLen()))
}

func (set Prefixes) covers(prefix netip.Prefix) bool {
	if set == nil {
		return true
	}
	i, found := slices.BinarySearchFunc(set, prefix.Addr(), func(p netip.Prefix, a netip.Addr) int { return p.Addr().Compare(a) })
	if !found {
		i--
	}
	return i >= 0 && set[i].Contains(prefix.Addr()) && set[i].Bits() <= prefix.Bits()
}
