//go:build rdmahooks

package netdev

import (
	"encoding/binary"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

const (
	statisticNames = 1 // ETH_SS_STATS
	// ethtoolBuffer holds the names of 32,768 statistics.
	ethtoolBuffer = 1 << 20
)

// A query is a command of ethtool that only reads. Its answer is fixed bytes, and then as many
// items as the 32 bits at countAt say.
type query struct {
	fixed, item, countAt int
	// takes copies what the host needs of the request, and may decline it.
	takes func(host, request []byte) bool
}

var le = binary.NativeEndian

var queries = map[uint32]query{
	unix.ETHTOOL_GSET:     {fixed: 44},
	unix.ETHTOOL_GDRVINFO: {fixed: 196},
	unix.ETHTOOL_GLINK:    {fixed: 8},
	unix.ETHTOOL_GSTATS:   {fixed: 8, item: 8, countAt: 4},
	unix.ETHTOOL_GSSET_INFO: {fixed: 20, takes: func(host, request []byte) bool {
		le.PutUint64(host[8:], 1<<statisticNames)
		return le.Uint64(request[8:]) == 1<<statisticNames
	}},
	unix.ETHTOOL_GSTRINGS: {fixed: 12, item: 32, countAt: 8, takes: func(host, request []byte) bool {
		le.PutUint32(host[4:], statisticNames)
		return le.Uint32(request[4:]) == statisticNames
	}},
}

// Ethtool asks the host's drivers about RDMA interfaces.
type Ethtool struct {
	// socket only names the sandbox's network namespace.
	socket int

	mu sync.Mutex
	// buffer ends at a page that faults, since the host decides how much it writes.
	// +checklocks:mu
	buffer []byte
}

// NewEthtool must be called before the Sentry has its seccomp filter.
func NewEthtool() (*Ethtool, error) {
	memory, err := unix.Mmap(-1, 0, ethtoolBuffer+os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, err
	}
	if err := unix.Mprotect(memory[ethtoolBuffer:], unix.PROT_NONE); err != nil {
		return nil, err
	}
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	return &Ethtool{socket: socket, buffer: memory[:ethtoolBuffer]}, err
}

// Filters returns the system call that it makes.
func (e *Ethtool) Filters() seccomp.SyscallRules {
	return seccomp.MakeSyscallRules(map[uintptr]seccomp.SyscallRule{
		unix.SYS_IOCTL: seccomp.PerArg{seccomp.EqualTo(e.socket), seccomp.EqualTo(unix.SIOCETHTOOL)},
	})
}

// serve leaves other interfaces and commands to gVisor.
func (e *Ethtool) serve(t *kernel.Task, view *topology.View, addr hostarch.Addr) (served bool, err error) {
	var ifreq linux.IFReq
	if _, err := ifreq.CopyIn(t, addr); err != nil {
		return true, err
	}
	data, request := hostarch.Addr(le.Uint64(ifreq.Data[:])), make([]byte, 16)
	// Some requests are shorter, and gVisor reports a fault.
	_, _ = t.CopyInBytes(data, request)
	iface := view.Interface(ifreq.Name())
	if _, known := queries[le.Uint32(request)]; !known || iface == nil {
		return false, nil
	}
	t.UninterruptibleSleepStart()
	answer, err := e.ask(iface.Name, request)
	t.UninterruptibleSleepFinish()
	if err == nil {
		_, err = t.CopyOutBytes(data, answer)
	}
	return true, err
}

func (e *Ethtool) ask(name string, request []byte) ([]byte, error) {
	q := queries[le.Uint32(request)]
	e.mu.Lock()
	defer e.mu.Unlock()
	clear(e.buffer[:q.fixed])
	copy(e.buffer, request[:4])
	if q.takes != nil && !q.takes(e.buffer, request) {
		return nil, unix.EOPNOTSUPP
	}
	if err := ethtoolIoctl(e.socket, name, e.buffer); err != nil {
		return nil, err
	}
	return slices.Clone(e.buffer[:min(q.fixed+q.item*int(le.Uint32(e.buffer[q.countAt:])), len(e.buffer))]), nil
}
