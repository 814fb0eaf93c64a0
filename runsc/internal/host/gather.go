package host

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/runsc/specutils"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology/probe"
	"github.com/rdmaproxy/rdmaproxy/runsc/config"
)

// offeredAnnotation marks the spec of a container that got the host's nodes wholesale.
const offeredAnnotation = "dev.gvisor.internal.rdmaproxy-offered"

// gatherNodes lists among a spec's devices the RDMA nodes that runc would let the container open,
// however they are given. Of those that come wholesale, it keeps the ones that a sandbox may have.
func gatherNodes(conf config.Config, spec *specs.Spec) error {
	if spec.Linux == nil {
		return nil
	}
	offered, denied := isPrivileged(spec), ""
	listed := spec.Linux.Devices
	mounted, wholesale := takeMountedNodes(spec)
	hasHostDev := slices.ContainsFunc(spec.Mounts, func(m specs.Mount) bool { return path.Clean(m.Destination) == "/dev" && specutils.IsGoferMount(m) })
	if hasHostDev {
		// runc makes no node in a /dev that is bound, and the gofer could make no disk's.
		listed = slices.DeleteFunc(listed, func(dev specs.LinuxDevice) bool { return dev.Type == "b" })
	}
	spec.Linux.Devices = nil
	for i, dev := range slices.Concat(listed, mounted) {
		isMounted := i >= len(listed)
		switch {
		case isMounted && slices.ContainsFunc(listed, func(d specs.LinuxDevice) bool { return d.Path == dev.Path }):
		case isVerbs(dev) && !cgroupAllows(spec, dev, isMounted), isMounted && !cgroupAllows(spec, dev, true):
			denied = cmp.Or(denied, dev.Path)
		default:
			spec.Linux.Devices = append(spec.Linux.Devices, dev)
		}
	}
	if denied != "" && !hasHostDev && !slices.ContainsFunc(spec.Linux.Devices, isVerbs) {
		return fmt.Errorf("the container has %s, but its device cgroup would not let it open any RDMA device; "+
			"give it the device with --device or a device plugin, or leave the volume out", denied)
	}
	if !offered && !wholesale {
		return nil
	}
	if spec.Annotations == nil {
		spec.Annotations = make(map[string]string)
	}
	spec.Annotations[offeredAnnotation] = "true"
	return dropForbidden(conf, spec)
}

func isVerbs(dev specs.LinuxDevice) bool {
	return strings.HasPrefix(dev.Path, topology.DevDir+"/uverbs")
}

// isPrivileged knows such a container by a node that engines give to no other.
func isPrivileged(spec *specs.Spec) bool {
	const node = "/dev/kmsg"
	return slices.ContainsFunc(spec.Linux.Devices, func(dev specs.LinuxDevice) bool { return dev.Path == node }) ||
		slices.ContainsFunc(spec.Mounts, func(m specs.Mount) bool { return m.Destination == node })
}

// takeMountedNodes returns the nodes that bind mounts put under /dev/infiniband, and removes the
// mounts that hold nothing else. The gofer must not serve the host's nodes.
func takeMountedNodes(spec *specs.Spec) (nodes []specs.LinuxDevice, wholesale bool) {
	spec.Mounts = slices.DeleteFunc(spec.Mounts, func(m specs.Mount) bool {
		at, before := path.Clean(m.Destination), len(nodes)
		switch {
		case !specutils.IsGoferMount(m):
		case path.Dir(at) == topology.DevDir:
			nodes = appendNode(nodes, m.Source, at)
		case at == topology.DevDir || at == "/dev":
			sources, _ := filepath.Glob(filepath.Join(m.Source, strings.TrimPrefix(topology.DevDir, at), "*"))
			for _, source := range sources {
				nodes = appendNode(nodes, source, path.Join(topology.DevDir, filepath.Base(source)))
			}
			wholesale = wholesale || len(nodes) > before
		}
		return len(nodes) > before && at != "/dev"
	})
	return nodes, wholesale
}

// appendNode adds the host's node at source, if that is one, under the name at.
func appendNode(nodes []specs.LinuxDevice, source, at string) []specs.LinuxDevice {
	var stat unix.Stat_t
	if unix.Stat(source, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFCHR {
		return nodes
	}
	return append(nodes, specs.LinuxDevice{
		Path: at, Type: "c", Major: int64(unix.Major(stat.Rdev)), Minor: int64(unix.Minor(stat.Rdev)),
		FileMode: new(os.FileMode(stat.Mode).Perm()), UID: &stat.Uid, GID: &stat.Gid,
	})
}

// cgroupAllows applies the spec's rules for reading and writing a device. Without any, a node that
// is only mounted is denied, unless runsc is rootless: there no device cgroup exists.
func cgroupAllows(spec *specs.Spec, dev specs.LinuxDevice, isMounted bool) bool {
	isRootless := os.Geteuid() != 0 || inUserNamespace()
	if spec.Linux.Resources == nil || len(spec.Linux.Resources.Devices) == 0 {
		return !isMounted || isRootless
	}
	allowed := make(map[rune]bool)
	for _, rule := range spec.Linux.Resources.Devices {
		is := func(number *int64, own int64) bool { return number == nil || *number < 0 || *number == own }
		if rule.Type != "b" && is(rule.Major, dev.Major) && is(rule.Minor, dev.Minor) {
			for _, access := range cmp.Or(rule.Access, "rwm") {
				allowed[access] = rule.Allow
			}
		}
	}
	return allowed['r'] && allowed['w'] || isRootless
}

// dropForbidden takes out the host's devices that a sandbox may not have.
func dropForbidden(conf config.Config, spec *specs.Spec) error {
	if !slices.ContainsFunc(spec.Linux.Devices, isVerbs) {
		return nil
	}
	devices, err := probe.List()
	if err != nil && !errors.Is(err, probe.ErrNoRDMA) {
		return err
	}
	spec.Linux.Devices = slices.DeleteFunc(spec.Linux.Devices, func(node specs.LinuxDevice) bool {
		for i, dev := range devices {
			if int64(dev.Uverbs.Major) == node.Major && int64(dev.Uverbs.Minor) == node.Minor && isVerbs(node) {
				if err := checkDevice(conf, &devices[i]); err != nil {
					log.Infof("rdmaproxy: leaving out a device: %v", err)
					return true
				}
			}
		}
		return false
	})
	return nil
}
