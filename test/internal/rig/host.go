// Package rig runs programs natively, under runc and in sandboxes, for the
// end-to-end tests. It needs root and an RDMA device: the lab's or a real one.
package rig

import (
	"cmp"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rdmaproxy/rdmaproxy/internal/ocibundle"
)

// Patience bounds every wait. It allows for emulation on a busy host.
const Patience = 5 * time.Minute

var (
	deviceFlag   = setting("device", "rxe0", "RDMA device to test")
	gidFlag      = setting("gid", "", "GID index on port 1 (default: the first for RoCE v2 over IPv4, or 0)")
	addressFlag  = setting("address", "", "the device's IP address (default: that of the GID)")
	platformFlag = setting("platform", "systrap", "gVisor platform, where a test names none")
	runscFlag    = setting("runsc", "runsc", "runsc program")
	thoroughFlag = setting("thorough", "", "if set, the slowest tests run, and the slow ones on each of the lab's kernels")
	clientsFlag  = setting("clients", "/opt/lab/clients", "directory of the compiled C clients")
)

// setting defines the flag -name, which defaults to $RDMA_TEST_NAME.
func setting(name, value, usage string) *string {
	return flag.String(name, cmp.Or(os.Getenv("RDMA_TEST_"+strings.ToUpper(name)), value), usage)
}

// T is the part of testing.TB that the rig uses.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

func check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Device returns the name of the device under test.
func Device() string { return *deviceFlag }

// RunscPath returns the runsc under test.
func RunscPath() string { return *runscFlag }

// Platform returns the gVisor platform of sandboxes that name none.
func Platform() string { return *platformFlag }

// SoftRoCE reports whether the device under test is an rxe device.
func SoftRoCE() bool { return Driver(Device()) == "rxe" }

// Driver returns "rxe", or the driver of a device's PCI function, such as "mlx5_core".
func Driver(device string) string {
	if sysfs(device, "parent") != "" {
		return "rxe"
	}
	link, _ := os.Readlink(filepath.Join("/sys/class/infiniband", device, "device/driver"))
	return filepath.Base(link)
}

// GID returns the index of the GID to use, as a command line argument.
func GID() string { return GIDOf(Device()) }

// GIDOf is GID for any device.
func GIDOf(device string) string {
	if *gidFlag != "" && device == Device() {
		return *gidFlag
	}
	for i := range 64 {
		index := strconv.Itoa(i)
		if gid(device, index).Is4In6() && sysfs(device, "ports/1/gid_attrs/types/"+index) == "RoCE v2" {
			return index
		}
	}
	return "0"
}

// Address returns the IP address of the device under test.
func Address() string { return AddressOf(Device()) }

// AddressOf is Address for any device.
func AddressOf(device string) string {
	if *addressFlag != "" && device == Device() {
		return *addressFlag
	}
	return gid(device, GIDOf(device)).Unmap().String()
}

// gid returns the zero address for an unused index.
func gid(device, index string) netip.Addr {
	addr, _ := netip.ParseAddr(sysfs(device, "ports/1/gids/"+index))
	return addr
}

// sysfs returns one of a device's attributes, or "" if it cannot be read.
func sysfs(device, name string) string {
	text, _ := os.ReadFile(filepath.Join("/sys/class/infiniband", device, name))
	return strings.TrimSpace(string(text))
}

// Nodes returns the uverbs node of each device, and rdma_cm.
func Nodes(t T, devices ...string) []string {
	t.Helper()
	nodes, err := ocibundle.Nodes(devices...)
	check(t, err)
	return nodes
}

// SentPackets reads a device's own count of the packets that port 1 has sent.
func SentPackets(t T, device string) uint64 {
	t.Helper()
	// The kernel serves a reading again for 10 ms.
	time.Sleep(20 * time.Millisecond)
	name := cmp.Or(map[string]string{"rxe": "hw_counters/sent_pkts", "efa": "hw_counters/tx_pkts"}[Driver(device)], "counters/port_xmit_packets")
	n, err := strconv.ParseUint(sysfs(device, "ports/1/"+name), 10, 64)
	if err != nil {
		t.Fatalf("counter %s of %s: %v", name, device, err)
	}
	return n
}

// Kernel returns the host's kernel series, such as "6.12".
func Kernel() string {
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	var major, minor int
	_, _ = fmt.Sscanf(string(release), "%d.%d", &major, &minor)
	return fmt.Sprintf("%d.%d", major, minor)
}

// InLab reports whether this is the lab's throwaway machine.
func InLab() bool { return os.Getenv("RDMA_TEST_LAB") != "" }

// OnKernel leaves a test to one of the lab's kernels, because it is slow or
// needs that kernel. On a real host the test always runs.
func OnKernel(t testing.TB, series string) {
	t.Helper()
	if InLab() && Kernel() != series {
		t.Skipf("the lab runs this on Linux %s", series)
	}
}

// Slow keeps a test that suits all of the lab's kernels to 6.12, unless the run
// is thorough.
func Slow(t testing.TB) {
	t.Helper()
	if *thoroughFlag == "" {
		OnKernel(t, "6.12")
	}
}

// Thorough leaves a test to thorough runs, and to real hosts.
func Thorough(t testing.TB) {
	t.Helper()
	if !IsThorough() {
		t.Skip("the lab runs this with THOROUGH=1")
	}
}

// IsThorough reports whether a test should take its long form.
func IsThorough() bool { return !InLab() || *thoroughFlag != "" }

// Platforms returns gVisor's platforms for the main tests. A real host may lack KVM.
func Platforms() []string {
	if InLab() && Platform() != "kvm" {
		return []string{Platform(), "kvm"}
	}
	return []string{Platform()}
}

// FewPlatforms is Platforms for a test whose short form needs only the first.
func FewPlatforms() []string {
	if IsThorough() {
		return Platforms()
	}
	return Platforms()[:1]
}

// LabOnly leaves out, on a real host, a test that reconfigures the machine.
func LabOnly(t testing.TB) {
	t.Helper()
	if !InLab() {
		t.Skip("only the lab runs this")
	}
}

var ports atomic.Int32

// Port returns a TCP port that this process has not handed out before.
func Port() string { return strconv.Itoa(20000 + os.Getpid()%20*500 + int(ports.Add(1))) }

// Client returns the path, on the host and in containers, of the program
// compiled from testdata/clients/name.c. Those programs are also on PATH.
func Client(name string) string { return filepath.Join(*clientsFlag, name) }

// TempDir returns a directory that anyone may write to, for Config.Binds.
func TempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("/var/tmp", "rig-")
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	check(t, os.Chmod(dir, 0o777))
	return dir
}

// Host runs a command on the host, and returns its output. It must succeed.
func Host(t T, argv ...string) string {
	t.Helper()
	return Spawn(t, exec.Command(argv[0], argv[1:]...)).Succeed(t)
}

// Eventually polls until done returns nil, and otherwise fails with its last error.
func Eventually(t T, done func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := done()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", Patience, err)
		}
		time.Sleep(pause)
	}
}
