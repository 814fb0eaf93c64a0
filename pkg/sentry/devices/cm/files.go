package cm

import (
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

// Revoke ends the ids of a container on the devices with some of the host's indexes.
func (fs *Files) Revoke(container *account.Container, taken func(index uint32) bool) {
	for _, f := range fs.attached.All() {
		f.mu.Lock()
		if f.attached.Load() && f.container == container {
			f.channel.Revoke(taken)
		}
		f.mu.Unlock()
	}
}

// Detach ends all ids, and closes the host's files, so that the sandbox's can be saved.
func (fs *Files) Detach() {
	for _, f := range fs.attached.All() {
		f.detach((*cm.Channel).Detach)
	}
}
