// Package nodebudget lets the sandboxes of one host share a pin budget, with no daemon
// and no lock that a Sentry could hold.
//
// A directory has an index, which only runsc writes, and one record of counters for each
// sandbox. A Sentry can write its own record alone, through a mapping. It holds a read
// lock on it for as long as it lives, and is believed only up to its cap in the index.
package nodebudget

import (
	"cmp"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/statefile"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

// Dir is the same for every --root. Only root can enter its parent.
const Dir = "/run/rdmaproxy/budget"

const (
	indexName = "index.json"
	// generationName is a record whose first counter grows with each new index.
	generationName = "generation"
	// version is the format's. Members may be added to the index within a version.
	version = 1
)

type index struct {
	Version   int     `json:"version"`
	Sandboxes []Entry `json:"sandboxes"`
	// Partial says that a repair has yet to enter some of the sandboxes.
	Partial bool `json:"partial,omitempty"`
}

// Entry is what runsc vouches for about one sandbox.
type Entry struct {
	// Record names its file.
	Record  string `json:"record"`
	Sandbox string `json:"sandbox"`
	Root    string `json:"root"`
	// Cap is the most that it can take of the node's budget.
	Cap uint64 `json:"cap"`
	// Vouched is the most that runsc has seen its memory limit allow. A sandbox that was found
	// to claim more is Distrusted, and has that as its cap.
	Vouched    uint64 `json:"vouched,omitempty"`
	Distrusted bool   `json:"distrusted,omitempty"`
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

// Most returns its budget under any memory limit, since that can be raised behind runsc's back.
func (t Terms) Most() uint64 { return min(cmp.Or(t.PinLimit.Bytes, t.NodeLimit), t.NodeLimit) }

// record holds bytes, in the host's byte order.
type record struct {
	// pinned has been granted. wanted is that or more, while the sandbox asks.
	pinned, wanted atomic.Uint64
	// reserved is about to be committed, and cache is pinned in the page cache.
	reserved, cache atomic.Uint64
}

// ErrDamaged says that the directory does not tell all that is pinned.
var ErrDamaged = errors.New("the node's pin budget is damaged")

func readIndex(dir int) (i index, err error) {
	err = statefile.Read(dir, indexName, version, &i)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, statefile.ErrDamaged) {
		return index{Version: version, Partial: true}, nil
	}
	return i, err
}

// touch runs code that uses a mapped record, and reports false if its file was cut short.
func touch(use func()) (whole bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if failure := recover(); failure != nil {
			if _, isFault := failure.(interface{ Addr() uintptr }); !isFault {
				panic(failure)
			}
		}
	}()
	use()
	return true
}

// isAlive reports whether anyone holds a record's lock. In doubt, someone does.
func isAlive(dir int, name string) bool {
	alive, _ := lifeOf(dir, name)
	return alive
}

func lifeOf(dir int, name string) (alive, missing bool) {
	fd, err := unix.Openat(dir, name, statefile.OpenFlags, 0)
	if err != nil {
		missing = errors.Is(err, unix.ENOENT)
		return !missing, missing
	}
	defer func() { _ = unix.Close(fd) }()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &lock) != nil || lock.Type != unix.F_UNLCK, false
}

func openRecord(dir int, name string) (*record, error) {
	fd, err := unix.Openat(dir, name, statefile.OpenFlags, 0)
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
