package sysfs

import (
	"bytes"
	"hash/fnv"
	"path"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// place is a path in an overlay, relative to /sys.
type place struct {
	overlay *overlay
	path    string
}

func (p *place) child(name string) place { return place{p.overlay, path.Join(p.path, name)} }

// ino returns an inode number that is the same at each lookup, and far above
// those that gVisor counts out.
func (p *place) ino() uint64 {
	h := fnv.New64a()
	h.Write([]byte(p.path))
	return h.Sum64()>>2 | 1<<62
}

// Generate implements vfs.DynamicBytesSource.Generate.
func (p *place) Generate(ctx context.Context, buf *bytes.Buffer) error {
	n := p.overlay.find(ctx, p.path)
	if n == nil || n.read == nil {
		return linuxerr.ENODEV
	}
	contents, err := n.read()
	buf.WriteString(contents)
	return err
}

// dir is a directory with the entries of the embedded inode, and those of the
// overlay that it lacks. The embedded inode is gVisor's directory of that path
// or, where there is none, an empty one.
type dir struct {
	kernfs.Inode
	place place
}

// Lookup implements kernfs.Inode.Lookup.
func (d *dir) Lookup(ctx context.Context, name string) (kernfs.Inode, error) {
	at := d.place.child(name)
	n := at.overlay.find(ctx, at.path)
	if n == nil || !n.replaces {
		lower, err := d.Inode.Lookup(ctx, name)
		switch {
		case n == nil, err == nil && !lower.Mode().IsDir():
			return lower, err
		case err == nil:
			return &dir{Inode: lower, place: at}, nil
		}
	}

	creds := &auth.Credentials{EffectiveKUID: d.UID(), EffectiveKGID: d.GID()}
	minor := at.overlay.devMinor
	switch n.fileType() {
	case linux.ModeRegular:
		f := &file{}
		f.Init(ctx, creds, linux.UNNAMED_MAJOR, minor, at.ino(), &at, 0o444)
		return f, nil
	case linux.ModeSymlink:
		return kernfs.NewStaticSymlink(ctx, creds, linux.UNNAMED_MAJOR, minor, at.ino(), n.target), nil
	default:
		opts := kernfs.GenericDirectoryFDOptions{SeekEnd: kernfs.SeekEndZero}
		return &dir{Inode: kernfs.NewStaticDir(ctx, creds, linux.UNNAMED_MAJOR, minor, at.ino(), 0o755, nil, opts), place: at}, nil
	}
}

// IterDirents implements kernfs.Inode.IterDirents. kernfs has listed the
// embedded inode's entries already, and relOffset counts from after them.
func (d *dir) IterDirents(ctx context.Context, _ *vfs.Mount, cb vfs.IterDirentsCallback, offset, relOffset int64) (int64, error) {
	n := d.place.overlay.find(ctx, d.place.path)
	if n == nil {
		return offset, nil
	}
	for _, name := range n.names() {
		if d.hides(ctx, name) {
			continue
		}
		if relOffset > 0 {
			relOffset--
			continue
		}
		at := d.place.child(name)
		if err := cb.Handle(vfs.Dirent{Name: name, Type: n.child(name).fileType().DirentType(), Ino: at.ino(), NextOff: offset + 1}); err != nil {
			return offset, err
		}
		offset++
	}
	return offset, nil
}

// hides reports whether the embedded inode has an entry called name.
//
// It read-locks the embedded inode's children, which kernfs may have done
// already. That cannot deadlock: no writer comes while a task runs.
func (d *dir) hides(ctx context.Context, name string) bool {
	lower, err := d.Inode.Lookup(ctx, name)
	if err == nil {
		lower.DecRef(ctx)
	}
	return err == nil
}

// Stat implements kernfs.Inode.Stat.
func (d *dir) Stat(ctx context.Context, fs *vfs.Filesystem, opts vfs.StatOptions) (linux.Statx, error) {
	stat, err := d.Inode.Stat(ctx, fs, opts)
	// This tells a program that walks the tree not to count subdirectories.
	stat.Nlink = 1
	return stat, err
}

// StatFS implements kernfs.Inode.StatFS.
func (*dir) StatFS(context.Context, *vfs.Filesystem) (linux.Statfs, error) {
	return vfs.GenericStatFS(linux.SYSFS_MAGIC), nil
}

// file is a read-only attribute.
type file struct {
	kernfs.DynamicBytesFile
}

// StatFS implements kernfs.Inode.StatFS.
func (*file) StatFS(context.Context, *vfs.Filesystem) (linux.Statfs, error) {
	return vfs.GenericStatFS(linux.SYSFS_MAGIC), nil
}
