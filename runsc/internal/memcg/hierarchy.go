package memcg

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/ratelog"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

const (
	// Unlimited is the room when nothing bounds it.
	Unlimited = math.MaxUint64

	// v1Unlimited is below what cgroup v1 shows for no limit, on any page size.
	v1Unlimited = 1 << 62

	// The last reading of the host's memory serves a need of up to smallNeed, if
	// it is ample times that much.
	smallNeed, ample = 32 << 20, 16
)

// level is one cgroup.
type level struct {
	limitFDs        [2]int
	limitNames      [2]string
	usageFD, statFD int
	inode           uint64
	// limits holds the last values of limitFDs.
	limits [2]atomic.Uint64
}

// Hierarchy is the memory cgroup of the Sentry, its ancestors and the host. It is
// safe for concurrent use. A nil one has no limit.
type Hierarchy struct {
	levels []level
	own    int
	host   host
	// hostLeft is the last reading of its room.
	hostLeft atomic.Uint64
}

// NewHierarchy reads the files that Open returned, through fds, which must stay
// open.
func NewHierarchy(fds []int, layout Layout) (*Hierarchy, error) {
	count := len(layout.Limits)
	if len(fds) != 1+count*filesPerLevel+layout.nodeFiles() || layout.Own < 0 || layout.Own > count {
		return nil, fmt.Errorf("%d files do not describe %d cgroups", len(fds), count)
	}
	h := &Hierarchy{levels: make([]level, count), own: layout.Own, host: host{meminfoFD: fds[0], nodeFDs: make(map[int]int)}}
	if numa := fds[1+count*filesPerLevel:]; len(numa) > 0 {
		h.host.memsFD = numa[0]
		for i, node := range layout.Nodes {
			h.host.nodeFDs[node] = numa[1+i]
		}
	}
	for i := range h.levels {
		l, files := &h.levels[i], fds[1+i*filesPerLevel:]
		l.limitFDs, l.limitNames, l.usageFD, l.statFD = [2]int(files), layout.Limits[i], files[2], files[3]
		if i < len(layout.Inodes) {
			l.inode = layout.Inodes[i]
		}
		l.limits[0].Store(Unlimited)
		l.limits[1].Store(Unlimited)
	}
	h.Refresh()
	return h, nil
}

// Refresh reads the limits again. It returns the sandbox's own memory limit, or 0
// if it has none. That of a cgroup which it shares with others does not count.
func (h *Hierarchy) Refresh() uint64 {
	if h == nil {
		return 0
	}
	// The next Room reads the host's figure anew.
	h.hostLeft.Store(0)
	own := uint64(Unlimited)
	for i := range h.levels {
		l := &h.levels[i]
		for j, fd := range l.limitFDs {
			if limit, err := readBytes(fd); err == nil {
				l.limits[j].Store(limit)
			} else {
				ratelog.Warnf("reading %s: %v", l.limitNames[j], err)
			}
		}
		if limit, _ := l.limit(); i < h.own {
			own = min(own, limit)
		}
	}
	if own == Unlimited {
		return 0
	}
	// A limit of nothing is still a limit.
	return max(own, 1)
}

// Neighbour is another sandbox, as far as the cgroups' own figures overlook it.
type Neighbour struct {
	// Cgroups holds its Layout.Inodes.
	Cgroups []uint64
	// Reserved is what it is about to commit.
	Reserved, PinnedCache uint64
}

// Room returns how much more the sandbox can commit before it is killed or throttled, where
// other sandboxes share the host and some cgroups. pinnedCache bytes of the page cache cannot be
// reclaimed. A result of need or more is only a lower bound.
func (h *Hierarchy) Room(need, pinnedCache uint64, neighbours []Neighbour) pin.Room {
	if h == nil {
		return pin.Room{Bytes: Unlimited}
	}
	room := pin.Room{Bytes: h.hostLeft.Load()}
	taken := pinnedCache
	for _, n := range neighbours {
		taken += n.Reserved + n.PinnedCache
	}
	if need > smallNeed || room.Bytes <= ample*need+taken {
		room = h.host.room()
		h.hostLeft.Store(room.Bytes)
	}
	room.Bytes -= min(room.Bytes, taken)
	for i := range h.levels {
		l := &h.levels[i]
		bound, name := l.limit()
		reserved, cache := uint64(0), pinnedCache
		for _, n := range neighbours {
			if slices.Contains(n.Cgroups, l.inode) {
				reserved, cache = reserved+n.Reserved, cache+n.PinnedCache
			}
		}
		free, soon, err := l.room(bound, need+reserved, cache)
		if bound != Unlimited {
			free -= min(free, reserved)
		}
		if err != nil {
			// To refuse is safe; to guess could get the sandbox killed.
			ratelog.Warnf("reading the memory usage under %s: %v", name, err)
		}
		if free < room.Bytes {
			room = pin.Room{Bytes: free, Soon: soon, Limit: name, Shared: i >= h.own}
		}
	}
	return room
}

// limit returns the lower of the cgroup's limits.
func (l *level) limit() (bytes uint64, name string) {
	hard, high := l.limits[0].Load(), l.limits[1].Load()
	if high < hard {
		return high, l.limitNames[1]
	}
	return hard, l.limitNames[0]
}

func (l *level) room(limit, need, pinnedCache uint64) (now, soon uint64, err error) {
	if limit == Unlimited {
		return Unlimited, 0, nil
	}
	usage, err := readBytes(l.usageFD)
	if err != nil {
		return 0, 0, err
	}
	if room := limit - min(limit, usage); room >= need {
		return room, 0, nil
	}
	// The kernel works much harder for the statistics than for the usage.
	stat := make([]byte, 16<<10)
	n, err := unix.Pread(l.statFD, stat, 0)
	if err != nil {
		return 0, 0, err
	}
	cache, dirty := pageCache(stat[:n])
	cache -= min(cache, pinnedCache)
	without := func(reclaimed uint64) uint64 { return limit - min(limit, usage-min(usage, reclaimed)) }
	// The kernel kills sooner than it waits for a slow disk.
	now = without(cache - min(cache, dirty))
	return now, without(cache) - now, nil
}

// pageCache reads memory.stat. The file LRU lists leave out shmem, which is what
// holds the application's memory. In cgroup v1, only the totals include descendants.
func pageCache(stat []byte) (cache, dirty uint64) {
	if bytes.Contains(stat, []byte("total_active_file ")) {
		return field(stat, "total_active_file") + field(stat, "total_inactive_file"), field(stat, "total_dirty") + field(stat, "total_writeback")
	}
	return field(stat, "active_file") + field(stat, "inactive_file"), field(stat, "file_dirty") + field(stat, "file_writeback")
}
