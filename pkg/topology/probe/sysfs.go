package probe

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"gvisor.dev/gvisor/pkg/rdma"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// The attributes that a sandbox may read: those of the RDMA core, and the
// identity that drivers add. Anything else that a driver shows stays hidden.
var (
	deviceAttrs = []string{"board_id", "fw_ver", "hca_type", "hw_rev", "node_desc", "node_guid", "node_type", "sys_image_guid"}
	portAttrs   = []string{"cap_mask", "has_smi", "lid", "lid_mask_count", "link_layer", "phys_state", "rate", "sm_lid", "sm_sl", "state"}
	counterDirs = []string{"counters", "hw_counters"}
)

// sysfs is the mount point of a sysfs.
type sysfs string

func (s sysfs) path(rel string) string { return filepath.Join(string(s), rel) }

func (s sysfs) deviceDir(dev *topology.Device) string {
	return s.path("class/infiniband/" + dev.Name)
}

// resolve returns where link leads, relative to s, or "" if to no device.
func (s sysfs) resolve(link string) string {
	target, err := filepath.EvalSymlinks(link)
	if err != nil {
		return ""
	}
	rel, err := filepath.Rel(string(s), target)
	if err != nil || !strings.HasPrefix(rel, "devices/") {
		return ""
	}
	return rel
}

// readAttr returns an attribute without its newline, or "" if it is unreadable.
func readAttr(dir, name string) string {
	data, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(data))
}

// entries returns the names in dir, of which an absent directory has none.
func entries(dir string) []string {
	list, _ := os.ReadDir(dir)
	names := make([]string, len(list))
	for i, entry := range list {
		names[i] = entry.Name()
	}
	return names
}

// attrFiles returns those of allowed that dir has, and its counters.
func attrFiles(dir string, allowed []string) []string {
	files := slices.DeleteFunc(entries(dir), func(name string) bool { return !slices.Contains(allowed, name) })
	for _, sub := range counterDirs {
		for _, name := range entries(filepath.Join(dir, sub)) {
			files = append(files, sub+"/"+name)
		}
	}
	return files
}

func (s sysfs) verbsABI() uint64 {
	abi, _ := strconv.ParseUint(readAttr(s.path("class/infiniband_verbs"), "abi_version"), 10, 64)
	return abi
}

// describe adds to dev what only sysfs tells.
func (s sysfs) describe(dev *topology.Device) error {
	dir := s.deviceDir(dev)
	if _, err := os.Stat(dir); err != nil {
		return fmt.Errorf("RDMA device %s is not in sysfs; /sys must be mounted from runsc's network namespace: %w", dev.Name, err)
	}
	dev.Files = attrFiles(dir, deviceAttrs)
	dev.Parent = s.parent(dir)
	for i := range dev.Ports {
		port := &dev.Ports[i]
		portDir := filepath.Join(dir, port.Dir())
		port.LinkLayer = readAttr(portDir, "link_layer")
		port.GIDs = len(entries(filepath.Join(portDir, "gids")))
		port.PKeys = len(entries(filepath.Join(portDir, "pkeys")))
		port.Files = attrFiles(portDir, portAttrs)
		// NVIDIA's own build of the driver has this, and UCX sends in that class.
		if class := fmt.Sprintf("tc/%d/traffic_class", port.Number); slices.Contains(entries(filepath.Join(dir, path.Dir(class))), path.Base(class)) {
			dev.Files = append(dev.Files, class)
		}
		if gid := strings.ReplaceAll(readAttr(portDir, "gids/0"), ":", ""); port.InfiniBand() && len(gid) == 32 {
			port.GUID, _ = strconv.ParseUint(gid[16:], 16, 64)
		}
	}
	return nil
}

// parent describes the bus device behind the class device in dir.
func (s sysfs) parent(dir string) *topology.Parent {
	rel := s.resolve(filepath.Join(dir, "device"))
	if rel == "" {
		return nil
	}
	parent := &topology.Parent{Path: rel, NUMANode: -1}
	if driver, err := os.Readlink(s.path(rel + "/driver")); err == nil {
		parent.Driver = path.Base(driver)
	}
	if functions := pciChain(rel); len(functions) > 0 {
		nearest := functions[len(functions)-1]
		parent.PCIAddress = path.Base(nearest)
		if node, err := strconv.Atoi(readAttr(s.path(nearest), "numa_node")); err == nil {
			parent.NUMANode = node
		}
	}
	return parent
}

// pciChain returns the PCI functions at and above rel, the outermost first.
func pciChain(rel string) []string {
	var chain []string
	for ; rel != "."; rel = path.Dir(rel) {
		if rdma.IsBDF(path.Base(rel)) {
			chain = append(chain, rel)
		}
	}
	slices.Reverse(chain)
	return chain
}
