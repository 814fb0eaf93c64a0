package cm

import (
	"context"

	"gvisor.dev/gvisor/pkg/state"

	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/internal/hostfile"
)

// StateTypes returns the types that state.Register must know.
func StateTypes() []state.Type { return []state.Type{(*file)(nil)} }

// CtxFiles is the key of the *Files in the context of a restore.
type CtxFiles struct{}

func (f *file) saved() hostfile.Fields {
	return hostfile.Fields{
		{Name: "vfsfd", Pointer: &f.vfsfd},
		{Name: "opener", Pointer: &f.opener},
		{Name: "watcher", Pointer: &f.watcher.Queue},
		{Name: "tombstones", Pointer: &f.tombstones},
	}
}

func (*file) StateTypeName() string { return "rdmaproxy/cm.file" }
func (*file) StateFields() []string { return new(file).saved().Names() }

func (f *file) StateSave(s state.Sink) {
	f.tombstones = f.channel.Tombstones()
	f.saved().Save(s)
}

func (f *file) StateLoad(ctx context.Context, s state.Source) {
	f.saved().Load(s)
	s.AfterLoad(func() {
		var ok bool
		if f.files, ok = ctx.Value(CtxFiles{}).(*Files); !ok {
			panic("the checkpoint has rdma_cm files, so it needs --rdmaproxy and a device in the spec")
		}
		f.channel = f.files.Proxy.Restore(f.tombstones, f.watcher.NotifyReadable)
	})
}
