package boot

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"github.com/rdmaproxy/rdmaproxy/internal/ratelog"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/memcg"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/nodebudget"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/orders"
)

// RDMA serves the calls in package api. The control server names them after it.
type RDMA struct {
	proxy  *proxy
	kernel *kernel.Kernel
}

// ControlService implements boot.Extension.ControlService.
func (p *proxy) ControlService(k *kernel.Kernel) any {
	p.mu.Lock()
	p.kernel = k
	restored := slices.Collect(maps.Values(p.containers))
	p.mu.Unlock()
	for _, c := range restored {
		if err := errors.Join(p.attach(c, k), c.restoreNodes(k)); err != nil {
			p.log.Warnf("restoring container %s: %v", c.id, err)
		}
	}
	return &RDMA{proxy: p, kernel: k}
}

// SetCgroups serves api.SetCgroups.
func (r *RDMA) SetCgroups(args *api.Cgroups, _ *struct{}) error {
	fds, err := dupAll(args.Files)
	if err != nil {
		return err
	}
	cgroups, err := memcg.NewHierarchy(fds, args.Layout)
	if err != nil {
		closeAll(fds)
		return err
	}
	r.proxy.cgroups.Store(cgroups)
	r.proxy.account.Ledger().SetMaxMapCount(args.MaxMapCount)
	r.proxy.followMemoryLimit()
	return nil
}

// GetTerms serves api.GetTerms.
func (r *RDMA) GetTerms(_ *struct{}, standing *api.Standing) error {
	*standing = api.Standing{Terms: r.proxy.terms, Joined: r.proxy.node.Load() != nil}
	return nil
}

// JoinNode serves api.JoinNode.
func (r *RDMA) JoinNode(args *api.Node, _ *struct{}) error {
	p := r.proxy
	if len(args.Files) != 3 {
		return fmt.Errorf("got %d files of the node's budget", len(args.Files))
	}
	kept, err := p.keepDirs(args.Files[:2])
	if err != nil {
		return err
	}
	member, err := nodebudget.Join(kept[0], kept[1], int(args.Files[2].Fd()), args.Record, p.terms.NodeLimit)
	if err != nil {
		closeAll(kept)
		return err
	}
	earlier := p.node.Swap(member)
	p.account.Ledger().Publish()
	earlier.Close()
	return nil
}

// Obey serves api.Obey.
func (r *RDMA) Obey(args *api.Obedience, result *api.Obeyed) error {
	dirs, err := r.proxy.keepDirs(args.Files)
	for _, dir := range dirs {
		r.proxy.orders.follow(dir)
	}
	if err == nil {
		*result, err = r.proxy.obey(args)
	}
	return err
}

// GetOrders serves api.GetOrders.
func (r *RDMA) GetOrders(_ *struct{}, book *orders.Book) error {
	*book = *r.proxy.orders.current()
	return nil
}

// SetOutlet serves api.SetOutlet.
func (r *RDMA) SetOutlet(args *api.Outlet, _ *struct{}) error {
	fds, err := dupAll(args.Files)
	for _, fd := range fds {
		ratelog.Forward(ratelog.Outlet{FD: fd, IsJournal: args.IsJournal, Source: r.proxy.tenant.Name()})
	}
	return err
}

// PageLazily serves api.PageLazily. The Sentry does not keep the file.
func (r *RDMA) PageLazily(args *api.Files, _ *struct{}) error {
	if r.proxy.pager == nil || len(args.Files) != 1 {
		return errors.New("the sandbox has no on-demand paging")
	}
	return r.proxy.pager.BeLazy(int(args.Files[0].Fd()))
}

// AddContainer serves api.AddContainer.
func (r *RDMA) AddContainer(args *api.Container, _ *struct{}) error {
	if args.Topology != nil && args.Topology.CM != nil && !r.proxy.conf.CM {
		// Opening it would trip the seccomp filter.
		return errors.New("the sandbox started without rdma_cm, so a container cannot have it: annotate its first container as a pod's, and leave --rdmaproxy-cm on")
	}
	if args.HasGPU && !r.proxy.conf.HasGPU {
		return errors.New("the container has a GPU, and the runtime lacks --nvproxy; restart the installer's pod on this node and read its log, " +
			"or run `runsc rdma configure` with `-- --nvproxy`")
	}
	fds, err := r.proxy.receiveDirs(args.ID, args.Sent, args.Files)
	if err != nil {
		return err
	}
	return r.proxy.addContainer(args, fds)
}

// SendFiles serves api.SendFiles.
func (r *RDMA) SendFiles(args *api.Files, _ *struct{}) error {
	fds, err := r.proxy.receiveDirs(args.ID, args.Sent, args.Files)
	r.proxy.mu.Lock()
	defer r.proxy.mu.Unlock()
	r.proxy.sent[args.ID] = fds
	return err
}

// WatchDevices serves api.WatchDevices.
func (r *RDMA) WatchDevices(args *api.Files, _ *struct{}) error {
	c := r.proxy.container(args.ID)
	if c == nil || args.Sent+len(args.Files) > len(c.topology.Devices) {
		return errors.New("the container has no such devices")
	}
	dirs, err := r.proxy.keepDirs(args.Files)
	for i, dir := range dirs {
		c.view.Anchor(&c.topology.Devices[args.Sent+i], dir)
	}
	return err
}

// UpdateContainer serves api.UpdateContainer.
func (r *RDMA) UpdateContainer(args *api.Update, _ *struct{}) error {
	r.proxy.followMemoryLimit()
	// A container that has yet to start will bring its limit along.
	if c := r.proxy.container(args.ID); c != nil {
		c.account.Pins().SetMemoryLimit(r.proxy.unenforced(args.ID, args.MemoryLimit))
	}
	return nil
}

// GetStats serves api.GetStats.
func (r *RDMA) GetStats(query *api.StatsQuery, stats *api.Stats) error {
	if query.ContainerID != "" && r.proxy.container(query.ContainerID) == nil {
		return errors.New("the container is not running")
	}
	*stats = r.proxy.stats(r.kernel, *query)
	return nil
}

// dupAll keeps the files of a call, which the control server closes after it.
func dupAll(files []*os.File) ([]int, error) {
	var fds []int
	for _, f := range files {
		fd, err := unix.Dup(int(f.Fd()))
		if err != nil {
			closeAll(fds)
			return nil, fmt.Errorf("keeping a file from runsc: %w", err)
		}
		fds = append(fds, fd)
	}
	return fds, nil
}

// keepDirs is dupAll for directories.
func (p *proxy) keepDirs(files []*os.File) ([]int, error) {
	fds, err := dupAll(files)
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, fd := range fds {
		p.dirs[fd] = true
	}
	return fds, err
}

// receiveDirs returns a container's directories so far: the sent ones of earlier
// calls, and then files.
func (p *proxy) receiveDirs(id string, sent int, files []*os.File) ([]int, error) {
	fds, err := p.keepDirs(files)
	p.mu.Lock()
	defer p.mu.Unlock()
	earlier := p.sent[id]
	delete(p.sent, id)
	if err != nil || len(earlier) != sent {
		// They are left from a start that failed.
		closeAll(earlier)
		earlier = nil
	}
	return append(earlier, fds...), err
}

// OwnsDirFD serves gVisor's check, before the first task runs, that the Sentry
// holds no directory by accident.
func (p *proxy) OwnsDirFD(fd int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.dirs[fd] || p.views.Holds(fd)
}
