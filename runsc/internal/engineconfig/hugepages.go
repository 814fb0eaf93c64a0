package engineconfig

import (
	"path/filepath"
	"strings"
)

const hugePagesDir = "/sys/kernel/mm/transparent_hugepage/"

// HugePageSettings are the files and values with which gVisor uses transparent huge pages.
var HugePageSettings = [][2]string{{hugePagesDir + "shmem_enabled", "advise"}, {hugePagesDir + "defrag", "defer"}}

// HugePages returns the file that has systemd apply those at each boot.
func HugePages(root string) (*File, error) {
	f, err := readFile(filepath.Join(root, "/etc/tmpfiles.d/rdmaproxy.conf"))
	if err != nil {
		return nil, err
	}
	lines := []string{"# Written by `runsc rdma configure --huge-pages`, format 1."}
	for _, s := range HugePageSettings {
		lines = append(lines, "w "+s[0]+" - - - - "+s[1])
	}
	f.text = strings.Join(lines, "\n") + "\n"
	return f, nil
}
