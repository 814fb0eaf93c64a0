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
		if method != api.GetStats && call(s, api.GetStats, &api.StatsQuery{}, new(api.Stats)) == nil {
			return errors.New("another release of runsc has started the sandbox; use that, or start the sandbox anew")
		}
		return ErrNoProxy
	case err != nil && !isRemote:
		return fmt.Errorf("%w: %w", errNoAnswer, err)
	}
	return err
}
