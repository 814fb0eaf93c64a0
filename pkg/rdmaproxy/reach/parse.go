package reach

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// The names of the rules, which end those of their flags and annotations.
const (
	Peers          = "peers"
	Sources        = "sources"
	PKeys          = "pkeys"
	TrafficClasses = "traffic-classes"
	ServiceLevels  = "service-levels"
	Strict         = "strict"
	VerbRate       = "verb-rate"
)

// Names lists them all.
func Names() []string {
	return []string{Peers, Sources, PKeys, TrafficClasses, ServiceLevels, Strict, VerbRate}
}

// Narrow sets the named rule from text. It fails, and changes nothing, if that
// would allow anything that is forbidden now.
func (r *Rules) Narrow(name, text string) error {
	entries := strings.FieldsFunc(text, func(c rune) bool { return c == ',' || unicode.IsSpace(c) })
	if len(entries) == 0 {
		return errors.New("is empty; leave it out to have no rule")
	}
	switch text = strings.TrimSpace(text); name {
	case Peers:
		return narrowPrefixes(&r.Peers, entries)
	case Sources:
		if text == "own" {
			r.OwnSources = true
			return nil
		}
		if err := narrowPrefixes(&r.Sources, entries); err != nil {
			return fmt.Errorf("%w; or give own, by itself", err)
		}
		return nil
	case PKeys:
		return narrowNumbers(&r.PKeys, entries, math.MaxUint16, partitionBits, "0x8001,0x8002")
	case TrafficClasses:
		return narrowNumbers(&r.TrafficClasses, entries, math.MaxUint8, math.MaxUint8, "0,104-107")
	case ServiceLevels:
		const highest = 15
		return narrowNumbers(&r.ServiceLevels, entries, highest, highest, "0,3-5")
	case Strict:
		return r.narrowStrict(text)
	case VerbRate:
		return r.narrowVerbRate(text)
	}
	return fmt.Errorf("there is no rule %q", name)
}

func tooWide(what any) error {
	return fmt.Errorf("%v is more than the runtime's flag allows; an annotation can only narrow it", what)
}

func narrowPrefixes(set *Prefixes, entries []string) error {
	narrower, err := parsePrefixes(entries)
	if err != nil {
		return err
	}
	for _, prefix := range narrower {
		if !set.coversByHalves(prefix) {
			return tooWide(prefix)
		}
	}
	*set = narrower
	return nil
}

// coversByHalves also finds a prefix that several of the set's make up together.
func (set Prefixes) coversByHalves(prefix netip.Prefix) bool {
	if set.covers(prefix) {
		return true
	}
	if !set.Contains(prefix.Addr()) || prefix.IsSingleIP() {
		return false
	}
	bits, upper := prefix.Bits(), prefix.Addr().AsSlice()
	upper[bits/8] |= 0x80 >> (bits % 8)
	upperAddr, _ := netip.AddrFromSlice(upper)
	return set.coversByHalves(netip.PrefixFrom(prefix.Addr(), bits+1)) && set.coversByHalves(netip.PrefixFrom(upperAddr, bits+1))
}

func narrowNumbers(set *[]uint16, entries []string, highest, mask uint64, example string) error {
	// Each range opens at its first number and closes after its last, so a long one costs no more.
	edges := make([]int32, highest+2)
	for _, entry := range entries {
		from, to, isRange := strings.Cut(entry, "-")
		if !isRange {
			to = from
		}
		first, last := parseNumber(from), parseNumber(to)
		if first > last || last > highest {
			return fmt.Errorf("%.50q is no number or range up to %d; give a list such as %s", entry, highest, example)
		}
		edges[first]++
		edges[last+1]--
	}
	wanted, open := make([]bool, mask+1), int32(0)
	for n := range highest + 1 {
		if open += edges[n]; open > 0 {
			wanted[n&mask] = true
		}
	}
	var narrower []uint16
	for n, isWanted := range wanted {
		if !isWanted {
			continue
		}
		if _, found := slices.BinarySearch(*set, uint16(n)); *set != nil && !found {
			return tooWide(n)
		}
		narrower = append(narrower, uint16(n))
	}
	*set = narrower
	return nil
}

// parseNumber returns a huge number for bad text. A leading zero does not mean octal.
func parseNumber(text string) uint64 {
	base := 10
	if digits, isHex := strings.CutPrefix(strings.ToLower(text), "0x"); isHex {
		text, base = digits, 16
	}
	n, err := strconv.ParseUint(text, base, 32)
	if err != nil {
		return math.MaxUint64
	}
	return n
}

func (r *Rules) narrowStrict(text string) error {
	strict, err := strconv.ParseBool(text)
	switch {
	case err != nil:
		return fmt.Errorf("%.50q is neither true nor false", text)
	case r.Strict && !strict:
		return tooWide(text)
	}
	r.Strict = strict
	return nil
}

func (r *Rules) narrowVerbRate(text string) error {
	perSecond, err := strconv.ParseUint(text, 10, 30)
	switch {
	case err != nil || perSecond == 0:
		return fmt.Errorf("%.50q is no rate; give a number of verbs a second, such as 1000", text)
	case r.VerbRate != 0 && float64(perSecond) > r.VerbRate:
		return tooWide(text)
	}
	r.VerbRate = float64(perSecond)
	return nil
}
