// Package probe examines the host's RDMA devices. It runs in runsc, outside
// the sandbox.
package probe

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// ErrNoRDMA reports a kernel whose RDMA core is not loaded.
var ErrNoRDMA = errors.New("the host's kernel has no RDMA support loaded; load the device's driver and run `modprobe ib_uverbs`")

// hostSys is where sysfs is mounted.
const hostSys sysfs = "/sys"

// Node is a device node in a container's spec.
type Node struct {
	// Path is the node's path in the container.
	Path         string
	Major, Minor uint32
}

func (n Node) is(c topology.CharDev) bool {
	return c.Name != "" && c.Major == n.Major && c.Minor == n.Minor
}

// Request names a container's devices.
type Request struct {
	// NetNS is the path of the sandbox's network namespace on the host. Empty
	// means the caller's.
	NetNS string

	// Nodes are the container's nodes under /dev/infiniband. Those not named
	// uverbs* or rdma_cm are ignored.
	Nodes []Node

	// PID is the sandbox's process, or 0 if its CPUs and memory nodes do not matter.
	PID int

	// Offered says that the container got the host's nodes wholesale. One whose device is in
	// another network namespace is then left out, and is no error.
	Offered bool
}

// Collect describes a container's devices as its network namespace sees them.
//
// It also returns the directories for topology.NewView. Each is
// the root of a read-only mount that is attached nowhere, so that its holder
// reaches nothing else on the host.
func Collect(req Request) (desc *topology.Description, dirs []*os.File, err error) {
	defer func() {
		if err != nil {
			for _, dir := range dirs {
				_ = dir.Close()
			}
			desc, dirs = nil, nil
		}
	}()
	desc = &topology.Description{Version: topology.Version}
	if !slices.ContainsFunc(req.Nodes, func(n Node) bool { return n.isUverbs() || n.isCM() }) {
		return desc, nil, nil
	}
	ns, err := openNamespace(req.NetNS)
	if err != nil {
		return nil, nil, err
	}
	defer ns.close()

	// readSysfs fills in what netlink does not tell.
	readSysfs := func() error {
		for i := range desc.Devices {
			if err := hostSys.describe(&desc.Devices[i]); err != nil {
				return err
			}
			dir, err := detachedMount(hostSys.deviceDir(&desc.Devices[i]))
			if err != nil {
				return err
			}
			dirs = append(dirs, dir)
		}
		desc.PCI = hostSys.pciTopology(desc.Devices)
		return nil
	}

	var hostDevices []topology.Device
	err = ns.run(func() error {
		all, err := queryKernel()
		if err != nil {
			return err
		}
		if slices.ContainsFunc(req.Nodes, Node.isCM) {
			all.CM = queryCM()
		}
		if err := choose(desc, all, req); err != nil {
			return err
		}
		if desc.Exclusive {
			return readSysfs()
		}
		return nil
	})
	if err != nil {
		return nil, dirs, err
	}
	if !desc.Exclusive {
		// Another namespace shows a shared device without its counters.
		if err := readSysfs(); err != nil {
			return nil, dirs, err
		}
		if hostDevices, err = ownViewOf(desc); err != nil {
			return nil, dirs, err
		}
	}
	if desc.Interfaces, err = ns.interfaces(desc.Devices, hostDevices); err != nil {
		return nil, dirs, err
	}
	desc.VerbsABI = hostSys.verbsABI()
	nameAsInSpec(desc, req.Nodes)
	hostSys.addSurroundings(desc)
	desc.NUMA = hostSys.numa(readAttr(fmt.Sprint("/proc/", req.PID), "status"))
	err = ns.run(func() (err error) {
		dirs, err = hostSys.addLiveDirs(desc, dirs)
		return err
	})
	return desc, dirs, err
}

func (n Node) isUverbs() bool { return strings.HasPrefix(path.Base(n.Path), "uverbs") }
func (n Node) isCM() bool     { return path.Base(n.Path) == "rdma_cm" }

