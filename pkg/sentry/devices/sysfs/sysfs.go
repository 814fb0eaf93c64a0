// Package sysfs lays a container's RDMA devices and network interfaces over
// gVisor's sysfs.
//
// An inode holds only a path, and finds what is there at each use. So a
// checkpoint holds nothing of the host's devices, and a restored sandbox shows
// those that it was given on restore.
package sysfs

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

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

// treeLifetime is how long a tree is used before it is built again, so that it
// follows the network stack's interfaces.
const treeLifetime = time.Second

// overlay is what one sysfs mount gains.
type overlay struct {
	views *topology.Views

	// containerName says whose mount it is after a restore, which changes IDs.
	containerName string

	// devMinor is the mount's device number.
	devMinor uint32

	mu sync.Mutex

	// containerID is empty after a restore, until it is found by name. Guarded
	// by mu.
	containerID string

	// root is the latest tree, and expiry when it is too old. Guarded by mu.
	root   *node
	expiry time.Time

	// cpus is the part of it that is large, and stays. Guarded by mu.
	cpus *node
}

// Overlay returns a sysfs root with the entries of root, and those that the view
// of a container adds. devMinor is the filesystem's device number.
func Overlay(root kernfs.Inode, devMinor uint32, views *topology.Views, containerID string) kernfs.Inode {
	o := &overlay{views: views, containerName: views.Name(containerID), containerID: containerID, devMinor: devMinor}
	return &dir{Inode: root, place: place{overlay: o}}
}

// find returns the node at path, or nil.
func (o *overlay) find(ctx context.Context, path string) *node {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.containerID == "" {
		o.containerID = o.views.ID(o.containerName)
	}
	view := o.views.Get(o.containerID)
	if view == nil {
		return nil
	}
	if time.Now().After(o.expiry) {
		o.root = buildTree(o.localityLocked(ctx, view), view, stackOf(ctx))
		o.expiry = time.Now().Add(treeLifetime)
	}
	return o.root.find(path)
}

func (o *overlay) localityLocked(ctx context.Context, view *topology.View) *node {
	root, k := new(node), kernel.KernelFromContext(ctx)
	if k == nil {
		return root
	}
	if layout := view.Layout(int(k.ApplicationCores())); layout != nil {
		if o.cpus == nil {
			o.cpus = buildCPUs(layout)
		}
		addLocality(root, view, layout, o.cpus)
	}
	return root
}

func stackOf(ctx context.Context) inet.Stack {
	k := kernel.KernelFromContext(ctx)
	if k == nil {
		return nil
	}
	if ns := k.RootNetworkNamespace(); ns != nil {
		return ns.Stack()
	}
	return nil
}
