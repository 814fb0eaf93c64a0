// Package config checks and interprets the proxy's flags and annotations.
package config

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// Flags holds the --rdmaproxy-* flags as they were given.
type Flags struct {
	PinLimit    string
	Devices     string
	CM          bool
	DEVX        string
	AllowBypass bool
	ODP         bool
	Trace       bool

	NodePinLimit string
	Checkpoint   string

	// The rules of package reach. Empty is none, unless the flag was Given.
	Peers, Sources, PKeys, TrafficClasses, ServiceLevels, Strict, VerbRate string
	// Given may be nil.
	Given func(flag string) bool
}

// An unset variable of a shell must not lift a rule.
var errEmpty = errors.New("is empty; leave it out to have no rule")

// Text returns where the value of --rdmaproxy-NAME is kept, or nil if it is not text.
func (f *Flags) Text(name string) *string {
	return map[string]*string{
		"pin-limit": &f.PinLimit, "devx": &f.DEVX, "devices": &f.Devices, "node-pin-limit": &f.NodePinLimit, "checkpoint": &f.Checkpoint,
		reach.Peers: &f.Peers, reach.Sources: &f.Sources, reach.PKeys: &f.PKeys, reach.TrafficClasses: &f.TrafficClasses,
		reach.ServiceLevels: &f.ServiceLevels, reach.Strict: &f.Strict, reach.VerbRate: &f.VerbRate,
	}[name]
}

// Config is the meaning of Flags.
type Config struct {
	PinLimit     pin.Limit
	Devices      Allowlist
	CM           bool
	DEVX         driver.DEVX
	ODP          bool
	Trace        bool
	NodePinLimit pin.Limit
	// RevokeToSave has a checkpoint revoke the devices that are in use.
	RevokeToSave bool
	Rules        reach.Rules
	// LendsNetRaw says that the Sentry keeps CAP_NET_RAW on the host.
	LendsNetRaw bool
	// HasGPU says that the sandbox has nvproxy.
	HasGPU bool
	// HasNodes says that the sandbox may use several of the host's memory nodes.
	HasNodes bool
}

// Parse checks the flags.
func (f Flags) Parse() (Config, error) {
	pinLimit, err := pin.ParseLimit(f.PinLimit)
	if err != nil {
		return Config{}, fmt.Errorf("--rdmaproxy-pin-limit: %w", err)
	}
	devices, err := parseAllowlist(f.Devices)
	if err != nil {
		return Config{}, fmt.Errorf("--rdmaproxy-devices: %w; give all, none, or names and PCI addresses such as mlx5_0,mlx5_[2-5],0000:0c:*", err)
	}
	conf := Config{PinLimit: pinLimit, Devices: devices, CM: f.CM, ODP: f.ODP, Trace: f.Trace, RevokeToSave: f.Checkpoint == "revoke"}
	if conf.NodePinLimit, err = pin.ParseLimit(f.NodePinLimit); err != nil {
		return Config{}, fmt.Errorf("--rdmaproxy-node-pin-limit: %w", err)
	}
	if !slices.Contains([]string{"", "refuse", "revoke"}, f.Checkpoint) {
		return Config{}, fmt.Errorf("--rdmaproxy-checkpoint: %q is neither refuse nor revoke", f.Checkpoint)
	}
	for _, name := range reach.Names() {
		if text := *f.Text(name); text != "" || f.Given != nil && f.Given("rdmaproxy-"+name) {
			if err := conf.Rules.Narrow(name, text); err != nil {
				return Config{}, fmt.Errorf("--rdmaproxy-%s: %w", name, err)
			}
		}
	}
	conf.Rules.Bypassable = f.AllowBypass
	if conf.DEVX, err = parseDEVX(f.DEVX); err != nil {
		return Config{}, err
	}
	return conf, conf.CheckDEVX(conf.Rules)
}

