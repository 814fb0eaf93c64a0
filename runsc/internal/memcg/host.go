package memcg

import (
	"bytes"
	"fmt"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/bitmap"

	"github.com/rdmaproxy/rdmaproxy/internal/ratelog"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

// The host, and each of its NUMA nodes, keeps one part in hostReserve of its memory for everyone else.
const hostReserve = 64

// host holds the files that tell what the machine has left.
type host struct {
	meminfoFD int
	// memsFD is the cpuset's list of nodes, and nodeFDs holds each node's meminfo. A host with one
	// node has neither.
	memsFD  int
	nodeFDs map[int]int
}

func (h *host) room() pin.Room {
	var text [2048]byte
	n, err := unix.Pread(h.meminfoFD, text[:], 0)
	if err != nil {
		ratelog.Warnf("reading the host's available memory: %v", err)
		n = 0
	}
	room := roomIn(text[:n], "", "MemAvailable:")
	room.Limit = "the host's available memory"
	if confined, ok := h.cpusetRoom(); ok && confined.Bytes < room.Bytes {
		return confined
	}
	return room
}

// cpusetRoom reports false unless the cpuset leaves out a node. The kernel kills within a cpuset,
// whatever the other nodes have.
func (h *host) cpusetRoom() (pin.Room, bool) {
	if len(h.nodeFDs) == 0 {
		return pin.Room{}, false
	}
	var text [2048]byte
	n, _ := unix.Pread(h.memsFD, text[:], 0)
	list := string(bytes.TrimSpace(text[:max(n, 0)]))
	nodes, err := bitmap.ParseList(list, maxNodes)
	if err != nil || nodes.IsEmpty() || int(nodes.GetNumOnes()) == len(h.nodeFDs) {
		return pin.Room{}, false
	}
	room := pin.Room{Limit: "the free memory of the NUMA nodes in cpuset.mems (" + list + ")", Shared: true}
	for _, node := range nodes.ToSlice() {
		if fd, ok := h.nodeFDs[int(node)]; ok {
			n, _ := unix.Pread(fd, text[:], 0)
			part := roomIn(text[:max(n, 0)], fmt.Sprintf("Node %d ", node), "MemFree:", "Active(file):", "Inactive(file):")
			room.Bytes, room.Soon = room.Bytes+part.Bytes, room.Soon+part.Soon
		}
	}
	return room, true
}

// roomIn reads a meminfo, whose lines start with prefix. The keys add up to what is available,
// and count dirty pages although those may take long to reach the disk.
func roomIn(meminfo []byte, prefix string, keys ...string) pin.Room {
	sum := func(keys ...string) (bytes uint64) {
		for _, key := range keys {
			bytes += field(meminfo, prefix+key) << 10
		}
		return bytes
	}
	left := sum(keys...)
	left -= min(left, sum("MemTotal:")/hostReserve)
	dirty := min(left, sum("Dirty:", "Writeback:"))
	return pin.Room{Bytes: left - dirty, Soon: dirty, Shared: true}
}
