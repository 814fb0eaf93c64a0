package boot

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
	cmdev "github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/cm"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/uverbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/orders"
)

const (
	uverbsOpenFlags = unix.O_RDWR | unix.O_NOFOLLOW | unix.O_CLOEXEC
	cmOpenFlags     = uverbsOpenFlags | unix.O_NONBLOCK

	// checkpointPoll is how often an open looks whether a checkpoint has ended.
	checkpointPoll = 10 * time.Millisecond
)

// device stands for the host's RDMA node with the same numbers. Containers share
// one table of devices, so what it opens depends on the caller's container: a
// node from mknod, or reached through a sibling's /proc, gives nothing more.
type device struct {
	// proxy is nil after a restore into a sandbox without RDMA.
	proxy        *proxy
	major, minor uint32
}

// registerDevice reports false if the node's numbers are another device's.
func (p *proxy) registerDevice(vfsObj *vfs.VirtualFilesystem, node topology.CharDev) bool {
	// A Pathname would create the node in every container.
	if vfsObj.RegisterDevice(vfs.CharDevice, node.Major, node.Minor, &device{p, node.Major, node.Minor}, &vfs.RegisterDeviceOptions{}) == nil {
		return true
	}
	_, ours := vfsObj.GetRegisteredDevice(vfs.CharDevice, node.Major, node.Minor).(*device)
	return ours
}

func (d *device) is(node topology.CharDev) bool {
	return node.Major == d.major && node.Minor == d.minor
}

// Open implements vfs.Device.Open.
func (d *device) Open(ctx context.Context, mnt *vfs.Mount, dentry *vfs.Dentry, opts vfs.OpenOptions) (*vfs.FileDescription, error) {
	p, t := d.proxy, kernel.TaskFromContext(ctx)
	if p == nil || t == nil {
		return nil, linuxerr.ENXIO
	}
	var file *vfs.FileDescription
	concerns := func(g grant) bool {
		return d.is(g.device.Uverbs) || g.container.topology.CM != nil && d.is(*g.container.topology.CM)
	}
	p.review(slices.DeleteFunc(p.grants(t.ContainerID(), orders.Card{}), func(g grant) bool { return !concerns(g) }))
	err := p.whileOpening(t, func(c *container) (err error) {
		for _, dev := range c.topology.Devices {
			if d.is(dev.Uverbs) {
				file, err = p.openUverbs(t, c, &dev, mnt, dentry, opts)
				return err
			}
		}
		if node := c.topology.CM; node == nil || !d.is(*node) {
			return p.refuseOpen(c, d)
		}
		params, err := p.openCM(t, c)
		if err == nil {
			file, err = p.cmFiles.Open(ctx, mnt, dentry, opts, params)
		}
		return err
	})
	return file, err
}

// whileOpening calls open with the task's container.
func (p *proxy) whileOpening(t *kernel.Task, open func(*container) error) error {
	c := p.container(t.ContainerID())
	if c == nil {
		return linuxerr.EPERM
	}
	p.opens.RLock()
	err := open(c)
	p.opens.RUnlock()
	if errors.Is(err, linuxerr.ERESTARTNOINTR) {
		// The task must leave the system call, or the checkpoint could not stop it.
		_, _ = t.BlockWithTimeout(nil, true, checkpointPoll)
	}
	return err
}

func (p *proxy) openUverbs(t *kernel.Task, c *container, dev *topology.Device, mnt *vfs.Mount, dentry *vfs.Dentry, opts vfs.OpenOptions,
) (*vfs.FileDescription, error) {
	// The host would open a device that it is removing, and wait for that file too.
	if err := c.account.Device(dev.Name).CheckAdmission(); err != nil {
		return nil, c.account.Report("open "+dev.Name, err)
	}
	hostFD, err := p.openHost(t, c, dev.Uverbs, uverbsOpenFlags)
	if err != nil {
		return nil, err
	}
	defer p.watch()
	return p.files.Open(t, c.owner(dev), uverbs.HostFD(hostFD), mnt, dentry, opts)
}

func (c *container) owner(dev *topology.Device) uverbs.Owner {
	device := verbs.Device{Name: dev.Name, DriverID: uint32(dev.DriverID)}
	if dev.Parent != nil && dev.Parent.NUMANode >= 0 {
		device.Near = 1 << dev.Parent.NUMANode
	}
	return uverbs.Owner{Container: c.account, Device: device}
}

func (p *proxy) openCM(t *kernel.Task, c *container) (cmdev.Params, error) {
	leave, err := p.account.Occupy()
	if err != nil {
		return cmdev.Params{}, linuxerr.ERESTARTNOINTR
	}
	hostFD, err := p.openHost(t, c, *c.topology.CM, cmOpenFlags)
	if err != nil {
		leave()
		return cmdev.Params{}, err
	}
	return cmdev.Params{HostFD: hostFD, Grant: c, OnClose: leave}, nil
}

// reopenCM implements cmdev.Files.Reopen.
func (p *proxy) reopenCM(t *kernel.Task, attach func(cmdev.Params) error) error {
	return p.whileOpening(t, func(c *container) error {
		if c.topology.CM == nil {
			return linuxerr.ENXIO
		}
		params, err := p.openCM(t, c)
		if err != nil {
			return err
		}
		return attach(params)
	})
}

func (p *proxy) openHost(t *kernel.Task, c *container, node topology.CharDev, flags int) (int, error) {
	t.UninterruptibleSleepStart()
	defer t.UninterruptibleSleepFinish()
	fd, err := c.openHost(node, flags)
	if err != nil {
		p.log.Warnf("container %s: opening the host's %s: %v", c.id, node.Path(), err)
	}
	return fd, err
}

func (p *proxy) refuseOpen(c *container, d *device) error {
	reason := "the container was not given it"
	for _, node := range c.refused {
		if d.is(node) && node.Name == "rdma_cm" {
			reason = "it is rdma_cm, and the runtime has --rdmaproxy-cm=false"
		} else if d.is(node) {
			reason = "it is " + node.Name + ", and only uverbs and rdma_cm are proxied"
		}
	}
	c.account.Remember(account.Refusal{Action: fmt.Sprintf("open %d:%d", d.major, d.minor), Reason: refusal.Policy, Advice: reason})
	p.log.Warnf("container %s: refused to open device %d:%d: %s", c.id, d.major, d.minor, reason)
	return linuxerr.EPERM
}

func traceCM(container, command string, err error, took time.Duration) {
	result := "ok"
	if err != nil {
		result = err.Error()
	}
	log.Infof("rdmaproxy: container %s: rdma_cm %s: %s (%v)", container, command, result, took)
}

// resources implements netlink.Contexts.
func (p *proxy) resources(containerID string, dev *topology.Device) []uverbs.Context {
	if c := p.container(containerID); c != nil {
		return p.files.Contexts(c.owner(dev))
	}
	return nil
}
