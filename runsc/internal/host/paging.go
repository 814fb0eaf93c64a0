package host

import (
	"os"

	"gvisor.dev/gvisor/pkg/hostos"
	"gvisor.dev/gvisor/runsc/sandbox"

	"github.com/rdmaproxy/rdmaproxy/internal/ratelog"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
)

// offerLazyPaging is for a sandbox with on-demand paging. Before Linux 7.3, a card's fault on
// watched memory fails where it should wait.
func offerLazyPaging(s *sandbox.Sandbox) error {
	if version, err := hostos.KernelVersion(); err != nil || version.LessThan(7, 3) {
		return err
	}
	device, err := os.OpenFile("/dev/userfaultfd", os.O_RDWR, 0)
	if err != nil {
		ratelog.Warnf("sandbox %s pins all that is mapped in an on-demand region, and has no implicit ones: %v", s.ID, err)
		return nil
	}
	defer func() { _ = device.Close() }()
	var args api.Files
	args.Files = []*os.File{device}
	return call(s, api.PageLazily, &args, nil)
}
