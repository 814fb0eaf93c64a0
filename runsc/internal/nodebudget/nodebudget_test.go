package nodebudget

import (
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
	dir, err := os.Open(path)
	require.NoError(t, err)
	record, lock, writable, err := registry.Add(Entry{Sandbox: name, Cap: capacity}, int(dir.Fd()))
	require.NoError(t, err)
	defer writable.Close()
	member, err := Join(int(dir.Fd()), int(writable.Fd()), record, limit)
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
