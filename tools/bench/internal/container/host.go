package container

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/probe"
	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/result"
)

const (
	deviceClass = "/sys/class/infiniband"
	hugePageDir = "/sys/kernel/mm/transparent_hugepage"
)

// Config says what a host runs containers with.
type Config struct {
	// Runc and Runsc are programs. An empty Runsc means the one beside this
	// program, or else the one on PATH.
	Runc, Runsc string
	RunscFlags  []string
	// Device is empty for the first device with an active port.
	Device string
	Port   int
	// GIDIndex is negative to choose one.
	GIDIndex int
	// Address overrides the IP address of the port.
	Address string
}

// Host starts containers on one machine.
type Host interface {
	Describe(ctx context.Context) (Description, error)
	Start(ctx context.Context, opts Options) (Container, error)
}

// Description is what the benchmark needs to know about a host.
type Description struct {
	Host result.Host
	Port probe.Port
	// AvailableBytes is the memory that is not in use.
	AvailableBytes int64
	Warnings       []string
}

// Local is this machine.
type Local struct {
	Config Config
}

// Describe implements Host.
func (l *Local) Describe(ctx context.Context) (Description, error) {
	port, err := findPort(deviceClass, l.Config)
	if err != nil {
		return Description{}, err
	}
	if os.Geteuid() != 0 {
		return Description{}, fmt.Errorf("starting containers needs root; run this with sudo")
	}
	var uts unix.Utsname
	if err := unix.Uname(&uts); err != nil {
		return Description{}, err
	}
	d := Description{Port: port, AvailableBytes: kibibytes("/proc/meminfo", "MemAvailable")}
	d.Host = result.Host{
		Name:     unix.ByteSliceToString(uts.Nodename[:]),
		Kernel:   unix.ByteSliceToString(uts.Release[:]),
		Arch:     runtime.GOARCH,
		CPU:      field("/proc/cpuinfo", "model name"),
		CPUs:     runtime.NumCPU(),
		Device:   describeDevice(port),
		Versions: map[string]string{},
	}
	d.Host.HugePages, d.Warnings = hugePages(hugePageDir)
	for name, program := range map[string]string{"runc": l.Config.Runc, "runsc": l.runsc(), "perftest": "ib_write_bw"} {
		if _, err := exec.LookPath(program); err != nil {
			return Description{}, fmt.Errorf("%w; install %s", err, name)
		}
		// perftest exits with 1 after it prints its version.
		out, _ := exec.CommandContext(ctx, program, "--version").Output()
		line, _, _ := strings.Cut(strings.TrimSpace(string(out)), "\n")
		d.Host.Versions[name] = strings.TrimPrefix(strings.TrimPrefix(line, name+" version "), "Version: ")
	}
	for _, dir := range []string{"/usr/lib*", "/usr/lib/*"} {
		if libs, _ := filepath.Glob(dir + "/libibverbs.so.1.*"); len(libs) > 0 {
			d.Host.Versions["libibverbs"] = strings.TrimPrefix(filepath.Base(libs[0]), "libibverbs.so.")
		}
	}
	return d, nil
}

func (l *Local) runsc() string {
	if l.Config.Runsc != "" {
		return l.Config.Runsc
	}
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), "runsc")); err == nil {
			return path
		}
	}
	return "runsc"
}

func describeDevice(port probe.Port) string {
	dir := filepath.Join(deviceClass, port.Device)
	parts := []string{fmt.Sprintf("%s port %d, GID index %d", port.Device, port.Number, port.GIDIndex)}
	if driver, err := os.Readlink(filepath.Join(dir, "device/driver")); err == nil {
		parts = append(parts, filepath.Base(driver), read(dir, "ports", strconv.Itoa(port.Number), "rate"), "firmware "+read(dir, "fw_ver"))
	} else {
		parts = append(parts, "software device "+read(dir, "node_desc"))
	}
	return strings.Join(parts, ", ")
}

