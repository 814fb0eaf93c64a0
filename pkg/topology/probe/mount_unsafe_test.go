package probe

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/sys"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/ktime"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"

	sentrysysfs "github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/sysfs"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// mounted is a container's sysfs, in gVisor's real VFS.
type mounted struct {
	t     *testing.T
	ctx   context.Context
	vfs   *vfs.VirtualFilesystem
	creds *auth.Credentials
	root  vfs.VirtualDentry
}

func mountSysfs(t *testing.T, view *topology.View, cpus uint) *mounted {
	// All that sysfs asks of the kernel is its CPUs, and booting one takes a platform.
	k := new(kernel.Kernel)
	*(*uint)(reflect.ValueOf(k).Elem().FieldByName("applicationCores").Addr().UnsafePointer()) = cpus
	m := &mounted{
		t:     t,
		ctx:   context.WithValues(context.Background(), map[any]any{kernel.CtxKernel: k, ktime.CtxRealtimeClock: new(ktime.SyntheticClock)}),
		vfs:   new(vfs.VirtualFilesystem),
		creds: auth.NewRootCredentials(auth.NewRootUserNamespace()),
	}
	require.NoError(t, m.vfs.Init(m.ctx))
	opts := vfs.GetFilesystemOptions{InternalData: &sys.InternalData{RDMASysfs: view.PCI}}
	fs, stock, err := sys.FilesystemType{}.GetFilesystem(m.ctx, m.vfs, m.creds, "", opts)
	require.NoError(t, err)

	views := new(topology.Views)
	views.Add("id", "name", view)
	stockRoot := stock.Impl().(*kernfs.Dentry)
	root := new(kernfs.Dentry)
	root.InitRoot((*kernfs.Filesystem)(reflect.ValueOf(fs.Impl()).Elem().FieldByName("Filesystem").Addr().UnsafePointer()),
		sentrysysfs.Overlay(stockRoot.Inode(), 1, views, "id"))
	m.root = vfs.MakeVirtualDentry(m.vfs.NewDisconnectedMount(fs, root.VFSDentry(), &vfs.MountOptions{}), root.VFSDentry())
	return m
}

func (m *mounted) open(path string) *vfs.FileDescription {
	m.t.Helper()
	op := &vfs.PathOperation{Root: m.root, Start: m.root, Path: fspath.Parse(path), FollowFinalSymlink: true}
	fd, err := m.vfs.OpenAt(m.ctx, m.creds, op, &vfs.OpenOptions{})
	require.NoError(m.t, err, path)
	m.t.Cleanup(func() { fd.DecRef(m.ctx) })
	return fd
}

func (m *mounted) read(path string) string {
	m.t.Helper()
	buf := make([]byte, 4096)
	n, err := m.open(path).Read(m.ctx, usermem.BytesIOSequence(buf), vfs.ReadOptions{})
	require.NoError(m.t, err, path)
	return string(buf[:n])
}

func (m *mounted) realpath(path string) string {
	m.t.Helper()
	name, err := m.vfs.PathnameWithDeleted(m.ctx, m.root, m.open(path).VirtualDentry())
	require.NoError(m.t, err, path)
	return strings.TrimPrefix(name, "/")
}

// list takes one entry at a time, as getdents does with a small buffer.
func (m *mounted) list(path string) []string {
	m.t.Helper()
	var names []string
	fd := m.open(path)
	for more := true; more; {
		more = false
		_ = fd.IterDirents(m.ctx, vfs.IterDirentsCallbackFunc(func(entry vfs.Dirent) error {
			if more {
				return errFull
			}
			names, more = append(names, entry.Name), true
			return nil
		}))
	}
	return slices.Sorted(slices.Values(names[2:]))
}

var errFull = errors.New("the buffer is full")
