package sysfs

import (
	"context"
	"sync"

	"gvisor.dev/gvisor/pkg/state"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// gVisor's generator of these methods is not part of its Go module.

// RegisterState makes this package's types known to state.Register, once.
var RegisterState = sync.OnceFunc(func() {
	for _, t := range []state.Type{(*overlay)(nil), (*place)(nil), (*dir)(nil), (*file)(nil)} {
		state.Register(t)
	}
})

// ctxViews is the key of the *topology.Views in the context of a restore.
type ctxViews struct{}

func (*overlay) StateTypeName() string { return "rdmaproxy/sysfs.overlay" }
func (*overlay) StateFields() []string { return []string{"containerName", "devMinor"} }

func (o *overlay) StateSave(s state.Sink) {
	s.Save(0, &o.containerName)
	s.Save(1, &o.devMinor)
}

func (o *overlay) StateLoad(ctx context.Context, s state.Source) {
	var ok bool
	if o.views, ok = ctx.Value(ctxViews{}).(*topology.Views); !ok {
		o.views = new(topology.Views)
	}
	s.Load(0, &o.containerName)
	s.Load(1, &o.devMinor)
}

func (*place) StateTypeName() string { return "rdmaproxy/sysfs.place" }
func (*place) StateFields() []string { return []string{"overlay", "path"} }

func (p *place) StateSave(s state.Sink) {
	s.Save(0, &p.overlay)
	s.Save(1, &p.path)
}

func (p *place) StateLoad(_ context.Context, s state.Source) {
	s.Load(0, &p.overlay)
	s.Load(1, &p.path)
}

func (*dir) StateTypeName() string { return "rdmaproxy/sysfs.dir" }
func (*dir) StateFields() []string { return []string{"Inode", "place"} }

func (d *dir) StateSave(s state.Sink) {
	s.Save(0, &d.Inode)
	s.Save(1, &d.place)
}

func (d *dir) StateLoad(_ context.Context, s state.Source) {
	s.Load(0, &d.Inode)
	s.Load(1, &d.place)
}

func (*file) StateTypeName() string { return "rdmaproxy/sysfs.file" }
func (*file) StateFields() []string { return []string{"DynamicBytesFile"} }

func (f *file) StateSave(s state.Sink) { s.Save(0, &f.DynamicBytesFile) }

func (f *file) StateLoad(_ context.Context, s state.Source) { s.Load(0, &f.DynamicBytesFile) }
