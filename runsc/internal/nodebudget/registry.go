package nodebudget

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/statefile"
)

const recordPrefix = "record-"

// Registry is runsc's hold on the directory. Others wait in Open until it is closed.
type Registry struct {
	dir        *os.File
	index      index
	generation *record
}

// Open makes the directory if need be. It forgets the sandboxes that have ended, and those whose
// files are damaged.
func Open(path string) (*Registry, error) {
	dir, err := statefile.Lock(path)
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
	if r.index, err = readIndex(r.fd()); err != nil {
		return err
	}
	if unix.Faccessat(r.fd(), generationName, unix.F_OK, 0) != nil {
		// Those who have mapped an earlier file would never hear of a change.
		r.index = index{Version: version, Partial: true}
	}
	file, err := r.create(generationName)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if r.generation, err = mapRecord(int(file.Fd()), unix.PROT_READ|unix.PROT_WRITE); err != nil {
		return err
	}
	// No generation, and so no record's name, may come twice.
	r.generation.pinned.CompareAndSwap(0, uint64(time.Now().UnixNano()))
	r.index.Sandboxes = slices.DeleteFunc(r.index.Sandboxes, func(e Entry) bool {
		broken := !isWhole(r.fd(), e.Record)
		r.index.Partial = r.index.Partial || broken
		return broken || !isAlive(r.fd(), e.Record)
	})
	return nil
}

func isWhole(dir int, name string) bool {
	var stat unix.Stat_t
	return unix.Fstatat(dir, name, &stat, 0) == nil && stat.Size >= int64(recordSize)
}

// Partial reports whether a running sandbox may be missing. The members then refuse all pins
// until the caller has entered those, and has called Complete.
func (r *Registry) Partial() bool { return r.index.Partial }

// Complete says that no sandbox is missing.
func (r *Registry) Complete() error {
	r.index.Partial = false
	return r.save()
}

// Has reports whether a sandbox is entered.
func (r *Registry) Has(root, sandbox string) bool {
	return slices.ContainsFunc(r.index.Sandboxes, func(e Entry) bool { return e.Root == root && e.Sandbox == sandbox })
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
	if err := statefile.Write(filepath.Join(r.dir.Name(), indexName), data); err != nil {
		return err
	}
	r.generation.pinned.Add(1)
	records, _ := filepath.Glob(filepath.Join(r.dir.Name(), recordPrefix+"*"))
	for _, path := range records {
		if !slices.ContainsFunc(r.index.Sandboxes, func(e Entry) bool { return e.Record == filepath.Base(path) }) {
			_ = os.Remove(path)
		}
	}
	return nil
}

// Add enters a sandbox. It returns the record's name and the files for Join, given
// a directory that shows the registry's read-only.
func (r *Registry) Add(e Entry, readOnly int) (name string, lock, writable *os.File, err error) {
	e.Record = fmt.Sprint(recordPrefix, r.generation.pinned.Add(1))
	if writable, err = r.create(e.Record); err != nil {
		return "", nil, nil, err
	}
	fd, err := unix.Openat(readOnly, e.Record, statefile.OpenFlags, 0)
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

// Audit holds what a sandbox claims against its memory limit, which may be zero. A Sentry
// that has been taken over could otherwise keep the whole budget from the others for good.
func (r *Registry) Audit(u Use, memoryLimit uint64) (distrusted bool, err error) {
	i := slices.IndexFunc(r.index.Sandboxes, func(e Entry) bool { return e.Record == u.Record })
	if i < 0 {
		return false, nil
	}
	e := &r.index.Sandboxes[i]
	before := [2]uint64{e.Vouched, e.Cap}
	// The limit may have been higher since the last audit, but never falls below what is pinned.
	e.Vouched = max(e.Vouched, e.Budget(memoryLimit), min(u.Claimed, memoryLimit))
	e.Distrusted = e.Distrusted || u.Claimed > e.Vouched
	if e.Cap = e.Most(); e.Distrusted {
		e.Cap = min(e.Cap, e.Vouched)
	}
	if before == [2]uint64{e.Vouched, e.Cap} {
		return false, nil
	}
	return e.Distrusted, r.save()
}

// Use is a living sandbox's part of the budget.
type Use struct {
	Entry
	// Pinned is what the others believe of what it claims.
	Pinned, Claimed uint64
}

// InDoubt reports whether an Audit could change anything.
func (u Use) InDoubt() bool { return u.Claimed > u.Vouched || u.Cap < u.Most() }

// Read returns the sandboxes that are alive. It changes nothing, and waits for nobody. With
// ErrDamaged it returns those that it can.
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
			r, _ := openRecord(dir, e.Record)
			capped, uncapped := other{Entry: e, record: r}, other{Entry: Entry{Cap: math.MaxUint64}, record: r}
			readAll([]*other{&capped, &uncapped})
			uses = append(uses, Use{e, capped.granted, uncapped.wanted})
			r.unmap()
		}
		i.Partial = i.Partial || !isWhole(dir, e.Record)
	}
	if err == nil && (i.Partial || !isWhole(dir, generationName)) {
		err = ErrDamaged
	}
	return uses, err
}
