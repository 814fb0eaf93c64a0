package uverbs

import (
	"errors"
	"slices"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/internal/hostfile"
)

// Files is one sandbox's open device files, and what they share.
type Files struct {
	Proxy *verbs.Proxy
	// Generation is the owner's count of revokes. A checkpoint holds it with each file.
	Generation atomic.Uint32

	eventfds  eventfdTable
	inodeKeys inodeKeyTable

	// These hold the files that have not been revoked.
	devices hostfile.Set[*deviceFD]
	events  hostfile.Set[*eventFD]
}

// Owner says who opened a file, and on which device.
type Owner struct {
	Container *account.Container
	Device    verbs.Device
}

// origin is the opening of a device that a file stems from.
type origin struct {
	Owner
	files *Files
	file  *verbs.File
}

// Open returns the file description for a host file that was just opened for it.
// It owns host, also when it fails.
func (fs *Files) Open(ctx context.Context, owner Owner, host Host, mnt *vfs.Mount, dentry *vfs.Dentry, opts vfs.OpenOptions,
) (*vfs.FileDescription, error) {
	file, err := fs.Proxy.Open(owner.Container, owner.Device, host)
	if errors.Is(err, account.ErrFrozen) {
		// The task stops for the checkpoint on its way out, and then tries again.
		return nil, linuxerr.ERESTARTNOINTR
	}
	if err != nil {
		return nil, err
	}
	fd := &deviceFD{origin: origin{owner, fs, file}, host: host, opener: auth.CredentialsFromContext(ctx)}
	if t := kernel.TaskFromContext(ctx); t != nil {
		fd.pid = int32(t.ThreadGroup().ID())
	}
	if err := fd.vfsfd.Init(fd, opts.Flags, fd.opener, mnt, dentry, hostfile.Options()); err != nil {
		file.Close()
		return nil, err
	}
	fs.devices.Add(fd)
	return &fd.vfsfd, nil
}

// Count returns how many device files each owner has open.
func (fs *Files) Count() map[Owner]int {
	counts := make(map[Owner]int)
	for _, fd := range fs.devices.All() {
		counts[fd.Owner]++
	}
	return counts
}

// Context is an open device file, and what it holds.
type Context struct {
	PID       int32
	Resources []verbs.Resource
}

// Contexts returns an owner's open files, by the process that opened them.
func (fs *Files) Contexts(owner Owner) (list []Context) {
	for _, fd := range fs.devices.All() {
		if fd.Owner == owner {
			list = append(list, Context{fd.pid, fd.file.Resources()})
		}
	}
	slices.SortFunc(list, func(a, b Context) int { return int(a.PID - b.PID) })
	return list
}
