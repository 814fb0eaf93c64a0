package cm

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/cm"
)

// task implements cm.Task.
type task struct{ t *kernel.Task }

func (t task) CopyIn(addr uint64, dst []byte) error {
	_, err := t.t.CopyInBytes(hostarch.Addr(addr), dst)
	return err
}

func (t task) CopyOut(addr uint64, src []byte) error {
	_, err := t.t.CopyOutBytes(hostarch.Addr(addr), src)
	return err
}

func (t task) Wait(c <-chan struct{}) error { return t.t.BlockKillable(c) }

func (t task) MayBindLowPort() bool { return t.t.HasRootCapability(linux.CAP_NET_BIND_SERVICE) }

func (t task) InRootNetwork() bool {
	return t.t.NetworkNamespace() == t.t.Kernel().RootNetworkNamespace()
}

func (t task) Channel(fd int32) (*cm.Channel, func(), error) {
	description := t.t.GetFile(fd)
	if description == nil {
		return nil, nil, unix.ENOENT
	}
	release := func() { description.DecRef(t.t) }
	f, ok := description.Impl().(*file)
	if !ok {
		release()
		return nil, nil, unix.EINVAL
	}
	return f.channel, release, nil
}
