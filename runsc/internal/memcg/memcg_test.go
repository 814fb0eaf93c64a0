package memcg

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

const mib = 1 << 20

// writeCgroup writes a cgroup's files, in place, for cgroup version 1 or 2. A
// limit of 0 is none.
func writeCgroup(t *testing.T, version int, dir string, limit, usage, cache uint64) {
	names, limitText := fileNames[0], "max\n"
	stat := fmt.Sprintf("anon 1\nfile %d\nshmem %d\ninactive_file %d\nactive_file %d\n", usage, usage-cache, cache/2, cache/2)
	if version == 1 {
		names, limitText = fileNames[1], "9223372036854771712\n"
		stat = fmt.Sprintf("inactive_file 4096\nactive_file 4096\ntotal_inactive_file %d\ntotal_active_file %d\n", cache/2, cache/2)
	}
	if limit != 0 {
		limitText = fmt.Sprintln(limit)
	}
	require.NoError(t, os.MkdirAll(dir, 0o755))
	for i, text := range []string{limitText, map[int]string{1: limitText, 2: "max\n"}[version], fmt.Sprintln(usage), stat} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, names[i]), []byte(text), 0o644))
	}
}

// writeHost describes a host that has so much left, beyond its reserve.
func writeHost(t *testing.T, root string, left uint64) {
	text := fmt.Sprintf("MemTotal:       %d kB\nMemFree:          1 kB\nMemAvailable:   %d kB\n", hostReserve<<20, (left+1<<30)>>10)
	require.NoError(t, os.WriteFile(root+"/meminfo", []byte(text), 0o644))
}

func room(h *Hierarchy, need uint64) uint64 {
	return h.Room(need, 0, nil).Bytes
}

func open(t *testing.T, root, dir string, depth int) *Hierarchy {
	writeHost(t, root, 1<<40)
	files, layout, err := Open(root+"/meminfo", root, dir, depth)
	require.NoError(t, err)
	numa, err := layout.OpenNodes(root+"/nodes", root, "0::"+strings.TrimPrefix(dir, root))
	require.NoError(t, err)
	files = append(files, numa...)
	t.Cleanup(func() { closeAll(files) })
	var fds []int
	for _, f := range files {
		fds = append(fds, int(f.Fd()))
	}
	h, err := NewHierarchy(fds, layout)
	require.NoError(t, err)
	return h
}

func TestPod(t *testing.T) {
	for _, version := range []int{1, 2} {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			root := t.TempDir()
			node, pod, pause := root+"/kubepods", root+"/kubepods/pod", root+"/kubepods/pod/pause"
			writeCgroup(t, version, node, 4096*mib, 1024*mib, 0)
			writeCgroup(t, version, pod, 512*mib, 400*mib, 160*mib)
			writeCgroup(t, version, pause, 0, 400*mib, 160*mib)
			h := open(t, root, pause, 2)

			require.EqualValues(t, 512*mib, h.Refresh())
			require.GreaterOrEqual(t, room(h, mib), uint64(mib))
			require.EqualValues(t, 272*mib, room(h, 200*mib), "page cache is room")
			require.EqualValues(t, 272*mib, room(h, 300*mib), "shmem is not")

			writeCgroup(t, version, node, 4096*mib, 4096*mib, 0)
			require.Zero(t, room(h, mib), "a full ancestor leaves no room")

			writeCgroup(t, version, pod, 0, 400*mib, 0)
			require.Zero(t, h.Refresh(), "the node's limit is not the pod's")
		})
	}
}