// choose copies to desc the part of all that req names.
func choose(desc, all *topology.Description, req Request) error {
	nodes := req.Nodes
	desc.Exclusive = all.Exclusive
	for _, node := range nodes {
		switch {
		case node.isCM() && (all.CM == nil || !node.is(*all.CM)):
			return fmt.Errorf("%s (%d:%d) is not the host's rdma_cm device; run `modprobe rdma_ucm`, and take the numbers from `ls -l %s`",
				node.Path, node.Major, node.Minor, topology.DevDir)
		case node.isCM():
			desc.CM = all.CM
		case node.isUverbs() && !req.Offered:
			if !slices.ContainsFunc(all.Devices, func(d topology.Device) bool { return node.is(d.Uverbs) }) {
				return hostSys.whyAbsent(node, all.Exclusive)
			}
		}
	}
	for _, dev := range all.Devices {
		if slices.ContainsFunc(nodes, func(n Node) bool { return n.isUverbs() && n.is(dev.Uverbs) }) {
			desc.Devices = append(desc.Devices, dev)
		}
	}
	return nil
}

// whyAbsent explains a uverbs node that belongs to none of the devices in the
// container's network namespace.
func (s sysfs) whyAbsent(node Node, exclusive bool) error {
	dir := s.path(fmt.Sprintf("dev/char/%d:%d", node.Major, node.Minor))
	subsystem, err := os.Readlink(filepath.Join(dir, "subsystem"))
	var reason string
	switch {
	case err != nil:
		reason = "does not exist on the host; `runsc rdma devices` lists those that do"
	case path.Base(subsystem) != "infiniband_verbs":
		reason = "is not an RDMA device; `runsc rdma devices` lists those that are"
	case exclusive:
		reason = fmt.Sprintf("is not in the container's network namespace, and the host is in exclusive mode; move it with `rdma dev set %s netns NAMESPACE`",
			readAttr(dir, "ibdev"))
	default:
		reason = "is being added or removed; try again"
	}
	return fmt.Errorf("%s (%d:%d) %s", node.Path, node.Major, node.Minor, reason)
}

// nameAsInSpec gives each verbs node the name that it has in the container,
// since libibverbs opens the name that it is told.
func nameAsInSpec(desc *topology.Description, nodes []Node) {
	for i := range desc.Devices {
		uverbs := &desc.Devices[i].Uverbs
		j := slices.IndexFunc(nodes, func(n Node) bool { return n.isUverbs() && n.is(*uverbs) })
		uverbs.Name = path.Base(nodes[j].Path)
	}
}

// ownViewOf returns desc's devices as the caller's network namespace sees them.
func ownViewOf(desc *topology.Description) ([]topology.Device, error) {
	all, err := queryKernel()
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(all.Devices, func(d topology.Device) bool { return desc.Device(d.Index) == nil }), nil
}

// Host returns a view of everything that the caller's network namespace holds.
// It needs no privilege, and is not fit to give to a sandbox.
func Host() (*topology.View, error) {
	desc, err := queryKernel()
	if err != nil {
		return nil, err
	}
	for i := range desc.Devices {
		if err := hostSys.describe(&desc.Devices[i]); err != nil {
			return nil, err
		}
	}
	desc.CM, desc.VerbsABI = queryCM(), hostSys.verbsABI()
	if desc.Interfaces, err = new(namespace).interfaces(desc.Devices, nil); err != nil {
		return nil, err
	}
	return hostSys.view(desc)
}

func (s sysfs) view(desc *topology.Description) (*topology.View, error) {
	var dirs []int
	for i := range desc.Devices {
		dir := s.deviceDir(&desc.Devices[i])
		fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			for _, fd := range dirs {
				_ = unix.Close(fd)
			}
			return nil, &os.PathError{Op: "open", Path: dir, Err: err}
		}
		dirs = append(dirs, fd)
	}
	return topology.NewView(desc, dirs)
}

// List returns the devices in the caller's network namespace.
func List() ([]topology.Device, error) {
	view, err := Host()
	if err != nil {
		return nil, err
	}
	view.Close()
	return view.Devices, nil
}
