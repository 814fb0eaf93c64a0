package host

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/control/client"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/urpc"
	"gvisor.dev/gvisor/runsc/sandbox"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
)

// ErrNoProxy reports a sandbox that cannot have RDMA devices.
var ErrNoProxy = errors.New("the sandbox runs without the RDMA proxy: it needs --rdmaproxy, and either RDMA devices in its first container or the annotation io.kubernetes.cri.container-type=sandbox")

// errNoAnswer marks a call that failed on its way.
var errNoAnswer = errors.New("the sandbox does not answer")

// call calls the proxy in a sandbox. Unlike gVisor's own client, it can send
// directories: ours are all mounts that lead nowhere.
func call(s *sandbox.Sandbox, method string, arg, result any) error {
	log.Debugf("rdmaproxy: calling %s", method)
	path := s.GetControlSocketPath()
	if path == "" {
		return fmt.Errorf("%w: %q is not running", errNoAnswer, s.ID)
	}
	// The path may be too long for a socket address.
	socket, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("opening %s: %w", path, err)
	}
	defer func() { _ = unix.Close(socket) }()
	conn, err := client.ConnectTo(fmt.Sprint("/proc/self/fd/", socket))
	if err != nil {
		return fmt.Errorf("%w: connecting to %q: %w", errNoAnswer, s.ID, err)
	}
	defer func() { _ = conn.Close() }()
	err = conn.Call(method, arg, result)
	switch remote, isRemote := errors.AsType[urpc.RemoteError](err); {
	case isRemote && remote.Message == urpc.ErrUnknownMethod.Error():
		return ErrNoProxy
	case err != nil && !isRemote:
		return fmt.Errorf("%w: %w", errNoAnswer, err)
	}
	return err
}

// Stats asks a sandbox what it has pinned.
func Stats(s *sandbox.Sandbox, query api.StatsQuery) (*api.Stats, error) {
	stats := new(api.Stats)
	if err := call(s, api.GetStats, &query, stats); err != nil {
		return nil, err
	}
	stats.Sandbox, stats.Pod, stats.Namespace = s.ID, s.PodName, s.Namespace
	return stats, nil
}

// Withdraw revokes, drains or resumes a sandbox's devices.
func Withdraw(s *sandbox.Sandbox, args api.Withdrawal) (result api.Withdrawn, err error) {
	return result, call(s, api.Withdraw, &args, &result)
}
