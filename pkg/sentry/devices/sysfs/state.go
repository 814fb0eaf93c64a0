package sysfs

import (
	"context"

	"gvisor.dev/gvisor/pkg/state"
)

// gVisor's generator of these methods is not part of its Go module.

func init() {
	state.Register((*overlay)(nil))
	state.Register((*place)(nil))
	state.Register((*dir)(nil))
	state.Register((*file)(nil))
}

func (*overlay) StateTypeName() string { return "rdmaproxy/sysfs.overlay" }
func (*overlay) StateFields() []string { return []string{"containerName", "devMinor"} }

func (o *overlay) StateSave(s state.Sink) {
	s.Save(0, &o.containerName)
	s.Save(1, &o.devMinor)
}

func (o *overlay) StateLoad(_ context.Context, s state.Source) {
	o.views = installed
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
