package host

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"gvisor.dev/gvisor/runsc/container"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/nodebudget"
)

// enginesRoots are the --root directories of containerd, Docker, Podman and CRI-O, and runsc's own.
var enginesRoots = []string{"/run/containerd/runsc/*", "/run/docker/runtime-*/moby", "/run/docker/runtime-*/plugins.moby", "/run/runsc"}

// Roots returns root, and then every other that may have sandboxes.
func Roots(root string) []string {
	found := []string{root}
	for _, pattern := range enginesRoots {
		matches, _ := filepath.Glob(pattern)
		found = append(found, matches...)
	}
	uses, _ := nodebudget.Read(nodebudget.Dir)
	for _, use := range uses {
		found = append(found, use.Root)
	}
	var roots []string
	for _, root := range found {
		if root = absolute(root); !slices.Contains(roots, root) {
			roots = append(roots, root)
		}
	}
	return roots
}

// Located is a container, and the --root that it is in.
type Located struct {
	*container.Container
	Root string
}

// Name is a sandbox's NAMESPACE/POD, or else the start of the container's ID.
func (l Located) Name() string {
	if l.IsSandboxRoot() && l.Sandbox.PodName != "" {
		return l.Sandbox.Namespace + "/" + l.Sandbox.PodName
	}
	return fmt.Sprintf("%.12s", l.ID)
}

// SubcontainerID is empty for a sandbox's first container, which stands for all.
func (l Located) SubcontainerID() string {
	if l.IsSandboxRoot() {
		return ""
	}
	return l.ID
}

// load returns the containers that match, and whose sandboxes run. It asks no sandbox,
// since one that is frozen would never answer.
func load(roots []string, match func(container.FullID) bool) (found []Located) {
	for _, root := range roots {
		// A root may have gone since, and so may a container.
		ids, _ := container.List(root)
		for _, id := range ids {
			if !match(id) {
				continue
			}
			c, err := container.Load(root, id, container.LoadOpts{Exact: true, ReadOnly: true, SkipCheck: true})
			if err != nil || c.Sandbox == nil {
				continue
			}
			if running, _ := c.IsSandboxRunning(); running {
				found = append(found, Located{c, root})
			}
		}
	}
	return found
}

// Sandboxes returns the first container of each running sandbox.
func Sandboxes(roots []string) []Located {
	return load(roots, func(id container.FullID) bool { return id.SandboxID == id.ContainerID })
}

// Find takes a container's ID, a prefix of one, or NAMESPACE/POD for that pod's sandbox.
func Find(roots []string, name string) (Located, error) {
	var found []Located
	if strings.Contains(name, "/") {
		found = slices.DeleteFunc(Sandboxes(roots), func(l Located) bool { return l.Name() != name })
	} else {
		isIt := func(id container.FullID) bool { return id.ContainerID == name }
		beginsSo := func(id container.FullID) bool { return name != "" && strings.HasPrefix(id.ContainerID, name) }
		// The first root is the one that the user has in mind.
		for _, try := range []func() []Located{
			func() []Located { return load(roots[:1], isIt) },
			func() []Located { return load(roots[:1], beginsSo) },
			func() []Located { return load(roots, isIt) },
			func() []Located { return load(roots, beginsSo) },
		} {
			if found = try(); len(found) > 0 {
				break
			}
		}
	}
	switch len(found) {
	case 0:
		return Located{}, fmt.Errorf("no container %q is running in %s; `runsc rdma stats` lists the sandboxes, and --root names another place",
			name, strings.Join(roots, ", "))
	case 1:
		return found[0], nil
	}
	var candidates []string
	for _, l := range found {
		candidates = append(candidates, fmt.Sprintf("%q in %s", l.ID, l.Root))
	}
	return Located{}, fmt.Errorf("%q is ambiguous: it may be %s", name, strings.Join(candidates, ", or "))
}
