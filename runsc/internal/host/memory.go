package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/runsc/container"
	"gvisor.dev/gvisor/runsc/sandbox"
	"gvisor.dev/gvisor/runsc/specutils"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/memcg"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/nodebudget"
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

// sendCgroups lets a new sandbox follow its memory cgroups, and enters it in the
// node's budget. No untrusted code has run in it yet, so its terms can be believed.
func sendCgroups(root string, c *container.Container) error {
	cgroups, limit, err := openCgroups(c)
	defer closeAll(cgroups.Files)
	if err != nil {
		return err
	}
	if err := call(c.Sandbox, api.SetCgroups, &cgroups, nil); err != nil {
		return err
	}
	entry := nodebudget.Entry{Sandbox: c.Sandbox.ID, Root: absolute(root), Cgroups: cgroups.Inodes}
	if err := call(c.Sandbox, api.GetTerms, &struct{}{}, &entry.Terms); err != nil {
		return err
	}
	entry.Cap = entry.Budget(limit)
	err = joinNode(c.Sandbox, entry)
	if errors.Is(err, fs.ErrPermission) && inUserNamespace() {
		log.Warningf("rdmaproxy: without root, the sandbox stays outside the node's pin budget: %v", err)
		return nil
	}
	if err != nil {
		return fmt.Errorf("joining the node's pin budget: %w", err)
	}
	return nil
}

func inUserNamespace() bool {
	// The first one has this inode number on every kernel.
	const initial = 0xEFFFFFFD
	var stat unix.Stat_t
	return unix.Stat("/proc/self/ns/user", &stat) == nil && stat.Ino != initial
}

func joinNode(s *sandbox.Sandbox, entry nodebudget.Entry) error {
	args, err := register(entry)
	defer closeAll(args.Files)
	if err != nil {
		return err
	}
	return call(s, api.JoinNode, &args, nil)
}

// register returns files to close, also with an error.
func register(entry nodebudget.Entry) (args api.Node, err error) {
	registry, err := nodebudget.Open(nodebudget.Dir)
	if err != nil {
		return args, err
	}
	defer registry.Close()
	dir, err := unix.OpenTree(unix.AT_FDCWD, nodebudget.Dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return args, err
	}
	args.Files = []*os.File{os.NewFile(uintptr(dir), nodebudget.Dir)}
	if err := unix.MountSetattr(dir, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return args, err
	}
	name, lock, writable, err := registry.Add(entry, dir)
	if err == nil {
		args.Record, args.Files = name, append(args.Files, lock, writable)
	}
	return args, err
}

// RaiseCap tells the node of a sandbox's present memory limit, which the Sentry cannot
// be trusted to do.
func RaiseCap(root string, c *container.Container) error {
	root = absolute(root)
	// Whoever cannot read the node's budget has no sandbox in it.
	uses, _ := nodebudget.Read(nodebudget.Dir)
	i := slices.IndexFunc(uses, func(u nodebudget.Use) bool { return u.Root == root && u.Sandbox == c.Sandbox.ID })
	if i < 0 {
		return nil
	}
	cgroups, limit, err := openCgroups(c)
	closeAll(cgroups.Files)
	if err != nil || uses[i].Budget(limit) <= uses[i].Cap {
		return err
	}
	registry, err := nodebudget.Open(nodebudget.Dir)
	if err != nil {
		return err
	}
	defer registry.Close()
	return registry.Raise(root, c.Sandbox.ID, limit)
}

// absolute gives one name to a --root that has several, such as under /var/run.
func absolute(root string) string {
	if resolved, err := filepath.EvalSymlinks(root); err == nil {
		root = resolved
	}
	root, _ = filepath.Abs(root)
	return root
}
