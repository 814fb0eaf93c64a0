// Package ocibundle makes the containers of the benchmark and of the tests. They need
// no image: each runs the host's own programs, under runc or runsc alike.
package ocibundle

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// Bundle is a directory that also holds the runtime's state. Its name is the container's ID.
type Bundle string

// ID returns the container's name.
func (b Bundle) ID() string { return filepath.Base(string(b)) }

// Root is for the runtime's --root.
func (b Bundle) Root() string { return filepath.Join(string(b), "state") }

// PIDFile gets the host's id for the Sentry, or under runc for the first process.
func (b Bundle) PIDFile() string { return filepath.Join(string(b), "pid") }

// SpecFile is what Write writes.
func (b Bundle) SpecFile() string { return filepath.Join(string(b), "config.json") }

// RunArgs follow the runtime's global flags.
func (b Bundle) RunArgs() []string {
	return []string{"run", "--bundle", string(b), "--pid-file", b.PIDFile(), b.ID()}
}

// NewSpec makes the root file system. The container shares the host's network, and sees
// the host's programs, the paths in show and the device nodes.
func (b Bundle) NewSpec(process *specs.Process, show, nodes []string) (*specs.Spec, error) {
	spec := &specs.Spec{
		Version:  "1.0.2",
		Hostname: "localhost",
		Root:     &specs.Root{Path: filepath.Join(string(b), "rootfs")},
		Process:  process,
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755"}},
			{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"newinstance", "ptmxmode=0666"}},
			{Destination: "/dev/shm", Type: "tmpfs", Source: "shm", Options: []string{"mode=1777"}},
			{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: []string{"ro"}},
			{Destination: "/tmp", Type: "tmpfs", Source: "tmpfs", Options: []string{"mode=1777"}},
		},
		Linux: &specs.Linux{
			CgroupsPath: "/" + b.ID(),
			Resources:   &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}}},
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.PIDNamespace}, {Type: specs.MountNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace},
			},
		},
	}
	errs := []error{os.Mkdir(spec.Root.Path, 0o755)}
	for _, path := range append([]string{"/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64"}, show...) {
		if target, err := os.Readlink(path); err == nil {
			errs = append(errs, os.Symlink(target, filepath.Join(spec.Root.Path, path)))
		} else if _, err := os.Stat(path); err == nil {
			spec.Mounts = append(spec.Mounts, Bind(path, path, "ro"))
		}
	}
	for _, node := range nodes {
		errs = append(errs, addDevice(spec.Linux, node))
	}
	return spec, errors.Join(errs...)
}

// Bind returns a mount of a host path. access is "ro" or "rw".
func Bind(source, destination, access string) specs.Mount {
	return specs.Mount{Source: source, Destination: destination, Type: "bind", Options: []string{"rbind", access}}
}

// Capabilities returns the sets of a process that has those named.
func Capabilities(names ...string) *specs.LinuxCapabilities {
	return &specs.LinuxCapabilities{Bounding: names, Effective: names, Permitted: names}
}

// LimitMemory gives the container a limit that swap does not soften.
func LimitMemory(spec *specs.Spec, bytes int64) {
	spec.Linux.Resources.Memory = &specs.LinuxMemory{Limit: &bytes}
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil {
		spec.Linux.Resources.Memory.Swap = &bytes
	}
}

func addDevice(linux *specs.Linux, node string) error {
	var stat unix.Stat_t
	if err := unix.Stat(node, &stat); err != nil {
		return fmt.Errorf("%s: %w", node, err)
	}
	major, minor, mode := int64(unix.Major(stat.Rdev)), int64(unix.Minor(stat.Rdev)), os.FileMode(stat.Mode&0o777)
	linux.Devices = append(linux.Devices, specs.LinuxDevice{
		Path: node, Type: "c", Major: major, Minor: minor, FileMode: &mode, UID: &stat.Uid, GID: &stat.Gid,
	})
	linux.Resources.Devices = append(linux.Resources.Devices, specs.LinuxDeviceCgroup{
		Allow: true, Type: "c", Major: &major, Minor: &minor, Access: "rwm",
	})
	return nil
}

// Write stores the spec.
func (b Bundle) Write(spec *specs.Spec) error {
	text, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	return os.WriteFile(b.SpecFile(), text, 0o644)
}

// Remove is for after the container's deletion.
func (b Bundle) Remove() error {
	// runsc keeps a network namespace here, and the host's RDMA mode cannot change
	// while any is left.
	for unix.Unmount(filepath.Join(b.Root(), "null-netns"), unix.MNT_DETACH) == nil {
	}
	return os.RemoveAll(string(b))
}
