package host

import (
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology/probe"
)

// openNodeDir returns a directory, mounted nowhere, through which the Sentry can
// open nodes and nothing else.
//
// The Sentry cannot leave the opening to the gofer. The host checks a uverbs
// device against its opener's network namespace, and takes writes to rdma_cm
// only with its opener's credentials.
func openNodeDir(nodes []probe.Node) (*os.File, error) {
	dir, err := makeNodeDir(nodes)
	if errors.Is(err, unix.EPERM) {
		// In a user namespace, runsc cannot make nodes. Nor can the host's
		// directory give the Sentry more than its user has anyway.
		dir, err = unix.OpenTree(unix.AT_FDCWD, topology.DevDir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	}
	if err != nil {
		return nil, fmt.Errorf("mounting the container's RDMA device nodes, which needs CAP_SYS_ADMIN: %w", err)
	}
	return os.NewFile(uintptr(dir), topology.DevDir), nil
}

// makeNodeDir returns the root of a new, read-only tmpfs that holds nodes.
func makeNodeDir(nodes []probe.Node) (int, error) {
	fs, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer func() { _ = unix.Close(fs) }()
	if err := unix.FsconfigCreate(fs); err != nil {
		return -1, err
	}
	dir, err := unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC)
	if err != nil {
		return -1, err
	}
	if err := fillNodeDir(fs, dir, nodes); err != nil {
		_ = unix.Close(dir)
		return -1, err
	}
	return dir, nil
}

func fillNodeDir(fs, dir int, nodes []probe.Node) error {
	for _, node := range nodes {
		name := path.Base(node.Path)
		if err := unix.Mknodat(dir, name, unix.S_IFCHR, int(unix.Mkdev(node.Major, node.Minor))); err != nil {
			return err
		}
		// The Sentry may run as nobody. It applies the spec's modes itself.
		if err := unix.Fchmodat(dir, name, 0o666, 0); err != nil {
			return err
		}
	}
	if err := unix.FsconfigSetFlag(fs, "ro"); err != nil {
		return err
	}
	return unix.FsconfigReconfigure(fs)
}
