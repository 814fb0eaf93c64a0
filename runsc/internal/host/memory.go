package host

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/runsc/container"
	"gvisor.dev/gvisor/runsc/sandbox"
	"gvisor.dev/gvisor/runsc/specutils"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/memcg"
)

// cgroupDir returns the directory of a sandbox's memory cgroup.
func cgroupDir(s *sandbox.Sandbox) (string, error) {
	if cgroup := s.CgroupJSON.Cgroup; cgroup != nil {
		return cgroup.MakePath("memory"), nil
	}
	membership, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", s.Getpid()))
	if err != nil {
		return "", fmt.Errorf("finding the sandbox's cgroup: %w", err)
	}
	return memcg.DirOf(memcg.Root, string(membership)), nil
}

// openCgroups returns the files of memcg.Open for any container's sandbox, and the
// memory limit that they show.
func openCgroups(c *container.Container) (cgroups api.Cgroups, limit uint64, err error) {
	dir, err := cgroupDir(c.Sandbox)
	if err != nil {
		return cgroups, 0, err
	}
	depth := 1
	if specutils.SpecContainerType(c.Spec) != specutils.ContainerTypeUnspecified {
		// The Sentry runs in the pause container's cgroup, below the pod's.
		depth = 2
	}
	if cgroups.Files, cgroups.Layout, err = memcg.Open(memcg.Meminfo, memcg.Root, dir, depth); err != nil {
		return cgroups, 0, err
	}
	membership, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", c.Sandbox.Getpid()))
	numa, err := cgroups.OpenNodes(memcg.Nodes, memcg.Root, string(membership))
	if cgroups.Files = append(cgroups.Files, numa...); err != nil {
		return cgroups, 0, err
	}
	var fds []int
	for _, f := range cgroups.Files {
		fds = append(fds, int(f.Fd()))
	}
	hierarchy, err := memcg.NewHierarchy(fds, cgroups.Layout)
	return cgroups, hierarchy.Refresh(), err
}

// sendCgroups lets a new sandbox follow its memory cgroups.
func sendCgroups(c *container.Container) error {
	cgroups, _, err := openCgroups(c)
	defer closeAll(cgroups.Files)
	if err != nil {
		return err
	}
	count, _ := os.ReadFile("/proc/sys/vm/max_map_count")
	cgroups.MaxMapCount, _ = strconv.Atoi(strings.TrimSpace(string(count)))
	return call(c.Sandbox, api.SetCgroups, &cgroups, nil)
}

func inUserNamespace() bool {
	// The first one has this inode number on every kernel.
	const initial = 0xEFFFFFFD
	var stat unix.Stat_t
	return unix.Stat("/proc/self/ns/user", &stat) == nil && stat.Ino != initial
}

// absolute gives one name to a --root that has several, such as under /var/run.
func absolute(root string) string {
	if resolved, err := filepath.EvalSymlinks(root); err == nil {
		root = resolved
	}
	root, _ = filepath.Abs(root)
	return root
}
