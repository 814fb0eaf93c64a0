package cm

import (
	"sync"

	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/cm"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/internal/hostfile"
)

// Files is one sandbox's open rdma_cm files.
type Files struct {
	Proxy *cm.Proxy
	// Reopen serves a file that a checkpoint has detached. It opens the host's rdma_cm for a
	// task, and passes that to attach.
	Reopen func(t *kernel.Task, attach func(Params) error) error

	attached hostfile.Set[*file]
}

// Revoke ends the ids on some containers' devices. It goes on by itself, since a command may wait for
// the program's memory while it has its channel, and returns what is closed at the end.
func (fs *Files) Revoke(taken map[*account.Device]bool) <-chan struct{} {
	containers := make(map[*account.Container]bool)
	for device := range taken {
		containers[device.Container()] = true
	}
	var revoking sync.WaitGroup
	for _, f := range fs.attached.All() {
		revoking.Go(func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			if f.attached.Load() && containers[f.container] {
				f.channel.Revoke(func(d *account.Device) bool { return taken[d] })
			}
		})
	}
	done := make(chan struct{})
	go func() {
		revoking.Wait()
		close(done)
	}()
	return done
}

// Detach ends all ids, and closes the host's files, so that the sandbox's can be saved.
func (fs *Files) Detach() {
	for _, f := range fs.attached.All() {
		f.detach((*cm.Channel).Detach)
	}
}
