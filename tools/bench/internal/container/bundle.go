package container

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// probePath is where this program appears in a container.
const probePath = "/rdmaproxy-bench"

// hostDirs are shown read-only in each container, so that it needs no image
// and runs the host's perftest and rdma-core.
var hostDirs = []string{"/bin", "/etc", "/lib", "/lib64", "/opt", "/sbin", "/usr"}

// writeBundle fills dir with the OCI bundle that every runtime gets.
func writeBundle(dir, id, device string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	caps := []string{"CAP_IPC_LOCK"}
	spec := &specs.Spec{
		Version:  "1.0.2",
		Root:     &specs.Root{Path: "rootfs", Readonly: true},
		Hostname: "bench",
		Process: &specs.Process{
			Args:         []string{probePath, "probe"},
			Env:          []string{"PATH=" + os.Getenv("PATH")},
			Cwd:          "/",
			Capabilities: &specs.LinuxCapabilities{Bounding: caps, Effective: caps, Permitted: caps},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs"},
			{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: []string{"ro"}},
			{Destination: "/tmp", Type: "tmpfs", Source: "tmpfs"},
			bind(self, probePath),
		},
		Linux: &specs.Linux{
			CgroupsPath: "/" + id,
			Resources:   &specs.LinuxResources{},
			Namespaces:  []specs.LinuxNamespace{{Type: specs.PIDNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace}, {Type: specs.MountNamespace}},
		},
	}
	rootfs := filepath.Join(dir, spec.Root.Path)
	if err := os.Mkdir(rootfs, 0o755); err != nil {
		return err
	}
	for _, path := range hostDirs {
		if target, err := os.Readlink(path); err == nil {
			if err := os.Symlink(target, filepath.Join(rootfs, path)); err != nil {
				return err
			}
		} else if _, err := os.Stat(path); err == nil {
			spec.Mounts = append(spec.Mounts, bind(path, path))
		}
	}
	if err := addDevices(spec.Linux, device); err != nil {
		return err
	}
	data, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "config.json"), data, 0o644)
}

func bind(source, destination string) specs.Mount {
	return specs.Mount{Source: source, Destination: destination, Type: "bind", Options: []string{"rbind", "ro"}}
}

// addDevices adds the device's verbs node, and rdma_cm if the host has it.
func addDevices(linux *specs.Linux, device string) error {
	var nodes []string
	dirs, _ := filepath.Glob("/sys/class/infiniband_verbs/uverbs*")
	for _, dir := range dirs {
		if read(dir, "ibdev") == device {
			nodes = append(nodes, "/dev/infiniband/"+filepath.Base(dir))
		}
	}
	if len(nodes) == 0 {
		return fmt.Errorf("%s has no verbs device; run `modprobe ib_uverbs`", device)
	}
	const cmNode = "/dev/infiniband/rdma_cm"
	if _, err := os.Stat(cmNode); err == nil {
		nodes = append(nodes, cmNode)
	}
	mode := fs.FileMode(0o666)
	for _, path := range nodes {
		var stat unix.Stat_t
		if err := unix.Stat(path, &stat); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		major, minor := int64(unix.Major(stat.Rdev)), int64(unix.Minor(stat.Rdev))
		linux.Devices = append(linux.Devices, specs.LinuxDevice{Path: path, Type: "c", Major: major, Minor: minor, FileMode: &mode})
		linux.Resources.Devices = append(linux.Resources.Devices, specs.LinuxDeviceCgroup{Allow: true, Type: "c", Major: &major, Minor: &minor, Access: "rw"})
	}
	return nil
}
