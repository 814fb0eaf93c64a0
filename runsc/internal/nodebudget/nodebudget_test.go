package nodebudget

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/memcg"
)

const limit = 1000

type sandbox struct {
	*Member
	lock *os.File
}

func join(t testing.TB, path, name string, capacity uint64) sandbox {
	registry, err := Open(path)
	require.NoError(t, err)
	defer registry.Close()
	require.NoError(t, registry.Complete())
	dir, err := os.Open(path)
	require.NoError(t, err)
	record, lock, writable, err := registry.Add(Entry{Sandbox: name, Cap: capacity, Terms: Terms{NodeLimit: limit}}, int(dir.Fd()))
	require.NoError(t, err)
	defer writable.Close()
	member, err := Join(int(dir.Fd()), int(lock.Fd()), int(writable.Fd()), record, limit)
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = lock.Close(), dir.Close() })
	return sandbox{member, lock}
}

func (s sandbox) pin(total uint64) error {
	err := s.Grow(total)
	if err == nil {
		s.Publish(total, 0)
	}
	return err
}

func TestRacersNeverPassTheBudget(t *testing.T) {
	path := t.TempDir()
	var sum atomic.Int64
	var racers sync.WaitGroup
	for i := range uint64(8) {
		s, random := join(t, path, fmt.Sprint(i), limit), rand.New(rand.NewPCG(i, 0))
		racers.Go(func() {
			for range 300 {
				if size := 1 + random.Int64N(limit); s.Grow(uint64(size)) == nil {
					runtime.Gosched()
					s.Publish(uint64(size), 0)
					assert.LessOrEqual(t, sum.Add(size), int64(limit))
					runtime.Gosched()
					sum.Add(-size)
					s.Publish(0, 0)
				}
			}
		})
	}
	racers.Wait()
	assert.NoError(t, join(t, path, "last", limit).pin(limit))
}

func TestTheDeadGiveTheirShareBack(t *testing.T) {
	path := t.TempDir()
	first, second := join(t, path, "first", limit), join(t, path, "second", limit)
	require.NoError(t, first.pin(600))
	var refused *refusal.Error
	require.ErrorAs(t, second.pin(401), &refused)
	assert.Equal(t, refusal.Node, refused.Reason)

	require.NoError(t, first.lock.Close())
	assert.NoError(t, second.pin(limit))
	uses, err := Read(path)
	require.NoError(t, err)
	require.Len(t, uses, 1)
	assert.EqualValues(t, limit, uses[0].Pinned)
}

func TestALiarIsBelievedOnlyUpToItsCap(t *testing.T) {
	path := t.TempDir()
	liar, honest := join(t, path, "liar", 300), join(t, path, "honest", limit)
	assert.Error(t, liar.pin(301))
	liar.Publish(math.MaxUint64, math.MaxUint64)
	liar.Reserve(math.MaxUint64)
	liar.own.wanted.Store(math.MaxUint64)

	assert.NoError(t, honest.pin(700))
	assert.Error(t, honest.pin(701))
	assert.Equal(t, []memcg.Neighbour{{Reserved: 300}}, honest.Neighbours())
}

func TestANewerIndexIsRefused(t *testing.T) {
	path := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(path, indexName), []byte(`{"version": 2}`), 0o644))
	_, err := Open(path)
	assert.ErrorContains(t, err, "has version 2")
}

func TestAnAuditCatchesALiar(t *testing.T) {
	path := t.TempDir()
	liar, honest := join(t, path, "liar", limit), join(t, path, "honest", limit)
	audit := func(memoryLimit uint64) bool {
		uses, err := Read(path)
		require.NoError(t, err)
		registry, err := Open(path)
		require.NoError(t, err)
		defer registry.Close()
		distrusted, err := registry.Audit(uses[0], memoryLimit)
		require.NoError(t, err)
		return distrusted
	}
	require.NoError(t, liar.pin(400))
	assert.False(t, audit(500))
	assert.False(t, audit(100), "what was pinned under a higher limit stays pinned")
	liar.Publish(math.MaxUint64, 0)
	require.Error(t, honest.pin(1))
	assert.True(t, audit(100))
	assert.NoError(t, honest.pin(600))
}

func TestDamageNeverLiftsTheBudget(t *testing.T) {
	empty := func(path string) error { return os.Truncate(path, 0) }
	for name, damage := range map[string]func(string) error{"emptied": empty, "removed": os.Remove} {
		for _, file := range []string{indexName, generationName, "first", "second"} {
			if name == "removed" && file == "first" {
				// Only the next runsc can tell this from a sandbox that has ended.
				continue
			}
			t.Run(file+" "+name, func(t *testing.T) {
				path := t.TempDir()
				first, second := join(t, path, "first", limit), join(t, path, "second", limit)
				require.NoError(t, first.pin(600))
				require.NoError(t, damage(filepath.Join(path, cmp.Or(map[string]string{"first": first.name, "second": second.name}[file], file))))
				assert.Error(t, second.pin(401))
				first.Publish(600, 0)
				first.Reserve(0)
				assert.Empty(t, second.Neighbours())
				second.Pinned()
				_, err := Read(path)
				assert.ErrorIs(t, err, ErrDamaged)
			})
		}
	}
}

func TestTheReleasedIndexOpensWhole(t *testing.T) {
	path := t.TempDir()
	stored, err := os.ReadFile("testdata/index-v1.json")
	require.NoError(t, err)
	pinned := binary.NativeEndian.AppendUint64(nil, 600)
	for name, data := range map[string][]byte{indexName: stored, generationName: make([]byte, recordSize), "record-1": append(pinned, make([]byte, 24)...)} {
		require.NoError(t, os.WriteFile(filepath.Join(path, name), data, 0o644))
	}
	lock, err := os.Open(filepath.Join(path, "record-1"))
	require.NoError(t, err)
	defer lock.Close()
	require.NoError(t, unix.FcntlFlock(lock.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}))

	uses, err := Read(path)
	require.NoError(t, err)
	require.Len(t, uses, 1)
	again, err := json.Marshal(index{Version: version, Sandboxes: []Entry{uses[0].Entry}})
	require.NoError(t, err)
	assert.JSONEq(t, string(stored), string(again))
	newcomer := join(t, path, "newcomer", limit)
	assert.Error(t, newcomer.pin(401))
	assert.NoError(t, newcomer.pin(400))
}

// BenchmarkRegistration makes the calls of one registration and its end, beside others
// that all hold pins.
func BenchmarkRegistration(b *testing.B) {
	for _, others := range []int{0, 100} {
		b.Run(fmt.Sprint("others=", others), func(b *testing.B) {
			path := b.TempDir()
			for i := range others {
				require.NoError(b, join(b, path, fmt.Sprint(i), limit).pin(1))
			}
			s := join(b, path, "measured", limit)
			for b.Loop() {
				s.Reserve(1)
				if s.Neighbours() != nil || s.pin(1) != nil {
					b.Fatal("refused")
				}
				s.Reserve(0)
				s.Publish(0, 0)
			}
		})
	}
}
