//go:build rdmahooks

package sysfs

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/sys"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// Extend returns an extension that is base, but has each sysfs show the view of the
// container that it is mounted for.
func Extend(base kernel.Extension, views *topology.Views) kernel.Extension {
	RegisterState()
	return extension{base, views}
}

type extension struct {
	kernel.Extension
	views *topology.Views
}

func (e extension) RestoreContext(ctx context.Context) context.Context {
	return context.WithValue(e.Extension.RestoreContext(ctx), ctxViews{}, e.views)
}

func (e extension) WrapSysfs(ctx context.Context, opts *vfs.GetFilesystemOptions, devMinor uint32) func(kernfs.Inode) kernfs.Inode {
	var data sys.InternalData
	if given, ok := opts.InternalData.(*sys.InternalData); ok {
		data = *given
	} else if t := kernel.TaskFromContext(ctx); t != nil {
		// The application is mounting sysfs itself.
		data.ContainerID = t.ContainerID()
	}
	view := e.views.Get(data.ContainerID)
	if view == nil {
		return nil
	}
	// gVisor lays out the PCI functions, and fits their CPU lists to the CPUs
	// that the sandbox has. It cannot merge them with a TPU's.
	if view.PCI != nil && !data.EnableTPUProxyPaths {
		data.RDMASysfs = view.PCI
		opts.InternalData = &data
	}
	return func(root kernfs.Inode) kernfs.Inode {
		return Overlay(root, devMinor, e.views, data.ContainerID)
	}
}
