package boot

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/runsc/config"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
)

// rulesOf returns a container's rules. They start from the flags that the sandbox was
// created with, whatever those of the present runsc command are.
func (p *proxy) rulesOf(args *api.Container) (reach.Rules, error) {
	rules, err := config.ContainerRules(p.conf.Rules, p.annotations, args.Name)
	if err == nil && !maps.Equal(p.annotations, args.Annotations) {
		rules, err = config.ContainerRules(rules, args.Annotations, args.Name)
	}
	if err != nil || args.Topology == nil {
		return rules, err
	}
	if err := cmp.Or(config.CheckTargets(p.annotations, args.Name), config.CheckTargets(args.Annotations, args.Name)); err != nil {
		return rules, err
	}
	p.warnOfStrayTargets(args)
	if err := cmp.Or(config.CheckPorts(rules, args.Topology.Devices), p.conf.CheckDEVX(rules)); err != nil {
		return rules, err
	}
	var own []netip.Addr
	for _, iface := range args.Topology.Interfaces {
		for _, prefix := range iface.Addresses {
			own = append(own, prefix.Addr())
		}
	}
	return rules.WithOwn(own), nil
}

func (p *proxy) warnOfStrayTargets(args *api.Container) {
	for key, target := range config.Targets(args.Annotations) {
		if target != args.Name && !slices.ContainsFunc(p.allContainers(), func(c *container) bool { return c.name == target }) {
			p.log.Warnf("annotation %q is for a container that is not running, and does not hold for %q", key, args.Name)
		}
	}
}

// portTables implements reach.Ports.
type portTables struct{ view *topology.View }

func (t portTables) GID(device string, port, index uint8) (netip.Addr, error) {
	text, err := t.read(device, fmt.Sprintf("ports/%d/gids/%d", port, index))
	if err != nil {
		return netip.Addr{}, err
	}
	return netip.ParseAddr(text)
}

func (t portTables) PKey(device string, port uint8, index uint16) (uint16, error) {
	text, err := t.read(device, fmt.Sprintf("ports/%d/pkeys/%d", port, index))
	if err != nil {
		return 0, err
	}
	pkey, err := strconv.ParseUint(text, 0, 16)
	return uint16(pkey), err
}

func (t portTables) read(device, name string) (string, error) {
	i := slices.IndexFunc(t.view.Devices, func(dev topology.Device) bool { return dev.Name == device })
	text, err := t.view.ReadAttr(&t.view.Devices[i], name)
	return strings.TrimSpace(text), err
}
