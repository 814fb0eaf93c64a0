package probe

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// unprivilegedConfig is how much of a PCI function's configuration space Linux shows without CAP_SYS_ADMIN.
const unprivilegedConfig = 64

// switchLinks is where a driver of Broadcom's says which bridges are halves of one switch, for NCCL.
const switchLinks = "kernel/pci_switch_link/virtual_switch_links/"

var hugePageSize = regexp.MustCompile(`Hugepagesize: *(\d+) kB`)

// addSurroundings adds what tools and libraries read beside the devices themselves.
func (s sysfs) addSurroundings(desc *topology.Description) {
	desc.Files = make(map[string]string)
	copyFile := func(name string) {
		if data, err := os.ReadFile(s.path(name)); err == nil {
			desc.Files[name] = string(data)
		}
	}
	for _, dev := range desc.Devices {
		if dev.Parent != nil && dev.Parent.Driver != "" {
			copyFile("module/" + dev.Parent.Driver + "/initstate")
			copyFile("module/" + dev.Parent.Driver + "/version")
		}
	}
	if desc.PCI != nil {
		for i := range desc.PCI.PCINodes {
			function := &desc.PCI.PCINodes[i]
			function.Config = function.Config[:min(len(function.Config), unprivilegedConfig)]
			copyFile(function.Path + "/irq")
			links := switchLinks + path.Base(function.Path)
			for _, other := range entries(s.path(links)) {
				desc.Files[links+"/"+other] = ""
			}
		}
	}
	if match := hugePageSize.FindStringSubmatch(readAttr("/proc", "meminfo")); match != nil {
		desc.HugePageKiB, _ = strconv.ParseUint(match[1], 10, 64)
	}
}

// addLiveDirs appends to dirs a mount for each of desc.Live. It runs in the sandbox's network namespace.
func (s sysfs) addLiveDirs(desc *topology.Description, dirs []*os.File) ([]*os.File, error) {
	paths := []string{topology.HugePagesDir}
	for _, iface := range desc.Interfaces {
		paths = append(paths, s.resolve(s.path("class/net/"+iface.Name+"/statistics")))
	}
	if desc.NUMA != nil {
		for _, node := range desc.NUMA.Nodes {
			paths = append(paths, fmt.Sprint(nodeDir, "/node", node.ID))
		}
	}
	for _, rel := range paths {
		live := topology.LiveDir{Path: rel}
		if rel != "" {
			live.Files = readableFiles(s.path(rel))
		}
		if path.Dir(rel) == nodeDir {
			live.Files = slices.DeleteFunc(live.Files, func(name string) bool { return name != "meminfo" && !strings.HasPrefix(name, "hugepages/") })
		}
		if len(live.Files) == 0 {
			continue
		}
		dir, err := detachedMount(s.path(rel))
		if err != nil {
			return dirs, err
		}
		desc.Live, dirs = append(desc.Live, live), append(dirs, dir)
	}
	return dirs, nil
}

// readableFiles returns the files under dir that anyone may read.
func readableFiles(dir string) (names []string) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil && info.Mode()&0o004 != 0 {
				names = append(names, name)
			}
		}
		return nil
	})
	return names
}
