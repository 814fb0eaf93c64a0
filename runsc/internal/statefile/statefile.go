// Package statefile keeps the node's state in directories that runsc writes, and that Sentries read
// through a read-only mount.
package statefile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	gvisorfd "gvisor.dev/gvisor/pkg/fd"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// OpenFlags are those that the Sentry's filter allows for sysfs already.
const OpenFlags = topology.OpenFlags

// ErrDamaged marks a file that no release has written so.
var ErrDamaged = errors.New("it is damaged")

// Read decodes a file of JSON that must have some version.
func Read(dir int, name string, version int, into any) error {
	fd, err := unix.Openat(dir, name, OpenFlags, 0)
	if err != nil {
		return fmt.Errorf("opening %s: %w", name, err)
	}
	// An os.File would make system calls that the Sentry may not.
	file := gvisorfd.New(fd)
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(file)
	var header struct{ Version int }
	switch err = cmp.Or(err, json.Unmarshal(text, &header)); {
	case err != nil:
	case header.Version > version:
		return fmt.Errorf("%s has version %d, and this build knows %d; use the newer runsc", name, header.Version, version)
	case header.Version != version:
		err = errors.New("it has no version")
	default:
		err = json.Unmarshal(text, into)
	}
	if err != nil {
		return fmt.Errorf("%s: %w: %w", name, ErrDamaged, err)
	}
	return nil
}

// Make makes a directory if need be. Only root can enter its parent, but a Sentry that runs as
// nobody can read a mount of it.
func Make(path string) error {
	return cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), os.MkdirAll(path, 0o755), os.Chmod(path, 0o755))
}

// Lock makes a directory, and keeps other writers waiting until it is closed. A Sentry may flock
// nothing, so it cannot hold them up.
func Lock(path string) (*os.File, error) {
	if err := Make(path); err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

// Write replaces a file in one step, which outlasts a crash. The caller holds the Lock.
func Write(path string, text []byte) error {
	flush := func(path string) error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		return cmp.Or(file.Sync(), file.Close())
	}
	next := path + ".new"
	if err := cmp.Or(os.WriteFile(next, text, 0o644), os.Chmod(next, 0o644), flush(next)); err != nil {
		return err
	}
	return cmp.Or(os.Rename(next, path), flush(filepath.Dir(path)))
}

// Mount returns a read-only mount of a directory, which leads nowhere else.
func Mount(path string) (*os.File, error) {
	if err := Make(path); err != nil {
		return nil, err
	}
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return nil, &os.PathError{Op: "open_tree", Path: path, Err: err}
	}
	dir := os.NewFile(uintptr(fd), path)
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}
