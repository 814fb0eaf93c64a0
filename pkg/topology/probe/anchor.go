package probe

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
)

// Anchors returns, for each device of a Description, the directory in which it will appear again
// after a reload. Each is a detached mount for topology.View.Anchor. The caller closes them, also
// after an error.
func Anchors(netNS string, desc *topology.Description) (anchors []*os.File, err error) {
	owner := new(namespace)
	if desc.Exclusive {
		if owner, err = openNamespace(netNS); err != nil {
			return nil, err
		}
		defer owner.close()
	}
	err = owner.runPrivately(func() error {
		covered := make(map[string]bool)
		for i := range desc.Devices {
			own, err := filepath.EvalSymlinks(hostSys.deviceDir(&desc.Devices[i]))
			if err != nil {
				return err
			}
			dir := filepath.Dir(filepath.Dir(own))
			if !covered[dir] {
				if err := coverTheRest(dir); err != nil {
					return err
				}
			}
			anchor, err := detachedMount(dir)
			if err != nil {
				return err
			}
			covered[dir], anchors = true, append(anchors, anchor)
		}
		return nil
	})
	return anchors, err
}

// coverTheRest hides a directory's other subdirectories, and the files that only root may read. A
// PCI function has its registers and its memory among those.
func coverTheRest(dir string) error {
	list, err := os.ReadDir(dir)
	for _, entry := range list {
		path := filepath.Join(dir, entry.Name())
		switch info, statErr := entry.Info(); {
		case statErr != nil, strings.HasPrefix(entry.Name(), "infiniband"):
		case entry.IsDir():
			err = unix.Mount("none", path, "tmpfs", unix.MS_RDONLY, "")
		case info.Mode().IsRegular() && info.Mode()&0o404 == 0o400:
			err = unix.Mount(os.DevNull, path, "", unix.MS_BIND, "")
		}
		if err != nil && !os.IsNotExist(err) {
			return fmt.Errorf("covering %s: %w", path, err)
		}
		err = nil
	}
	return err
}
