// Package netlink implements NETLINK_RDMA in the Sentry.
//
// It answers from the view of the calling task's container. No request reaches
// the host's netlink.
package netlink

import (
	gocontext "context"
	"errors"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/marshal/primitive"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/socket/netlink"
	"gvisor.dev/gvisor/pkg/sentry/socket/netlink/nlmsg"
	"gvisor.dev/gvisor/pkg/state"
	"gvisor.dev/gvisor/pkg/syserr"

	"github.com/rdmaproxy/rdmaproxy/internal/ratelog"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/uverbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

var (
	// These are set by Install, before any task runs. They are not part of a socket
	// since a checkpoint must not hold one host's devices.
	views      = new(topology.Views)
	contextsOf Contexts

	// noDevices is the view of a container that was given none.
	noDevices = &topology.View{Description: &topology.Description{}}
)

// Contexts returns the files that a container has open on a device.
type Contexts func(containerID string, dev *topology.Device) []uverbs.Context

// Install makes NETLINK_RDMA available. It must be called once, before the
// kernel starts or is restored.
func Install(containerViews *topology.Views, contexts Contexts) {
	views, contextsOf = containerViews, contexts
	netlink.RegisterProvider(unix.NETLINK_RDMA, func(*kernel.Task) (netlink.Protocol, *syserr.Error) {
		return &protocol{}, nil
	})
}

// protocol implements netlink.Protocol.
type protocol struct{}

// Protocol implements netlink.Protocol.Protocol.
func (*protocol) Protocol() int { return unix.NETLINK_RDMA }

// CanSend implements netlink.Protocol.CanSend.
func (*protocol) CanSend() bool { return true }

// Receive implements netlink.Protocol.Receive.
func (*protocol) Receive(ctx context.Context, s *netlink.Socket, buf []byte) *syserr.Error {
	return s.ProcessMessages(ctx, buf)
}

// ProcessMessage implements netlink.Protocol.ProcessMessage.
func (*protocol) ProcessMessage(ctx context.Context, _ *netlink.Socket, msg *nlmsg.Message, ms *nlmsg.MessageSet) *syserr.Error {
	c := caller{view: noDevices}
	if t := kernel.TaskFromContext(ctx); t != nil {
		if v := views.Get(t.ContainerID()); v != nil {
			c = caller{v, func(dev *topology.Device) []uverbs.Context { return contextsOf(t.ContainerID(), dev) }}
		}
	}
	return c.serve(msg, ms)
}

func (c caller) serve(msg *nlmsg.Message, ms *nlmsg.MessageSet) *syserr.Error {
	header := msg.Header()
	if header.Flags&linux.NLM_F_REQUEST == 0 {
		return nil
	}
	r, err := c.answer(header.Type, header.Flags, msg.Buffer()[linux.NetlinkMessageHeaderSize:])
	if err != nil {
		if refused, ok := errors.AsType[*refusal](err); ok {
			ratelog.Warnf("refused netlink request %v", refused)
		}
		errno := unix.EIO
		errors.As(err, &errno)
		return syserr.FromHost(errno)
	}
	ms.Multi = r.dump
	for _, body := range r.bodies {
		ms.AddMessage(linux.NetlinkMessageHeader{Type: r.command.Type()}).Put(primitive.AsByteSlice(body))
	}
	return nil
}

// StateTypeName implements state.Type.StateTypeName.
func (*protocol) StateTypeName() string { return "rdmaproxy/netlink.protocol" }

// StateFields implements state.Type.StateFields.
func (*protocol) StateFields() []string { return nil }

// StateSave implements state.SaverLoader.StateSave.
func (*protocol) StateSave(state.Sink) {}

// StateLoad implements state.SaverLoader.StateLoad.
func (*protocol) StateLoad(gocontext.Context, state.Source) {}

func init() { state.Register((*protocol)(nil)) }
