package uverbs

import (
	"maps"
	"sync"

	"gvisor.dev/gvisor/pkg/sentry/fsimpl/eventfd"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

// maxSignalled bounds the host fds that stand behind the sandbox's eventfds.
const maxSignalled = 1024

// eventfdTable counts the eventfds that have moved to the host, so that a driver
// can signal them. Each stays there until it is closed, whatever becomes of the
// request. gVisor tells nobody of that, so the table looks when it is full.
type eventfdTable struct {
	mu    sync.Mutex
	files map[*vfs.FileDescription]bool // guarded by mu; holds no references
}

func (table *eventfdTable) hostFD(file *vfs.FileDescription, impl *eventfd.EventFileDescription) (int, error) {
	table.mu.Lock()
	defer table.mu.Unlock()
	if len(table.files) == maxSignalled {
		maps.DeleteFunc(table.files, func(file *vfs.FileDescription, _ bool) bool { return file.ReadRefs() == 0 })
	}
	if len(table.files) == maxSignalled && !table.files[file] {
		return 0, refusal.New(refusal.EventFDs, "needs more than the %d eventfds that the host may signal", maxSignalled)
	}
	if table.files == nil {
		table.files = make(map[*vfs.FileDescription]bool)
	}
	table.files[file] = true
	return impl.HostFD()
}
