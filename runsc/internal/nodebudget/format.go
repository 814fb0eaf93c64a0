// Package nodebudget lets the sandboxes of one host share a pin budget, with no daemon
// and no lock that a Sentry could hold.
//
// A directory has an index, which only runsc writes, and one record of counters for each
// sandbox. A Sentry can write its own record alone, through a mapping. It holds a read
// lock on it for as long as it lives, and is believed only up to its cap in the index.
package nodebudget

import (
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"
	gvisorfd "gvisor.dev/gvisor/pkg/fd"
	"gvisor.dev/gvisor/pkg/seccomp"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// Dir is the same for every --root. Only root can enter its parent.
const Dir = "/run/rdmaproxy/budget"

const (
	indexName = "index.json"
	// generationName is a record whose first counter grows with each new index.
	generationName = "generation"
	// version is the format's. Members may be added to the index within a version.
	version = 1

	// The filter allows these for sysfs already.
	openFlags = topology.OpenFlags
)

type index struct {
	Version   int     `json:"version"`
	Sandboxes []Entry `json:"sandboxes"`
}

// Entry is what runsc vouches for about one sandbox.
type Entry struct {
	// Record names its file.
	Record  string `json:"record"`
	Sandbox string `json:"sandbox"`
	Root    string `json:"root"`
	// Cap is the most that it can take of the node's budget.
	Cap uint64 `json:"cap"`
	// Cgroups holds its memcg.Layout.Inodes.
	Cgroups []uint64 `json:"cgroups"`
	Terms
}

// Terms are what a sandbox was started with.
type Terms struct {
	PinLimit   pin.Limit `json:"pin_limit"`
	NodeLimit  uint64    `json:"node_limit"`
	HostMemory uint64    `json:"host_memory"`
}

// Budget returns the sandbox's under a memory limit, which may be zero.
func (t Terms) Budget(memoryLimit uint64) uint64 {
	return t.PinLimit.Budget(memoryLimit, t.HostMemory, t.NodeLimit)
}

// record holds bytes, in the host's byte order.
type record struct {
	// pinned has been granted. wanted is that or more, while the sandbox asks.
	pinned, wanted atomic.Uint64
	// reserved is about to be committed, and cache is pinned in the page cache.
	reserved, cache atomic.Uint64
}

func readIndex(dir int) (index, error) {
	fd, err := unix.Openat(dir, indexName, openFlags, 0)
	if errors.Is(err, unix.ENOENT) {
		return index{Version: version}, nil
	}
	if err != nil {
		return index{}, fmt.Errorf("opening %s: %w", indexName, err)
	}
	// An os.File would make system calls that the Sentry may not.
	file := gvisorfd.New(fd)
	defer func() { _ = file.Close() }()
	var i index
	if err := json.NewDecoder(file).Decode(&i); err != nil {
		return index{}, fmt.Errorf("reading %s: %w", indexName, err)
	}
	if i.Version != version {
		return index{}, fmt.Errorf("%s has version %d, and this build knows %d", indexName, i.Version, version)
	}
	return i, nil
}

// isAlive reports whether anyone holds a record's lock. In doubt, someone does.
func isAlive(dir int, name string) bool {
	fd, err := unix.Openat(dir, name, openFlags, 0)
	if err != nil {
		return !errors.Is(err, unix.ENOENT)
	}
	defer func() { _ = unix.Close(fd) }()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &lock) != nil || lock.Type != unix.F_UNLCK
}

func openRecord(dir int, name string) (*record, error) {
	fd, err := unix.Openat(dir, name, openFlags, 0)
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", name, err)
	}
	defer func() { _ = unix.Close(fd) }()
	return mapRecord(fd, unix.PROT_READ)
}

// Filters returns the system calls that a Member makes beyond the Sentry's own.
func Filters() seccomp.SyscallRules {
	return seccomp.MakeSyscallRules(map[uintptr]seccomp.SyscallRule{
		unix.SYS_FCNTL: seccomp.PerArg{seccomp.NonNegativeFD{}, seccomp.EqualTo(unix.F_OFD_GETLK)},
	})
}
