package host

import (
	"fmt"
	"path"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	_ "github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/all" // Registers the drivers.
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology/probe"
	"github.com/rdmaproxy/rdmaproxy/runsc/config"
)

// The kernel's dev_t has 12 bits for the major number and 20 for the minor.
const (
	maxMajor = 1<<12 - 1
	maxMinor = 1<<20 - 1
)

// specNodes are a container's nodes under /dev/infiniband.
type specNodes struct {
	// proxied is empty if the container has no uverbs node.
	proxied []probe.Node
	// refused holds the rest: device plugins add umad and issm nodes unasked.
	refused []topology.CharDev
}

func sortNodes(conf config.Config, spec *specs.Spec) (specNodes, error) {
	var nodes specNodes
	if spec.Linux == nil {
		return nodes, nil
	}
	var hasVerbs bool
	for _, dev := range spec.Linux.Devices {
		dir, name := path.Split(dev.Path)
		if dir != topology.DevDir+"/" {
			continue
		}
		isVerbs := strings.HasPrefix(name, "uverbs")
		isProxied := isVerbs || name == "rdma_cm" && conf.CM
		if dev.Type != "c" && dev.Type != "u" || dev.Major < 0 || dev.Major > maxMajor || dev.Minor < 0 || dev.Minor > maxMinor {
			if isProxied {
				return nodes, fmt.Errorf("%s (type %q, %d:%d) is not an RDMA device; `runsc rdma devices` lists those that are", dev.Path, dev.Type, dev.Major, dev.Minor)
			}
			continue
		}
		node := probe.Node{Path: dev.Path, Major: uint32(dev.Major), Minor: uint32(dev.Minor)}
		switch {
		case !isProxied:
			nodes.refused = append(nodes.refused, topology.CharDev{Name: name, Major: node.Major, Minor: node.Minor})
		case slices.Contains(nodes.proxied, node):
			// A device plugin and CDI may each add the same node.
		case slices.ContainsFunc(nodes.proxied, func(n probe.Node) bool { return n.Path == node.Path }):
			return nodes, fmt.Errorf("the spec gives %s twice, with different device numbers", dev.Path)
		default:
			nodes.proxied = append(nodes.proxied, node)
			hasVerbs = hasVerbs || isVerbs
		}
	}
	if !hasVerbs {
		return specNodes{}, nil
	}
	return nodes, nil
}

// checkDevice says why a sandbox cannot have a device.
func checkDevice(conf config.Config, dev *topology.Device) error {
	if !conf.Devices.Allows(dev) {
		return fmt.Errorf("RDMA device %s (%s) is not allowed by this runtime's --rdmaproxy-devices", dev.Name, dev.Uverbs.Path())
	}
	if err := driver.Require(uint32(dev.DriverID), dev.DriverID.String()); err != nil {
		return fmt.Errorf("RDMA device %s (%s): %w", dev.Name, dev.Uverbs.Path(), err)
	}
	return nil
}

// checkPorts refuses early a rule that cannot hold on one of the spec's devices. The Sentry
// does so at the start, also for a device that only the sandbox's namespace will have.
func checkPorts(conf config.Config, rules reach.Rules, spec *specs.Spec) error {
	nodes, err := sortNodes(conf, spec)
	if err != nil || !rules.RulesPaths() || len(nodes.proxied) == 0 {
		return err
	}
	host, err := probe.Host()
	if err != nil {
		return err
	}
	host.Close()
	return config.CheckPorts(rules, slices.DeleteFunc(host.Devices, func(dev topology.Device) bool {
		return !slices.ContainsFunc(nodes.proxied, func(n probe.Node) bool { return n.Major == dev.Uverbs.Major && n.Minor == dev.Uverbs.Minor })
	}))
}

// hostNodes returns those of the host's devices that a sandbox can have.
func hostNodes(conf config.Config) ([]specs.LinuxDevice, error) {
	host, err := probe.Host()
	if err != nil {
		return nil, err
	}
	host.Close()
	return usableNodes(conf, host.Description)
}

func usableNodes(conf config.Config, host *topology.Description) (nodes []specs.LinuxDevice, err error) {
	add := func(node topology.CharDev) {
		nodes = append(nodes, specs.LinuxDevice{Path: node.Path(), Type: "c", Major: int64(node.Major), Minor: int64(node.Minor)})
	}
	var reasons []string
	for i := range host.Devices {
		dev := &host.Devices[i]
		if dev.Uverbs.Name == "" {
			reasons = append(reasons, fmt.Sprintf("RDMA device %s has no uverbs node", dev.Name))
		} else if err := checkDevice(conf, dev); err != nil {
			reasons = append(reasons, err.Error())
		} else {
			add(dev.Uverbs)
		}
	}
	if len(nodes) == 0 {
		return nil, fmt.Errorf("this host has no RDMA device for the sandbox: %s", strings.Join(append(reasons, "run `runsc rdma doctor`"), "; "))
	}
	if conf.CM && host.CM != nil {
		add(*host.CM)
	}
	return nodes, nil
}
