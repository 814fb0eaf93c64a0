package uverbs

import (
	"context"

	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/state"

	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/internal/hostfile"
)

// A checkpoint holds only revoked files, and nothing of the proxy or of the host.

// StateTypes returns the types that state.Register must know.
func StateTypes() []state.Type {
	return []state.Type{(*deviceFD)(nil), (*eventFD)(nil), (*mapping)(nil), (*identity)(nil), (*blank)(nil)}
}

// CtxRestore is the key of a Restore in the context of a restore.
type CtxRestore struct{}

// Restore is what restored files belong to.
type Restore struct {
	Files *Files
	// Loaded is called when Files.Generation has been.
	Loaded func()
}

func (fd *deviceFD) saved() hostfile.Fields {
	return hostfile.Fields{
		{Name: "vfsfd", Pointer: &fd.vfsfd},
		{Name: "opener", Pointer: &fd.opener},
		{Name: "origin", Pointer: &fd.Device.DriverID},
		{Name: "tombstones", Pointer: &fd.tombstones},
		{Name: "generation", Pointer: &fd.generation},
	}
}

func (*deviceFD) StateTypeName() string { return "rdmaproxy/uverbs.deviceFD" }
func (*deviceFD) StateFields() []string { return new(deviceFD).saved().Names() }

func (fd *deviceFD) StateSave(s state.Sink) {
	fd.tombstones, fd.generation = fd.file.Tombstones(), fd.files.Generation.Load()
	fd.saved().Save(s)
}

func (fd *deviceFD) StateLoad(ctx context.Context, s state.Source) {
	fd.saved().Load(s)
	s.AfterLoad(func() {
		restore, ok := ctx.Value(CtxRestore{}).(Restore)
		if !ok {
			panic("the checkpoint has RDMA device files, so it needs --rdmaproxy and a device in the spec")
		}
		var err error
		if fd.file, err = restore.Files.Proxy.Restore(fd.Device, fd.tombstones); err != nil {
			panic(err)
		}
		fd.files, fd.revoked = restore.Files, true
		fd.files.Generation.Store(fd.generation)
		restore.Loaded()
	})
}

func (fd *eventFD) saved() hostfile.Fields {
	return hostfile.Fields{
		{Name: "vfsfd", Pointer: &fd.vfsfd},
		{Name: "async", Pointer: &fd.async},
		{Name: "watcher", Pointer: &fd.watcher.Queue},
		{Name: "revoked", Pointer: &fd.revoked},
		{Name: "sawFatal", Pointer: &fd.sawFatal},
	}
}

func (*eventFD) StateTypeName() string { return "rdmaproxy/uverbs.eventFD" }
func (*eventFD) StateFields() []string { return new(eventFD).saved().Names() }

func (fd *eventFD) StateSave(s state.Sink) { fd.saved().Save(s) }

func (fd *eventFD) StateLoad(_ context.Context, s state.Source) { fd.saved().Load(s) }

func (m *mapping) saved() hostfile.Fields {
	return hostfile.Fields{
		{Name: "source", Pointer: &m.source},
		{Name: "untracked", Pointer: &m.untracked},
		{Name: "blank", Pointer: &m.blank},
		{Name: "refs", Pointer: &m.refs},
	}
}

func (*mapping) StateTypeName() string { return "rdmaproxy/uverbs.mapping" }
func (*mapping) StateFields() []string { return new(mapping).saved().Names() }

func (m *mapping) StateSave(s state.Sink) { m.saved().Save(s) }

func (m *mapping) StateLoad(_ context.Context, s state.Source) { m.saved().Load(s) }

func (id *identity) saved() hostfile.Fields {
	return hostfile.Fields{
		{Name: "MappingIdentity", Pointer: &id.MappingIdentity},
		{Name: "m", Pointer: &id.m},
	}
}

func (*identity) StateTypeName() string { return "rdmaproxy/uverbs.identity" }
func (*identity) StateFields() []string { return new(identity).saved().Names() }

func (id *identity) StateSave(s state.Sink) { id.saved().Save(s) }

func (id *identity) StateLoad(_ context.Context, s state.Source) { id.saved().Load(s) }

func (b *blank) saved() hostfile.Fields {
	return hostfile.Fields{
		{Name: "pages", Pointer: &b.pages},
	}
}

func (*blank) StateTypeName() string { return "rdmaproxy/uverbs.blank" }
func (*blank) StateFields() []string { return new(blank).saved().Names() }

func (b *blank) StateSave(s state.Sink) { b.saved().Save(s) }

func (b *blank) StateLoad(ctx context.Context, s state.Source) {
	b.saved().Load(s)
	b.file = pgalloc.MemoryFileFromContext(ctx)
}
