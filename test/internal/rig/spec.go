package rig

import (
	"cmp"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/ocibundle"
)

// Runtime says what runs a container.
type Runtime int

const (
	// Runsc is a sandbox.
	Runsc Runtime = iota
	Runc
	// Native is no container at all. Of its Config, only Device, Env and NetNS count.
	Native
)

func (r Runtime) String() string { return [...]string{"runsc", "runc", "native"}[r] }

// Config describes a container. The zero value is a sandbox with --rdmaproxy,
// the device under test and the host's network, as root with Docker's
// capabilities, and with the host's programs.
type Config struct {
	Runtime Runtime
	// Runsc, if set, is run in place of the one under test.
	Runsc string
	// Platform defaults to the flag -platform.
	Platform string
	// Network is runsc's --network, and defaults to "host". With any other,
	// the container joins NetNS, or has an empty namespace.
	Network string
	// NetNS is the path of a network namespace to join.
	NetNS string
	// NoProxy leaves out --rdmaproxy.
	NoProxy bool
	// Flags are more flags for runsc. They override the rig's own.
	Flags       []string
	Annotations map[string]string
	// MemoryLimit is in bytes.
	MemoryLimit int64
	// Rlimits, when nil, lifts RLIMIT_MEMLOCK as clusters do.
	Rlimits []specs.POSIXRlimit
	// AddCaps and DropCaps hold names such as "CAP_IPC_LOCK".
	AddCaps, DropCaps []string
	User              specs.User
	// Device is the one that the clients use, if not the device under test.
	Device string
	// Devices are device nodes of the host. When nil, they are those of Device.
	Devices []string
	// GPU adds NVIDIA's nodes to them.
	GPU bool
	// Binds are paths of the host, mounted writable under the same names.
	Binds []string
	Env   []string
	// Edit has the last word on the spec.
	Edit func(*specs.Spec)
}

// Memlock returns a value for Config.Rlimits.
func Memlock(bytes uint64) []specs.POSIXRlimit {
	return []specs.POSIXRlimit{{Type: "RLIMIT_MEMLOCK", Soft: bytes, Hard: bytes}}
}

var dockerCaps = []string{
	"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_MKNOD",
	"CAP_NET_BIND_SERVICE", "CAP_NET_RAW", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_CHROOT",
}

func (cfg *Config) device() string { return cmp.Or(cfg.Device, Device()) }

// environ tells the clients which device to use.
func (cfg *Config) environ() []string {
	return append([]string{
		"PATH=" + *clientsFlag + ":/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/tmp",
		"RDMA_TEST_DEVICE=" + cfg.device(), "RDMA_TEST_GID=" + GIDOf(cfg.device()), "RDMA_TEST_ADDRESS=" + AddressOf(cfg.device()),
		"RDMA_TEST_KERNEL=" + Kernel(),
	}, cfg.Env...)
}

func (cfg *Config) spec(t T, bundle ocibundle.Bundle, argv []string) *specs.Spec {
	t.Helper()
	caps := slices.Clone(cfg.AddCaps)
	if cfg.User.UID == 0 {
		caps = append(caps, dockerCaps...)
	}
	caps = slices.DeleteFunc(caps, func(name string) bool { return slices.Contains(cfg.DropCaps, name) })
	nodes := cfg.Devices
	if nodes == nil {
		nodes = Nodes(t, cfg.device())
	}
	if cfg.GPU {
		nodes = slices.Concat(nodes, []string{"/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia-uvm"})
	}
	spec, err := bundle.NewSpec(&specs.Process{
		Args: argv, Env: cfg.environ(), Cwd: "/tmp", User: cfg.User, Rlimits: cfg.Rlimits, Capabilities: ocibundle.Capabilities(caps...),
	}, []string{*clientsFlag}, nodes)
	check(t, err)
	spec.Annotations = cfg.Annotations
	for _, path := range cfg.Binds {
		spec.Mounts = append(spec.Mounts, ocibundle.Bind(path, path, "rw"))
	}
	if cfg.Rlimits == nil {
		spec.Process.Rlimits = Memlock(unix.RLIM_INFINITY)
	}
	if cfg.Network != "host" || cfg.NetNS != "" {
		spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.NetworkNamespace, Path: cfg.NetNS})
	}
	if cfg.MemoryLimit != 0 {
		ocibundle.LimitMemory(spec, cfg.MemoryLimit)
	}
	if cfg.Edit != nil {
		cfg.Edit(spec)
	}
	return spec
}
