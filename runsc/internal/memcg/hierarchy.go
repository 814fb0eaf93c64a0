package memcg

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/log"
)

const (
	// Unlimited is the room when no cgroup has a limit.
	Unlimited = math.MaxUint64

	// v1Unlimited is below what cgroup v1 shows for no limit, on any page size.
	v1Unlimited = 1 << 62

	// limitMaxAge bounds how long Room can miss a change of limit that nobody
	// announced.
	limitMaxAge = time.Second

	// The Sentry releases freed pages in the background. Room waits for that as
	// long as usage keeps falling, in at most releaseWaits steps.
	releaseWait  = 5 * time.Millisecond
	releaseWaits = 100
)

var readErrors = log.BasicRateLimitedLogger(time.Minute)

// level is one cgroup.
type level struct {
	limitFD, usageFD, statFD int
	// limit is the last value of limitFD.
	limit atomic.Uint64
}

// Hierarchy is the memory cgroup of the Sentry and its ancestors. It is safe for
// concurrent use. The zero value has no limit.
type Hierarchy struct {
	levels []level
	// own is the number of levels, from the first, that hold only this sandbox.
	own     int
	created time.Time
	// limitsRead is the time from created to the last reading of the limits.
	limitsRead atomic.Int64
}

// NewHierarchy reads the files that Open returned, through fds, which must stay
// open.
func NewHierarchy(fds []int, own int) (*Hierarchy, error) {
	count := len(fds) / filesPerLevel
	if len(fds)%filesPerLevel != 0 || own < 0 || own > count {
		return nil, fmt.Errorf("%d files do not describe %d or more cgroups", len(fds), own)
	}
	h := &Hierarchy{levels: make([]level, count), own: own, created: time.Now()}
	for i := range h.levels {
		l, files := &h.levels[i], fds[i*filesPerLevel:]
		l.limitFD, l.usageFD, l.statFD = files[0], files[1], files[2]
		l.limit.Store(Unlimited)
	}
	h.readLimits()
	return h, nil
}

// Limit reads the sandbox's own memory limit, or 0 if it has none. The limit of
// a cgroup that it shares with other sandboxes does not count.
func (h *Hierarchy) Limit() uint64 {
	h.readLimits()
	limit := uint64(Unlimited)
	for i := range h.own {
		limit = min(limit, h.levels[i].limit.Load())
	}
	if limit == Unlimited {
		return 0
	}
	return limit
}

func (h *Hierarchy) readLimits() {
	h.limitsRead.Store(int64(time.Since(h.created)))
	for i := range h.levels {
		l := &h.levels[i]
		limit, err := readBytes(l.limitFD)
		if err != nil {
			readErrors.Warningf("rdmaproxy: reading a cgroup's memory limit: %v", err)
			continue
		}
		l.limit.Store(limit)
	}
}

// Room returns how many more bytes the sandbox can commit before it meets the
// limit of any of its cgroups. It stops looking once it has found need bytes, so
// a result of need or more is only a lower bound.
func (h *Hierarchy) Room(need uint64) uint64 {
	if time.Since(h.created) > time.Duration(h.limitsRead.Load())+limitMaxAge {
		h.readLimits()
	}
	room := h.room(need)
	if room >= need {
		return room
	}
	h.readLimits()
	for range releaseWaits {
		time.Sleep(releaseWait)
		before := room
		if room = h.room(need); room >= need || room <= before {
			break
		}
	}
	return room
}

func (h *Hierarchy) room(need uint64) uint64 {
	room := uint64(Unlimited)
	for i := range h.levels {
		free, err := h.levels[i].room(need)
		if err != nil {
			// To refuse is safe; to guess could get the sandbox killed.
			readErrors.Warningf("rdmaproxy: reading a cgroup's memory usage: %v", err)
		}
		room = min(room, free)
	}
	return room
}

func (l *level) room(need uint64) (uint64, error) {
	limit := l.limit.Load()
	if limit == Unlimited {
		return Unlimited, nil
	}
	usage, err := readBytes(l.usageFD)
	if err != nil {
		return 0, err
	}
	if room := limit - min(limit, usage); room >= need {
		return room, nil
	}
	// The kernel works much harder for the statistics than for the usage.
	stat := make([]byte, 16<<10)
	n, err := unix.Pread(l.statFD, stat, 0)
	if err != nil {
		return 0, err
	}
	usage -= min(usage, reclaimable(stat[:n]))
	return limit - min(limit, usage), nil
}

// reclaimable returns the page cache in memory.stat. The file LRU lists leave
// out shmem, which is what holds the application's memory.
func reclaimable(stat []byte) uint64 {
	keys := []string{"active_file", "inactive_file"}
	if bytes.Contains(stat, []byte("total_active_file ")) {
		// In cgroup v1, only these include the descendants.
		keys = []string{"total_active_file", "total_inactive_file"}
	}
	var total uint64
	for line := range bytes.Lines(stat) {
		key, value, _ := bytes.Cut(bytes.TrimSpace(line), []byte(" "))
		if !slices.Contains(keys, string(key)) {
			continue
		}
		if n, err := strconv.ParseUint(string(value), 10, 63); err == nil {
			total += n
		}
	}
	return total
}

// readBytes reads a file that holds one amount of memory.
func readBytes(fd int) (uint64, error) {
	var buf [24]byte
	n, err := unix.Pread(fd, buf[:], 0)
	if err != nil {
		return 0, err
	}
	text := string(bytes.TrimSpace(buf[:n]))
	if text == "max" {
		return Unlimited, nil
	}
	value, err := strconv.ParseUint(text, 10, 64)
	if value >= v1Unlimited {
		value = Unlimited
	}
	return value, err
}