func parseDEVX(text string) (driver.DEVX, error) {
	switch on, err := strconv.ParseBool(text); {
	case text == "filtered" || text == "":
		return driver.DEVXFiltered, nil
	case text == "full" || on:
		return driver.DEVXFull, nil
	case text == "off" || err == nil:
		return driver.DEVXOff, nil
	}
	return 0, fmt.Errorf("--rdmaproxy-devx: %q is none of filtered, full and off", text)
}

// CheckDEVX refuses rules that unread commands would void. Strict rules get the filter instead.
func (c Config) CheckDEVX(rules reach.Rules) error {
	if c.DEVX == driver.DEVXFull && rules.IsSealed() && !rules.Strict {
		return errors.New("no rule can hold with --rdmaproxy-devx=full, which the flag alone means too; " +
			"use --rdmaproxy-devx=filtered or, if the fabric filters by itself, add --rdmaproxy-allow-rule-bypass")
	}
	return nil
}

// Allowlist holds patterns for the devices that sandboxes may be given.
type Allowlist []string

func parseAllowlist(text string) (Allowlist, error) {
	switch text {
	case "all":
		return Allowlist{"*"}, nil
	case "none":
		return nil, nil
	}
	var list Allowlist
	for pattern := range strings.SplitSeq(text, ",") {
		pattern = strings.TrimSpace(pattern)
		if pattern == "" {
			return nil, fmt.Errorf("%q has an empty entry", text)
		}
		if strings.Contains(pattern, "/") || strings.HasPrefix(pattern, "uverbs") {
			return nil, fmt.Errorf("%q is a device node, whose number can change at each boot", pattern)
		}
		if _, err := path.Match(pattern, ""); err != nil {
			return nil, fmt.Errorf("%q is not a valid pattern", pattern)
		}
		switch lower := strings.ToLower(pattern); {
		case shortAddress.MatchString(lower) && !strings.HasPrefix(lower, "*"):
			// As lspci prints it.
			pattern = "0000:" + lower
		case address.MatchString(lower) && (strings.Contains(lower, "*") || strings.Count(lower, ":") == 2 && strings.Contains(lower, ".")):
			pattern = lower
		case strings.Contains(pattern, ":"):
			return nil, fmt.Errorf("%q is no whole PCI address, and a name has no port here, since a sandbox gets whole devices", pattern)
		case !deviceName.MatchString(pattern):
			return nil, fmt.Errorf("%q can match no device's name; list those that are allowed, with commas between them", pattern)
		}
		list = append(list, pattern)
	}
	return list, nil
}

const (
	wildcard = `[*?]|\[[^]]+\]`
	digit    = `(?:[0-9a-f]|` + wildcard + `)`
)

var (
	shortAddress = regexp.MustCompile(`^` + digit + `{1,2}:(?:` + digit + `{1,2}\.` + digit + `|` + digit + `{0,2}\*)$`)
	address      = regexp.MustCompile(`^` + digit + `+(?::` + digit + `{1,3}){1,2}(?:\.` + digit + `)?$`)
	deviceName   = regexp.MustCompile(`^(?:[\w.-]|` + wildcard + `)+$`)
)

// Allows reports whether a pattern matches the device's name or PCI address.
func (list Allowlist) Allows(dev *topology.Device) bool {
	return list.matches(dev.Name) || dev.Parent != nil && dev.Parent.PCIAddress != "" && list.matches(dev.Parent.PCIAddress)
}

func (list Allowlist) matches(name string) bool {
	return slices.ContainsFunc(list, func(pattern string) bool {
		ok, _ := path.Match(pattern, name)
		return ok
	})
}

// CheckPorts returns an error if a rule could not hold on a port of the devices.
func CheckPorts(rules reach.Rules, devices []topology.Device) error {
	for _, dev := range devices {
		for _, port := range dev.Ports {
			if err := rules.CheckPort(port.InfiniBand()); err != nil {
				return fmt.Errorf("port %d of %s: %w", port.Number, dev.Name, err)
			}
		}
	}
	return nil
}
