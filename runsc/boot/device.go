package boot

import (
	stdcontext "context"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/state"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy"
	cmdev "github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/cm"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/uverbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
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
	major, minor uint32
}

// registerDevice reports false if the node's numbers are another device's.
func registerDevice(vfsObj *vfs.VirtualFilesystem, node topology.CharDev) bool {
	// A Pathname would create the node in every container.
	if vfsObj.RegisterDevice(vfs.CharDevice, node.Major, node.Minor, &device{node.Major, node.Minor}, &vfs.RegisterDeviceOptions{}) == nil {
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
	p, t := active, kernel.TaskFromContext(ctx)
	if p == nil || t == nil {
		return nil, linuxerr.ENXIO
	}
	if !p.beginOpen() {
		// The task must leave the system call, or the checkpoint could not stop it.
		_, _ = t.BlockWithTimeout(nil, true, checkpointPoll)
		return nil, linuxerr.ERESTARTNOINTR
	}
	defer p.endOpen()

	c := p.container(t.ContainerID())
	if c == nil {
		return nil, p.refuseOpen(t.ContainerID(), d, nil)
	}
	for _, dev := range c.topology.Devices {
		if d.is(dev.Uverbs) {
			hostFD, err := p.openHost(t, c, dev.Uverbs, uverbsOpenFlags)
			if err != nil {
				return nil, err
			}
			return uverbs.NewFD(ctx, c.verbs, rdmaproxy.Device{Name: dev.Name, DriverID: uint32(dev.DriverID)}, uverbs.HostFD(hostFD), mnt, dentry, opts)
		}
	}
	if node := c.topology.CM; node != nil && d.is(*node) {
		hostFD, err := p.openHost(t, c, *node, cmOpenFlags)
		if err != nil {
			return nil, err
		}
		return cmdev.Open(ctx, mnt, dentry, opts, cmdev.Params{Proxy: p.cm, HostFD: hostFD, Grant: c.cmGrant()})
	}
	return nil, p.refuseOpen(c.id, d, c.refused)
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

func (p *proxy) refuseOpen(containerID string, d *device, refused []topology.CharDev) error {
	reason := "the container was not given it"
	for _, node := range refused {
		if d.is(node) && node.Name == "rdma_cm" {
			reason = "it is rdma_cm, and the runtime has --rdmaproxy-cm=false"
		} else if d.is(node) {
			reason = "it is " + node.Name + ", and only uverbs and rdma_cm are proxied"
		}
	}
	p.log.Warnf("container %s: refused to open device %d:%d: %s", containerID, d.major, d.minor, reason)
	return linuxerr.EPERM
}

func traceCM(container, command string, err error, took time.Duration) {
	result := "ok"
	if err != nil {
		result = err.Error()
	}
	log.Infof("rdmaproxy: container %s: rdma_cm %s: %s (%v)", container, command, result, took)
}

// A checkpoint holds the table of devices, and gVisor's generator of the methods
// below is not part of its Go module.

func init() { state.Register((*device)(nil)) }

// StateTypeName implements state.Type.StateTypeName.
func (*device) StateTypeName() string { return "rdmaproxy/boot.device" }

// StateFields implements state.Type.StateFields.
func (*device) StateFields() []string { return []string{"major", "minor"} }

// StateSave implements state.SaverLoader.StateSave.
func (d *device) StateSave(s state.Sink) {
	s.Save(0, &d.major)
	s.Save(1, &d.minor)
}

// StateLoad implements state.SaverLoader.StateLoad.
func (d *device) StateLoad(_ stdcontext.Context, s state.Source) {
	s.Load(0, &d.major)
	s.Load(1, &d.minor)
}
