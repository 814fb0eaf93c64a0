package boot

import (
	stdcontext "context"
	"errors"
	"fmt"
	"slices"
	"time"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/dev"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/state"

	cmdev "github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/cm"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/uverbs"
)

// savePatience is how long a checkpoint waits for the host to destroy all objects.
const savePatience = 5 * time.Minute

// BeforeSave implements boot.Extension.BeforeSave. A failure after revokeToSave would
// kill the sandbox.
func (p *proxy) BeforeSave() (done func(), err error) {
	if done, err = p.account.Freeze(p.conf.RevokeToSave); err != nil && !p.conf.RevokeToSave {
		return nil, fmt.Errorf("cannot checkpoint: %w, or run the sandbox with --rdmaproxy-checkpoint=revoke", err)
	} else if err != nil {
		return nil, fmt.Errorf("cannot checkpoint: %w", err)
	}
	return done, nil
}

// revokeToSave runs after the application's own hook, which may have closed the
// devices in good order.
func (p *proxy) revokeToSave() error {
	if !p.conf.RevokeToSave {
		return nil
	}
	p.awaitOpens()
	p.cmFiles.Detach()
	p.revoke(p.allGrants()).Wait(savePatience)
	thaw, err := p.account.Freeze(false)
	if err != nil {
		return fmt.Errorf("cannot checkpoint, though the RDMA devices were revoked: %w", err)
	}
	thaw()
	return nil
}

// ctxProxy is the key of the *proxy in the context of a restore.
type ctxProxy struct{}

func (p *proxy) restoreContext(ctx context.Context) context.Context {
	return context.WithValues(ctx, map[any]any{
		ctxProxy{}:       p,
		cmdev.CtxFiles{}: &p.cmFiles,
		uverbs.CtxRestore{}: uverbs.Restore{Files: &p.files, Loaded: func() {
			for _, g := range p.allGrants() {
				g.container.view.SetGeneration(g.device.Index, p.files.Generation.Load())
			}
		}},
	})
}

// restoreNodes brings a restored container's /dev into line with its new spec.
func (c *container) restoreNodes(k *kernel.Kernel) error {
	groups := k.RootPIDNamespace().ThreadGroups()
	i := slices.IndexFunc(groups, func(tg *kernel.ThreadGroup) bool { return tg.IsContainerInit() && tg.Leader().ContainerID() == c.id })
	if i < 0 || groups[i].Leader().MountNamespace() == nil {
		return nil
	}
	ctx, creds := k.SupervisorContext(), auth.NewRootCredentials(k.RootUserNamespace())
	root := groups[i].Leader().MountNamespace().Root(ctx)
	defer root.DecRef(ctx)
	var errs []error
	for _, node := range c.nodes {
		at := &vfs.PathOperation{Root: root, Start: root, Path: fspath.Parse(node.Path)}
		stat, err := k.VFS().StatAt(ctx, creds, at, &vfs.StatOptions{})
		if err == nil && int64(stat.RdevMajor) == node.Major && int64(stat.RdevMinor) == node.Minor {
			continue
		}
		if err == nil {
			errs = append(errs, k.VFS().UnlinkAt(ctx, creds, at))
		}
		mode := linux.FileMode(0o666)
		if node.FileMode != nil {
			mode = linux.FileMode(node.FileMode.Perm())
		}
		errs = append(errs, dev.CreateDeviceFile(ctx, k.VFS(), creds, root, node.Path, uint32(node.Major), uint32(node.Minor), linux.S_IFCHR|mode, node.UID, node.GID))
	}
	return errors.Join(errs...)
}

// stateTypes returns those of ours that a checkpoint may hold, besides sysfs's and netlink's.
func stateTypes() []state.Type {
	return slices.Concat([]state.Type{(*device)(nil), (*tenantReport)(nil)}, uverbs.StateTypes(), cmdev.StateTypes())
}

// gVisor's generator of the methods below is not part of its Go module.

func (*device) StateTypeName() string { return "rdmaproxy/boot.device" }
func (*device) StateFields() []string { return []string{"major", "minor"} }

func (d *device) StateSave(s state.Sink) {
	s.Save(0, &d.major)
	s.Save(1, &d.minor)
}

func (d *device) StateLoad(ctx stdcontext.Context, s state.Source) {
	d.proxy, _ = ctx.Value(ctxProxy{}).(*proxy)
	s.Load(0, &d.major)
	s.Load(1, &d.minor)
}

func (*tenantReport) StateTypeName() string { return "rdmaproxy/boot.tenantReport" }
func (*tenantReport) StateFields() []string { return nil }
func (*tenantReport) StateSave(state.Sink)  {}

func (r *tenantReport) StateLoad(ctx stdcontext.Context, _ state.Source) {
	r.proxy, _ = ctx.Value(ctxProxy{}).(*proxy)
}
