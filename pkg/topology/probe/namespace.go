package probe

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

const threadNetNS = "/proc/thread-self/ns/net"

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
	return onSpareThread(func() error {
		if err := unix.Setns(int(ns.file.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("entering the sandbox's network namespace: %w", err)
		}
		// A sysfs mount shows the network namespace of whoever made it.
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("creating a mount namespace: %w", err)
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
			return fmt.Errorf("making mounts private: %w", err)
		}
		const flags = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
		if err := unix.Mount("sysfs", string(hostSys), "sysfs", flags, ""); err != nil {
			return fmt.Errorf("mounting sysfs for the sandbox's network namespace: %w", err)
		}
		return fn()
	})
}

// onSpareThread calls fn on a thread that ends with it.
func onSpareThread(fn func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			result <- fn()
			return
		}
		// The main thread never ends, and /proc/self shows its namespaces.
		// Occupy it, so that the next goroutine lands on another.
		defer runtime.UnlockOSThread()
		result <- onSpareThread(fn)
	}()
	return <-result
}

// detachedMount returns dir as the root of a read-only mount of its own. A
// plain descriptor of dir would lead, through "..", to the host's whole tree.
func detachedMount(dir string) (*os.File, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("cloning the mount of %s, which needs CAP_SYS_ADMIN: %w", dir, err)
	}
	file := os.NewFile(uintptr(fd), dir)
	attr := unix.MountAttr{
		Attr_set:    unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC,
		Propagation: unix.MS_PRIVATE,
	}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &attr); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("making the mount of %s read-only, which needs Linux 5.12: %w", dir, err)
	}
	return file, nil
}
