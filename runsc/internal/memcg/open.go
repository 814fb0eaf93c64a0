// Package memcg lets the Sentry follow the host memory cgroups that bound it.
// Its chroot has no cgroup files, so runsc opens them and hands them over.
package memcg

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/bitmap"
)

// maxNodes is the most NUMA nodes that Linux can have.
const maxNodes = 1024

// Root is where hosts mount cgroups, and Meminfo and Nodes where they report their memory.
const (
	Nodes   = "/sys/devices/system/node"
	Root    = "/sys/fs/cgroup"
	Meminfo = "/proc/meminfo"
)

// filesPerLevel is the number of files that describe one cgroup.
const filesPerLevel = 4

// fileNames lists a cgroup's two limits, its usage and its statistics, for cgroup
// v2 and for v1, which has no limit that throttles.
var fileNames = [][filesPerLevel]string{
	{"memory.max", "memory.high", "memory.current", "memory.stat"},
	{"memory.limit_in_bytes", "memory.limit_in_bytes", "memory.usage_in_bytes", "memory.stat"},
}

// Layout describes the files that Open returns.
type Layout struct {
	// Limits names the two limits of each cgroup, innermost first.
	Limits [][2]string
	// Own is the number of cgroups, from the first, that hold only this sandbox.
	Own int
	// Inodes tells the cgroups apart from those of other sandboxes.
	Inodes []uint64
	// Nodes lists the NUMA nodes that have memory, if there are several and a cpuset.
	Nodes []int
}

func (l Layout) nodeFiles() int {
	if len(l.Nodes) == 0 {
		return 0
	}
	return 1 + len(l.Nodes)
}

// OpenNodes returns the files that follow those of Open, for a process with a cpuset. nodes is
// the host's directory of NUMA nodes.
func (l *Layout) OpenNodes(nodes, root, procCgroup string) (files []*os.File, err error) {
	text, _ := os.ReadFile(filepath.Join(nodes, "has_memory"))
	list, err := bitmap.ParseList(strings.TrimSpace(string(text)), maxNodes)
	if err != nil || list.GetNumOnes() < 2 {
		return nil, err
	}
	for dir := dirOf(root, procCgroup, "cpuset"); files == nil && strings.HasPrefix(dir, root); dir = filepath.Dir(dir) {
		for _, name := range []string{"cpuset.mems.effective", "cpuset.effective_mems"} {
			if mems, err := os.Open(filepath.Join(dir, name)); err == nil {
				files = []*os.File{mems}
			}
		}
	}
	if files == nil {
		return nil, nil
	}
	for _, node := range list.ToSlice() {
		meminfo, err := os.Open(fmt.Sprintf("%s/node%d/meminfo", nodes, node))
		if err != nil {
			return files, err
		}
		files, l.Nodes = append(files, meminfo), append(l.Nodes, int(node))
	}
	return files, nil
}

// DirOf returns the directory under root of the memory cgroup that a process is
// in, given the contents of its /proc/PID/cgroup.
func DirOf(root, procCgroup string) string { return dirOf(root, procCgroup, "memory") }

func dirOf(root, procCgroup, controller string) string {
	unified := root
	for line := range strings.Lines(procCgroup) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		switch {
		case len(fields) != 3:
		case slices.Contains(strings.Split(fields[1], ","), controller):
			return filepath.Join(root, controller, fields[2])
		case fields[1] == "":
			unified = filepath.Join(root, fields[2])
		}
	}
	return unified
}

// Open opens the host's meminfo, and the files of the cgroup at dir and of its
// ancestors up to root, for NewHierarchy. The innermost depth directories belong
// to the sandbox alone.
func Open(meminfo, root, dir string, depth int) (files []*os.File, layout Layout, err error) {
	host, err := os.Open(meminfo)
	if err != nil {
		return nil, Layout{}, err
	}
	files = []*os.File{host}
	for ; dir == root || strings.HasPrefix(dir, root+"/"); dir, depth = filepath.Dir(dir), depth-1 {
		level, err := openLevel(dir)
		if err != nil {
			closeAll(files)
			return nil, Layout{}, fmt.Errorf("opening the sandbox's memory cgroup: %w", err)
		}
		if level == nil {
			continue
		}
		files = append(files, level...)
		var stat unix.Stat_t
		if err := unix.Stat(dir, &stat); err != nil {
			closeAll(files)
			return nil, Layout{}, fmt.Errorf("opening the sandbox's memory cgroup %s: %w", dir, err)
		}
		layout.Inodes = append(layout.Inodes, stat.Ino)
		layout.Limits = append(layout.Limits, [2]string{level[0].Name(), level[1].Name()})
		if depth > 0 {
			layout.Own++
		}
	}
	return files, layout, nil
}

// openLevel returns no files if the cgroup has no memory controller.
func openLevel(dir string) ([]*os.File, error) {
	for _, names := range fileNames {
		if _, err := os.Stat(filepath.Join(dir, names[0])); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		var files []*os.File
		for _, name := range names {
			f, err := os.Open(filepath.Join(dir, name))
			if err != nil {
				closeAll(files)
				return nil, err
			}
			files = append(files, f)
		}
		return files, nil
	}
	return nil, nil
}

// SawOOMKill reports whether a process in the cgroup at dir was killed for lack of memory.
func SawOOMKill(dir string) bool {
	return slices.ContainsFunc([]string{"memory.events", "memory.oom_control"}, func(name string) bool {
		text, _ := os.ReadFile(filepath.Join(dir, name))
		return field(text, "oom_kill") > 0
	})
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
