package probe

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestCycleRepeatsAndStopsAtAFailure(t *testing.T) {
	libc, err := openLibrary("libc.so.6", "rdma-core")
	require.NoError(t, err)
	text, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	defer func() { assert.NoError(t, unix.Munmap(text)) }()
	cycleOf := func(create, destroy, first, second string) cycle {
		copy(text, first+"\x00"+second+"\x00")
		return cycle{libc.function(create), libc.function(destroy), [4]uintptr{address(text), address(text[len(first)+1:])}}
	}

	file := filepath.Join(t.TempDir(), "count")
	resp, err := cycleOf("popen", "pclose", "printf x >>"+file, "r").time(0)
	require.NoError(t, err)
	assert.Equal(t, 1, resp.Iterations)
	require.NoError(t, cycleOf("popen", "pclose", "printf y >>"+file, "r").run(3))
	require.Error(t, cycleOf("popen", "pclose", "printf z >>"+file+"; exit 1", "r").run(3))
	written, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Equal(t, "xyyyz", string(written))

	assert.ErrorIs(t, cycleOf("fopen", "fclose", file+"-absent", "r").run(3), unix.ENOENT)
	resp, err = cycleOf("fopen", "fclose", file, "r").time(10 * time.Millisecond)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, resp.Elapsed, 5*time.Millisecond)
}

func TestBatchKeepsEachResult(t *testing.T) {
	libc, err := openLibrary("libc.so.6", "rdma-core")
	require.NoError(t, err)
	upper := libc.function("toupper").entry
	done := runBatch([]call{{entry: upper, args: [3]uintptr{'a'}}, {entry: upper, args: [3]uintptr{'z'}}})
	require.Len(t, done, 2)
	assert.Equal(t, "AZ", string([]byte{byte(done[0].result), byte(done[1].result)}))
}