// findPort picks the port and GID to use from the devices under class.
func findPort(class string, c Config) (probe.Port, error) {
	names := []string{c.Device}
	if c.Device == "" {
		names = nil
		entries, _ := os.ReadDir(class)
		for _, e := range entries {
			names = append(names, e.Name())
		}
	}
	for _, name := range names {
		dir := filepath.Join(class, name, "ports", strconv.Itoa(c.Port))
		if !strings.HasSuffix(read(dir, "state"), ": ACTIVE") {
			continue
		}
		lid, _ := strconv.ParseUint(read(dir, "lid"), 0, 16)
		port := probe.Port{Device: name, Number: c.Port, GIDIndex: c.GIDIndex, LID: uint16(lid), Ethernet: read(dir, "link_layer") == "Ethernet", IP: c.Address}
		if port.GIDIndex < 0 {
			port.GIDIndex = chooseGID(dir)
		}
		gid := readGID(dir, port.GIDIndex)
		if !gid.IsValid() || gid.IsUnspecified() {
			return probe.Port{}, fmt.Errorf("%s has no GID at index %d; give its interface an address, or pass --gid-index", name, port.GIDIndex)
		}
		port.GID = gid.As16()
		if port.IP == "" && port.Ethernet && !gid.IsLinkLocalUnicast() {
			port.IP = gid.Unmap().String()
		}
		return port, nil
	}
	if c.Device != "" {
		return probe.Port{}, fmt.Errorf("%s has no active port %d; see `runsc rdma devices`", c.Device, c.Port)
	}
	return probe.Port{}, fmt.Errorf("no RDMA device has an active port %d; see `runsc rdma doctor`", c.Port)
}

// chooseGID prefers RoCE v2 with an IPv4 address, which routers carry.
func chooseGID(portDir string) int {
	entries, _ := os.ReadDir(filepath.Join(portDir, "gids"))
	for i := range entries {
		if readGID(portDir, i).Is4In6() && read(portDir, "gid_attrs/types", strconv.Itoa(i)) == "RoCE v2" {
			return i
		}
	}
	return 0
}

func readGID(portDir string, index int) netip.Addr {
	gid, _ := netip.ParseAddr(read(portDir, "gids", strconv.Itoa(index)))
	return gid
}

// hugePages returns the settings under dir, and a warning for each that keeps
// huge pages from one side of the comparison.
func hugePages(dir string) (settings string, warnings []string) {
	setting := func(name string) string {
		_, rest, _ := strings.Cut(read(dir, name), "[")
		value, _, _ := strings.Cut(rest, "]")
		return value
	}
	enabled, shmem, defrag := setting("enabled"), setting("shmem_enabled"), setting("defrag")
	warn := func(who, name, value string) {
		warnings = append(warnings, fmt.Sprintf("%s get no huge pages; to fix: echo %s > %s/%s", who, value, dir, name))
	}
	if enabled == "never" {
		warn("runc containers", "enabled", "madvise")
	}
	if shmem == "never" || shmem == "deny" {
		warn("sandboxes", "shmem_enabled", "advise")
	}
	if shmem != "always" && shmem != "within_size" && shmem != "force" && strings.Contains(defrag, "madvise") {
		warn("sandboxes", "defrag", "defer")
	}
	return fmt.Sprintf("enabled=%s shmem_enabled=%s defrag=%s", enabled, shmem, defrag), warnings
}

// read returns a small file of sysfs or procfs, or "" if it is unreadable.
func read(path ...string) string {
	data, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(data))
}

// field returns the value on the first line of path that starts with key.
func field(path, key string) string {
	for line := range strings.Lines(read(path)) {
		if rest, ok := strings.CutPrefix(line, key); ok {
			return strings.Trim(rest, ": \t\n")
		}
	}
	return ""
}

// kibibytes returns, in bytes, a field that procfs gives in kB.
func kibibytes(path, key string) int64 {
	n, _ := strconv.ParseInt(strings.TrimSuffix(field(path, key), " kB"), 10, 64)
	return n << 10
}
