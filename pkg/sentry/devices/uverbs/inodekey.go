package uverbs

import (
	"sync"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// maxInodeKeys bounds the host fds that stand in for inodes.
const maxInodeKeys = 1024

// inodeKeyTable gives each sandbox inode that names an XRC domain a private memfd. The
// host shares a domain among all who show the same inode, and a sandbox file has
// either no host inode, or one that other tenants can open too.
type inodeKeyTable struct {
	mu   sync.Mutex
	keys map[inodeID]*inodeKey // guarded by mu
}

type inodeID struct {
	major, minor uint32
	number       uint64
}

type inodeKey struct {
	hostFD int
	// dentry keeps the inode's number from being reused. The file is not held,
	// since it could be the very device file that holds the key.
	dentry vfs.VirtualDentry
	users  int // guarded by inodeKeyTable.mu
}

func (table *inodeKeyTable) borrow(t *kernel.Task, file *vfs.FileDescription) (int32, func(), error) {
	stat, err := file.Stat(t, vfs.StatOptions{Mask: linux.STATX_INO})
	if err != nil {
		return 0, nil, err
	}
	id := inodeID{stat.DevMajor, stat.DevMinor, stat.Ino}
	table.mu.Lock()
	defer table.mu.Unlock()
	key := table.keys[id]
	if key == nil {
		if len(table.keys) == maxInodeKeys {
			return 0, nil, unix.ENOMEM
		}
		hostFD, err := unix.MemfdCreate("rdmaproxy-xrcd", 0)
		if err != nil {
			return 0, nil, err
		}
		key = &inodeKey{hostFD: hostFD, dentry: file.VirtualDentry()}
		key.dentry.IncRef()
		if table.keys == nil {
			table.keys = make(map[inodeID]*inodeKey)
		}
		table.keys[id] = key
	}
	key.users++
	k := t.Kernel()
	return int32(key.hostFD), func() {
		if table.leave(id) {
			_ = unix.Close(key.hostFD)
			// This takes a lock of the file system, which the tenant may hold up.
			go key.dentry.DecRef(k.SupervisorContext())
		}
	}, nil
}

func (table *inodeKeyTable) leave(id inodeID) (last bool) {
	table.mu.Lock()
	defer table.mu.Unlock()
	key := table.keys[id]
	if key.users--; key.users == 0 {
		delete(table.keys, id)
	}
	return key.users == 0
}
