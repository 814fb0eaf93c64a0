package host

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/runsc/container"

	"github.com/rdmaproxy/rdmaproxy/runsc/config"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/nodebudget"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/orders"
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
	uses, err := nodebudget.Read(nodebudget.Dir)
	for _, use := range uses {
		found = append(found, use.Root)
	}
	if err != nil || uses == nil {
		found = append(found, rootsInUse()...)
	}
	return distinct(found)
}

func distinct(found []string) (roots []string) {
	for _, root := range found {
		if root = absolute(root); !slices.Contains(roots, root) {
			roots = append(roots, root)
		}
	}
	return roots
}

// rootsInUse reads the command lines of root's Sentries, for when the budget cannot tell.
func rootsInUse() (roots []string) {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		text, _ := os.ReadFile(process + "/cmdline")
		args := strings.Split(string(text), "\x00")
		if args[0] != "runsc-sandbox" || !slices.Contains(args, "--rdmaproxy=true") {
			continue
		}
		for _, arg := range args {
			// Anyone can start a process with that name.
			var stat unix.Stat_t
			if root, ok := strings.CutPrefix(arg, "--root="); ok && unix.Stat(root, &stat) == nil && stat.Uid == 0 && stat.Mode&0o002 == 0 {
				roots = append(roots, root)
			}
		}
	}
	return distinct(roots)
}

// Located is a container, and the --root that it is in.
type Located struct {
	*container.Container
	Root string
}

func (l Located) pod() string {
	if l.Sandbox.PodName != "" {
		return l.Sandbox.Namespace + "/" + l.Sandbox.PodName
	}
	return config.PodName(l.Spec)
}

// Name is a sandbox's NAMESPACE/POD, or else the start of the container's ID.
func (l Located) Name() string {
	if l.IsSandboxRoot() && l.pod() != "" {
		return l.pod()
	}
	return fmt.Sprintf("%.12s", l.ID)
}

// Tenant names the container in the node's orders.
func (l Located) Tenant() orders.Tenant {
	tenant := orders.TenantOf(l.pod(), l.Sandbox.ID)
	if !l.IsSandboxRoot() {
		tenant.Container = cmp.Or(config.ContainerName(l.Spec), l.ID)
	}
	return tenant
}

// SubcontainerID is empty for a sandbox's first container, which stands for all.
func (l Located) SubcontainerID() string {
	if l.IsSandboxRoot() {
		return ""
	}
	return l.ID
}

// load returns the containers that match. It asks no sandbox,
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
			if err == nil && c.Sandbox != nil {
				found = append(found, Located{c, root})
			}
		}
	}
	return found
}

// Sandboxes returns the first container of each running sandbox.
func Sandboxes(roots []string) []Located {
	return running(load(roots, func(id container.FullID) bool { return id.SandboxID == id.ContainerID }))
}

func running(all []Located) []Located {
	return slices.DeleteFunc(all, func(l Located) bool {
		runs, _ := l.IsSandboxRunning()
		return !runs
	})
}

// Find takes a container's ID, its name in Docker, a prefix of its ID, or NAMESPACE/POD for that
// pod's sandbox. Its sandbox must be running.
func Find(roots []string, name string) (Located, error) {
	var found []Located
	if strings.Contains(name, "/") {
		found = slices.DeleteFunc(Sandboxes(roots), func(l Located) bool { return l.Name() != name })
	} else {
		found = byName(roots, name)
	}
	if alive := running(slices.Clone(found)); len(alive) == 0 {
		return Located{}, fmt.Errorf("no container %q is running in %s; `runsc rdma stats` lists the sandboxes, and --root names another place",
			name, strings.Join(roots, ", "))
	}
	if len(found) == 1 {
		return found[0], nil
	}
	var candidates []string
	for _, l := range found {
		candidates = append(candidates, fmt.Sprintf("%q in %s", l.ID, l.Root))
	}
	return Located{}, fmt.Errorf("%q is ambiguous: it may be %s", name, strings.Join(candidates, ", or "))
}

// byName also returns containers that have stopped, whose names must not pass for prefixes. The
// first root is the one that the user has in mind.
func byName(roots []string, name string) []Located {
	search := func(match func(container.FullID) bool) []Located {
		if found := load(roots[:1], match); found != nil {
			return found
		}
		return load(roots[1:], match)
	}
	if found := search(func(id container.FullID) bool { return id.ContainerID == name }); found != nil {
		return found
	}
	if full := DockerID(name); full != "" {
		return search(func(id container.FullID) bool { return id.ContainerID == full })
	}
	return search(func(id container.FullID) bool { return strings.HasPrefix(id.ContainerID, name) })
}

// DockerID returns the ID of the container that this host's Docker knows by a name, or "".
func DockerID(name string) string {
	const socket = "/run/docker.sock"
	client := http.Client{Timeout: Patience, Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}}
	response, err := client.Get("http://docker/containers/" + url.PathEscape(name) + "/json")
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	var found struct{ ID string }
	_ = json.NewDecoder(response.Body).Decode(&found)
	return found.ID
}