func TestRoomNamesItsLimit(t *testing.T) {
	root := t.TempDir()
	writeCgroup(t, 2, root+"/pod", 0, 100*mib, 0)
	writeCgroup(t, 2, root+"/pod/c", 512*mib, 100*mib, 60*mib)
	h := open(t, root, root+"/pod/c", 1)
	requireRoom := func(pinnedCache, want uint64, limit string) {
		t.Helper()
		h.Refresh()
		left := h.Room(1<<30, pinnedCache, nil)
		require.Equal(t, fmt.Sprint(want, " ", limit), fmt.Sprint(left.Bytes, " ", left.Limit))
	}
	requireRoom(0, 472*mib, root+"/pod/c/memory.max")
	requireRoom(50*mib, 422*mib, root+"/pod/c/memory.max")

	require.NoError(t, os.WriteFile(root+"/pod/c/memory.high", fmt.Appendln(nil, 256*mib), 0o644))
	requireRoom(0, 216*mib, root+"/pod/c/memory.high")
	require.NoError(t, os.WriteFile(root+"/pod/memory.high", fmt.Appendln(nil, 128*mib), 0o644))
	requireRoom(0, 28*mib, root+"/pod/memory.high")
	require.EqualValues(t, 256*mib, h.Refresh())

	writeHost(t, root, 20*mib)
	requireRoom(8*mib, 12*mib, "the host's available memory")
}

func TestUnreadableUsageLeavesNoRoom(t *testing.T) {
	root := t.TempDir()
	writeCgroup(t, 2, root+"/c", 128*mib, mib, 0)
	h := open(t, root, root+"/c", 1)
	require.NoError(t, os.WriteFile(root+"/c/memory.current", []byte("junk"), 0o644))
	require.Zero(t, room(h, 1))
}

func TestNoMemoryController(t *testing.T) {
	root := t.TempDir()
	for _, h := range []*Hierarchy{open(t, root, root+"/a/b", 2), nil} {
		require.Zero(t, h.Refresh())
		require.GreaterOrEqual(t, room(h, 1<<40), uint64(1<<40))
	}
}

func TestDirOf(t *testing.T) {
	require.Equal(t, "/r/a/b:c", DirOf("/r", "0::/a/b:c\n"))
	require.Equal(t, "/r/memory/m", DirOf("/r", "0::/u\n5:cpu,memory:/m\n4:pids:/p\n"))
	require.Equal(t, "/r", DirOf("/r", ""))
}

func write(t *testing.T, path, format string, args ...any) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o644))
}

func TestDirtyPagesAreNotRoomYet(t *testing.T) {
	root := t.TempDir()
	writeCgroup(t, 2, root+"/c", 512*mib, 400*mib, 0)
	write(t, root+"/c/memory.stat", "file_dirty %d\nfile_writeback %d\ninactive_file %d\n", 30*mib, 10*mib, 100*mib)
	h := open(t, root, root+"/c", 1)
	require.Equal(t, pin.Room{Bytes: 172 * mib, Soon: 40 * mib, Limit: root + "/c/memory.max"}, h.Room(1<<30, 0, nil))

	write(t, root+"/meminfo", "MemTotal: 0 kB\nMemAvailable: 102400 kB\nDirty: 20480 kB\nWriteback: 10240 kB\n")
	require.Equal(t, pin.Room{Bytes: 70 * mib, Soon: 30 * mib, Limit: "the host's available memory", Shared: true}, h.Room(1<<30, 0, nil))
}

func TestOnlyTheCpusetsNodesAreRoom(t *testing.T) {
	root := t.TempDir()
	write(t, root+"/nodes/has_memory", "0,2-3\n")
	for _, node := range []int{0, 2, 3} {
		write(t, fmt.Sprintf("%s/nodes/node%d/meminfo", root, node),
			"Node %d MemTotal:  65536 kB\nNode %[1]d MemFree:  %d kB\nNode %[1]d Inactive(file):  4096 kB\n", node, 10240*node)
	}
	write(t, root+"/pod/cpuset.mems.effective", "2-3\n")
	h := open(t, root, root+"/pod/c", 1)
	require.EqualValues(t, (23+33)*mib, room(h, 1<<30))
	write(t, root+"/pod/cpuset.mems.effective", "0,2-3\n")
	require.EqualValues(t, 1<<40, room(h, 1<<30))
}
