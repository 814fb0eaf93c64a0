package uverbs

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/internal/hostfile"
)

// flushGrace is how long a program that only polls has to see its work flushed,
// before a queue that the host allocated turns blank.
const flushGrace = 50 * time.Millisecond

// Files is one sandbox's open device files, and what they share. The zero value is
// ready for use.
type Files struct {
	// Generation is the owner's count of revokes. A checkpoint holds it with each file.
	Generation atomic.Uint32

	eventfds  eventfdTable
	inodeKeys inodeKeyTable

	// These hold the files that have not been revoked.
	devices hostfile.Set[*deviceFD]
	events  hostfile.Set[*eventFD]

	// revoking makes a second Revoke wait until the first has done its work.
	revoking sync.Mutex
}

// Owner says who opened a file, and on which device.
type Owner struct {
	Container *rdmaproxy.Container
	Device    rdmaproxy.Device
}

// origin is the opening of a device that a file stems from.
type origin struct {
	Owner
	files *Files
	file  *rdmaproxy.File
}

// Open returns the file description for a host file that was just opened for it.
// It owns host, also when it fails.
func (fs *Files) Open(ctx context.Context, owner Owner, host Host, mnt *vfs.Mount, dentry *vfs.Dentry, opts vfs.OpenOptions,
) (*vfs.FileDescription, error) {
	file, err := owner.Container.Open(owner.Device, host)
	if errors.Is(err, rdmaproxy.ErrFrozen) {
		// The task stops for the checkpoint on its way out, and then tries again.
		return nil, linuxerr.ERESTARTNOINTR
	}
	if err != nil {
		return nil, err
	}
	fd := &deviceFD{origin: origin{owner, fs, file}, host: host, opener: auth.CredentialsFromContext(ctx)}
	if err := fd.vfsfd.Init(fd, opts.Flags, fd.opener, mnt, dentry, hostfile.Options()); err != nil {
		file.Close()
		return nil, err
	}
	fs.devices.Add(fd)
	return &fd.vfsfd, nil
}

// defaultFiles serves NewFD alone.
var defaultFiles Files

// NewFD is Files.Open, for a caller that never revokes.
func NewFD(ctx context.Context, c *rdmaproxy.Container, device rdmaproxy.Device, host Host,
	mnt *vfs.Mount, dentry *vfs.Dentry, opts vfs.OpenOptions,
) (*vfs.FileDescription, error) {
	return defaultFiles.Open(ctx, Owner{c, device}, host, mnt, dentry, opts)
}

// Count returns how many device files each owner has open.
func (fs *Files) Count() map[Owner]int {
	counts := make(map[Owner]int)
	for _, fd := range fs.devices.All() {
		counts[fd.Owner]++
	}
	return counts
}

// Revoke takes the device from the files of some owners, as its removal does on Linux.
// It returns how many device files those were.
func (fs *Files) Revoke(match func(Owner) bool) int {
	return fs.revoke(func(o origin) bool { return match(o.Owner) })
}

// RevokeParted revokes the files that the host has parted from their device, and
// returns their owners.
func (fs *Files) RevokeParted() (owners []Owner) {
	parted := make(map[*rdmaproxy.File]bool)
	for _, fd := range fs.devices.All() {
		if fd.file.DeviceIsGone() {
			parted[fd.file], owners = true, append(owners, fd.Owner)
		}
	}
	if len(owners) > 0 {
		fs.revoke(func(o origin) bool { return parted[o.file] })
	}
	return owners
}

func (fs *Files) revoke(match func(origin) bool) int {
	fs.revoking.Lock()
	defer fs.revoking.Unlock()
	devices := slices.DeleteFunc(fs.devices.All(), func(fd *deviceFD) bool { return !match(fd.origin) })
	hadQPs := false
	for _, fd := range devices {
		hadQPs = fd.file.Stop() || hadQPs
	}
	if hadQPs {
		time.Sleep(flushGrace)
	}
	for _, fd := range devices {
		fd.file.Revoke()
		fd.revokeMappings()
		fd.file.Close()
		fs.devices.Remove(fd)
	}
	// An event file may outlive its device file. One whose device file is still here
	// stems from an open that came after this revoke began.
	opened := make(map[*rdmaproxy.File]bool)
	events := fs.events.All()
	for _, fd := range fs.devices.All() {
		opened[fd.file] = true
	}
	for _, fd := range events {
		if match(fd.origin) && !opened[fd.origin.file] {
			fd.revoke()
		}
	}
	return len(devices)
}
