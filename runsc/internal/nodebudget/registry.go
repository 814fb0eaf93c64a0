package nodebudget

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// Registry is runsc's hold on the directory. Others wait in Open until it is closed.
type Registry struct {
	dir        *os.File
	index      index
	generation *record
}

// Open makes the directory if need be, and forgets the sandboxes that have ended.
func Open(path string) (*Registry, error) {
	// The Sentry may run as nobody, and gets a mount of the inner directory.
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.MkdirAll(path, 0o755), os.Chmod(path, 0o755)); err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	r := &Registry{dir: dir}
	if err := r.load(); err != nil {
		r.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

func (r *Registry) fd() int { return int(r.dir.Fd()) }

func (r *Registry) load() (err error) {
	// A Sentry may flock nothing, so it cannot take this.
	if err := unix.Flock(r.fd(), unix.LOCK_EX); err != nil {
		return err
	}
	file, err := r.create(generationName)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if r.generation, err = mapRecord(int(file.Fd()), unix.PROT_READ|unix.PROT_WRITE); err != nil {
		return err
	}
	if r.index, err = readIndex(r.fd()); err != nil {
		return err
	}
	r.index.Sandboxes = slices.DeleteFunc(r.index.Sandboxes, func(e Entry) bool {
		ended := !isAlive(r.fd(), e.Record)
		if ended {
			_ = unix.Unlinkat(r.fd(), e.Record, 0)
		}
		return ended
	})
	return nil
}

// create opens a record for writing. Its page is allocated now, since a full file
// system must not fault a Sentry later.
func (r *Registry) create(name string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(r.dir.Name(), name), os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(file.Chmod(0o644), unix.Fallocate(int(file.Fd()), 0, 0, int64(recordSize))); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// Close lets others open the registry.
func (r *Registry) Close() {
	r.generation.unmap()
	_ = r.dir.Close()
}

func (r *Registry) save() error {
	data, err := json.Marshal(r.index)
	if err != nil {
		return err
	}
	path := filepath.Join(r.dir.Name(), indexName)
	if err := errors.Join(os.WriteFile(path+".new", data, 0o644), os.Chmod(path+".new", 0o644)); err != nil {
		return err
	}
	if err := os.Rename(path+".new", path); err != nil {
		return err
	}
	r.generation.pinned.Add(1)
	return nil
}

// Add enters a sandbox. It returns the record's name and the files for Join, given
// a directory that shows the registry's read-only.
func (r *Registry) Add(e Entry, readOnly int) (name string, lock, writable *os.File, err error) {
	e.Record = fmt.Sprint("record-", r.generation.pinned.Add(1))
	if writable, err = r.create(e.Record); err != nil {
		return "", nil, nil, err
	}
	fd, err := unix.Openat(readOnly, e.Record, openFlags, 0)
	if err == nil {
		lock = os.NewFile(uintptr(fd), e.Record)
		err = unix.FcntlFlock(lock.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK})
	}
	if err == nil {
		r.index.Sandboxes = append(r.index.Sandboxes, e)
		err = r.save()
	}
	if err != nil {
		_, _, _ = lock.Close(), writable.Close(), os.Remove(writable.Name())
		return "", nil, nil, err
	}
	return e.Record, lock, writable, nil
}

// Raise lifts a sandbox's cap to its budget under a memory limit, which may be zero.
// A cap never falls, since what is pinned stays pinned.
func (r *Registry) Raise(root, sandbox string, memoryLimit uint64) error {
	for i := range r.index.Sandboxes {
		e := &r.index.Sandboxes[i]
		if budget := e.Budget(memoryLimit); e.Root == root && e.Sandbox == sandbox && budget > e.Cap {
			e.Cap = budget
			if err := r.save(); err != nil {
				return err
			}
		}
	}
	return nil
}

// Use is a living sandbox's part of the budget.
type Use struct {
	Entry
	Pinned uint64
}

// Read returns the sandboxes that are alive. It changes nothing, and waits for nobody.
func Read(path string) ([]Use, error) {
	dir, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer func() { _ = unix.Close(dir) }()
	i, err := readIndex(dir)
	var uses []Use
	for _, e := range i.Sandboxes {
		if isAlive(dir, e.Record) {
			o := other{Entry: e}
			o.record, _ = openRecord(dir, e.Record)
			pinned, _ := o.pinned()
			uses = append(uses, Use{e, pinned})
			o.record.unmap()
		}
	}
	return uses, err
}
