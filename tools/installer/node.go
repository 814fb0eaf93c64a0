package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// restartDue exists from before containerd's files change until it has read them, in
// case the installer is interrupted.
const restartDue = home + "/restart-due"

// engines are the services that may hold containerd, the most specific first.
var engines = []string{"k3s", "k3s-agent", "rke2-server", "rke2-agent", "k0sworker", "k0scontroller", "containerd"}

// ownFlags are those for `runsc rdma configure` itself, and not for runsc.
var ownFlags = []string{"--huge-pages", "--host-network=false"}

// node is the host. Paths are the host's own, unless they come from path.
type node struct {
	root, binaries string
	run            func(ctx context.Context, argv ...string) (string, error)
	api            *apiServer
}

func (n node) path(elem ...string) string { return filepath.Join(n.root, filepath.Join(elem...)) }

// install leaves the node labelled if, and only if, all of it works.
func (n node) install(ctx context.Context, flags []string) error {
	err := n.setUp(ctx, flags)
	return errors.Join(err, n.api.label(ctx, err == nil))
}

func (n node) setUp(ctx context.Context, flags []string) error {
	release, err := n.addRelease()
	if err != nil {
		return err
	}
	runsc := filepath.Join(release, "runsc")
	isOwn := func(flag string) bool { return slices.Contains(ownFlags, flag) }
	own := slices.DeleteFunc(slices.Clone(flags), func(flag string) bool { return !isOwn(flag) })
	flags, verdict, err := n.withGPUs(ctx, runsc, slices.DeleteFunc(slices.Clone(flags), isOwn))
	if err != nil {
		return err
	}
	fmt.Println(verdict)
	if err := n.configure(ctx, runsc, slices.Concat(own, []string{"--replace-flags", "--"}, flags)...); err != nil {
		return err
	}
	if err := cmp.Or(n.makeCurrent(release), n.prune(release)); err != nil {
		return err
	}
	report, err := n.run(ctx, slices.Concat([]string{runsc, "--rdmaproxy"}, flags, []string{"rdma", "doctor"})...)
	if err == nil {
		fmt.Print(report)
	}
	return err
}

// remove changes nothing but the label while a sandbox runs, which would lose its runsc.
func (n node) remove(ctx context.Context) error {
	if err := n.api.label(ctx, false); err != nil {
		return err
	}
	if used := n.releasesInUse(); len(used) > 0 {
		return fmt.Errorf("sandboxes still run from %s; delete their pods, and this will go on", strings.Join(used, ", "))
	}
	release, err := n.addRelease()
	if err != nil {
		return err
	}
	if err := n.configure(ctx, filepath.Join(release, "runsc"), "--remove"); err != nil {
		return err
	}
	return os.RemoveAll(n.path(home))
}

// configure restarts containerd only after a change. Containers run on meanwhile.
func (n node) configure(ctx context.Context, runsc string, args ...string) error {
	command := []string{runsc, "rdma", "configure", "--runtime=containerd"}
	plan, err := n.run(ctx, slices.Concat(command, []string{"--dry-run"}, args)...)
	if err != nil {
		return err
	}
	if !strings.Contains(plan, "nothing to change") {
		if err := os.WriteFile(n.path(restartDue), nil, 0o644); err != nil {
			return err
		}
	}
	report, err := n.run(ctx, append(command, args...)...)
	if err != nil {
		return err
	}
	fmt.Print(report)
	if _, err := os.Stat(n.path(restartDue)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, engine := range engines {
		if _, err := n.run(ctx, "systemctl", "is-active", engine); err != nil {
			continue
		}
		fmt.Println("Restarting", engine)
		if _, err := n.run(ctx, "systemctl", "restart", engine); err != nil {
			return err
		}
		return os.Remove(n.path(restartDue))
	}
	return fmt.Errorf("containerd must restart, and systemd runs none of %s", strings.Join(engines, ", "))
}
