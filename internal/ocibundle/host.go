package ocibundle

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Nodes returns the uverbs node of each device, and rdma_cm if the host has it.
func Nodes(devices ...string) (nodes []string, err error) {
	dirs, _ := filepath.Glob("/sys/class/infiniband_verbs/uverbs*")
	for _, device := range devices {
		i := slices.IndexFunc(dirs, func(dir string) bool {
			name, _ := os.ReadFile(filepath.Join(dir, "ibdev"))
			return strings.TrimSpace(string(name)) == device
		})
		if i < 0 {
			return nil, fmt.Errorf("%s has no verbs device; run `modprobe ib_uverbs`", device)
		}
		nodes = append(nodes, "/dev/infiniband/"+filepath.Base(dirs[i]))
	}
	const cmNode = "/dev/infiniband/rdma_cm"
	if _, err := os.Stat(cmNode); err == nil {
		nodes = append(nodes, cmNode)
	}
	return nodes, nil
}

// TCPTables returns what Listens needs, for this process's network.
func TCPTables() string {
	v4, _ := os.ReadFile("/proc/net/tcp")
	v6, _ := os.ReadFile("/proc/net/tcp6")
	return string(v4) + string(v6)
}

// Listens reports whether a server has opened port. Connecting to find out would use up
// perftest's only connection.
func Listens(tables string, port int) bool {
	const stateListen = "0A"
	return regexp.MustCompile(fmt.Sprintf(`:%04X 0+:0000 %s `, port, stateListen)).MatchString(tables)
}
