// Package sysfs lays a container's RDMA devices and network interfaces over
// gVisor's sysfs.
//
// An inode holds only a path, and finds what is there at each use. So a
// checkpoint holds nothing of the host's devices, and a restored sandbox shows
// those that it was given on restore.
package sysfs

import (
	"sync"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// views is set by Install, before any task runs.
var views = new(topology.Views)

// Filters returns the system calls with which the Sentry reads live attributes.
func Filters() seccomp.SyscallRules {
	return seccomp.MakeSyscallRules(map[uintptr]seccomp.SyscallRule{
		unix.SYS_OPENAT: seccomp.PerArg{
			seccomp.NonNegativeFD{},
			seccomp.AnyValue{},
			seccomp.EqualTo(topology.OpenFlags | unix.O_LARGEFILE),
			seccomp.EqualTo(0),
		},
	})
}

// overlay is what one sysfs mount gains.
type overlay struct {
	// containerName says whose mount it is after a restore, which changes IDs.
	containerName string

	// devMinor is the mount's device number.
	devMinor uint32

	mu sync.Mutex

	// containerID is empty after a restore, until it is found by name. Guarded
	// by mu.
	containerID string

	// root is the tree built from view, or nil if none is. Guarded by mu.
	root *node
	view *topology.View
}

// extend returns the root of a container's sysfs, given gVisor's own.
func extend(ctx context.Context, containerID string, devMinor uint32, root kernfs.Inode) kernfs.Inode {
	o := &overlay{
		containerName: kernel.KernelFromContext(ctx).ContainerName(containerID),
		containerID:   containerID,
		devMinor:      devMinor,
	}
	return &dir{Inode: root, place: place{overlay: o}}
}

// find returns the node at path, or nil.
func (o *overlay) find(ctx context.Context, path string) *node {
	return o.tree(ctx).find(path)
}

// tree returns the container's tree, or nil if it has no devices.
func (o *overlay) tree(ctx context.Context) *node {
	k := kernel.KernelFromContext(ctx)
	if k == nil {
		return nil
	}
	o.mu.Lock()
	id, root, built := o.containerID, o.root, o.view
	o.mu.Unlock()

	if id == "" {
		for _, candidate := range views.Containers() {
			if k.ContainerName(candidate) == o.containerName {
				id = candidate
			}
		}
	}
	view := views.Get(id)
	if view == nil {
		return nil
	}
	if view == built {
		return root
	}
	var ifaces map[int32]inet.Interface
	if stack := k.RootNetworkNamespace().Stack(); stack != nil {
		ifaces = stack.Interfaces()
	}
	root = buildTree(view, ifaces)

	o.mu.Lock()
	defer o.mu.Unlock()
	o.containerID, o.root, o.view = id, root, view
	return root
}
