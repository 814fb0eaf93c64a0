package probe

import (
	"fmt"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	threadNetNS   = "/proc/thread-self/ns/net"
	threadMountNS = "/proc/thread-self/ns/mnt"
)

// namespace is a network namespace. The zero value is the caller's own.
type namespace struct {
	// file is nil for the caller's own namespace.
	file *os.File
}

func openNamespace(path string) (*namespace, error) {
	if path == "" {
		return &namespace{}, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("opening the sandbox's network namespace: %w", err)
	}
	theirs, theirErr := file.Stat()
	ours, ourErr := os.Stat(threadNetNS)
	if theirErr == nil && ourErr == nil && os.SameFile(theirs, ours) {
		return &namespace{}, file.Close()
	}
	return &namespace{file: file}, nil
}

func (ns *namespace) close() {
	if ns.file != nil {
		_ = ns.file.Close()
	}
}

// run calls fn on a thread that is in the namespace, and whose /sys shows it.
func (ns *namespace) run(fn func() error) error {
	if ns.file == nil {
		return fn()
	}
	return ns.runPrivately(fn)
}

// runPrivately is run for an fn whose mounts nobody else must see.
func (ns *namespace) runPrivately(fn func() error) error {
	return onSpareThread(func() error {
		// The thread lives on, and must keep neither namespace alive.
		defer rejoinLater(threadNetNS)()
		defer rejoinLater(threadMountNS)()
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("creating a mount namespace, which needs CAP_SYS_ADMIN: %w", err)
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
			return fmt.Errorf("making mounts private: %w", err)
		}
		if ns.file == nil {
			return fn()
		}
		if err := unix.Setns(int(ns.file.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("entering the sandbox's network namespace: %w", err)
		}
		// A sysfs mount shows the network namespace of whoever made it.
		const flags = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
		if err := unix.Mount("sysfs", string(hostSys), "sysfs", flags, ""); err != nil {
			return fmt.Errorf("mounting sysfs for the sandbox's network namespace: %w", err)
		}
		return fn()
	})
}

// rejoinLater returns a function that takes the thread back to the namespace
// that it is in now. A rootless runsc may lack the right to return. That harms
// nothing, since each job of the spare thread enters its own namespaces.
func rejoinLater(path string) func() {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return func() {}
	}
	return func() {
		_ = unix.Setns(fd, 0)
		_ = unix.Close(fd)
	}
}

// onSpareThread calls fn on a thread that runs nothing else.
func onSpareThread(fn func() error) error {
	result := make(chan error)
	spareThread() <- func() { result <- fn() }
	return <-result
}

// spareThread takes jobs for a thread that never ends. It may be the thread that
// started the Sentry or the gofer, and PR_SET_PDEATHSIG kills those with it.
var spareThread = sync.OnceValue(func() chan<- func() {
	jobs := make(chan func())
	go serveOffMainThread(jobs, make(chan struct{}))
	return jobs
})

func serveOffMainThread(jobs <-chan func(), settled chan struct{}) {
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() {
		// /proc/self shows the main thread's namespaces. Occupy it, so that the
		// next goroutine lands on another.
		go serveOffMainThread(jobs, settled)
		<-settled
		runtime.UnlockOSThread()
		return
	}
	close(settled)
	for job := range jobs {
		job()
	}
}

// detachedMount returns dir as the root of a read-only mount of its own. A
// plain descriptor of dir would lead, through "..", to the host's whole tree.
func detachedMount(dir string) (*os.File, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return nil, fmt.Errorf("cloning the mount of %s, which needs CAP_SYS_ADMIN: %w", dir, err)
	}
	file := os.NewFile(uintptr(fd), dir)
	attr := unix.MountAttr{
		Attr_set:    unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC,
		Propagation: unix.MS_PRIVATE,
	}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("making the mount of %s read-only, which needs Linux 5.12: %w", dir, err)
	}
	return file, nil
}
