package pin

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

func TestBudgets(t *testing.T) {
	const host = 4000 * mib
	for name, c := range map[string]struct {
		flag, annotation   Limit
		memory, ownMemory  uint64
		sandbox, container uint64
	}{
		"default":                     {memory: 1000 * mib, sandbox: 800 * mib, container: 800 * mib},
		"no memory limit":             {sandbox: 3200 * mib, container: 3200 * mib},
		"share":                       {flag: Limit{Percent: 50}, memory: 1000 * mib, ownMemory: 100 * mib, sandbox: 500 * mib, container: 50 * mib},
		"bytes imply a share":         {flag: Limit{Bytes: 250 * mib}, memory: 1000 * mib, ownMemory: 100 * mib, sandbox: 250 * mib, container: 25 * mib},
		"only the container's limit":  {ownMemory: 100 * mib, sandbox: 3200 * mib, container: 80 * mib},
		"container above the sandbox": {memory: 100 * mib, ownMemory: 1000 * mib, sandbox: 80 * mib, container: 80 * mib},
		"annotation lowers":           {annotation: Limit{Percent: 10}, memory: 1000 * mib, ownMemory: 100 * mib, sandbox: 800 * mib, container: 10 * mib},
		"annotation cannot raise":     {annotation: Limit{Bytes: host}, memory: 1000 * mib, ownMemory: 100 * mib, sandbox: 800 * mib, container: 80 * mib},
	} {
		ledger := NewLedger(Config{Limit: c.flag, MemoryLimit: c.memory, HostMemory: host})
		assert.Equal(t, c.sandbox, ledger.Usage().Limit, name)
		assert.Equal(t, c.container, ledger.NewAccount(c.ownMemory, c.annotation).Usage().Limit, name)
	}
}

func TestLoweredBudgetKeepsPinsAndAdmitsTheSamePages(t *testing.T) {
	ledger := NewLedger(Config{MemoryLimit: 10 * mib})
	a, s := ledger.NewAccount(0, Limit{}), newSpace().mmap(0, newStore(t, 8*mib), 0, 8*mib)
	defer mustPin(t, a, s, 0, 4*mib).Release()
	ledger.SetMemoryLimit(mib)
	requireRefusal(t, refusal.Sandbox, a, s, 4*mib, 1)
	mustPin(t, a, s, 0, 4*mib).Release()
}

func TestLinuxErrors(t *testing.T) {
	a := NewLedger(Config{MemoryLimit: mib}).NewAccount(0, Limit{})
	s := newSpace().mmap(0, newStore(t, pageSize), 0, pageSize)
	for name, c := range map[string]struct {
		start, length, memlock uint64
		want                   unix.Errno
	}{
		"wrapping length":    {pageSize, math.MaxUint64, Unlimited, unix.EINVAL},
		"wraps when rounded": {0, math.MaxUint64 - 1, Unlimited, unix.EINVAL},
		"no pages":           {0, 0, Unlimited, unix.EINVAL},
		"too many pages":     {0, 1 << 60, Unlimited, unix.EINVAL},
		"may not lock":       {0, 1, 0, unix.EPERM},
		"hole":               {0, pageSize + 1, Unlimited, unix.EFAULT},
	} {
		s.memlock = c.memlock
		_, err := a.Pin(s, Request{Start: c.start, Length: c.length})
		assert.ErrorIs(t, err, c.want, name)
	}
	assert.Zero(t, a.ledger.Locked(s))
}

func TestGPUPinsShareTheBudgetButNotMemlock(t *testing.T) {
	a := NewLedger(Config{Limit: Limit{Bytes: mib}}).NewAccount(0, Limit{})
	s := newSpace().mmap(0, newStore(t, 2*mib), 0, 2*mib)
	gpu, err := a.Pin(s, Request{Length: mib, Purpose: ForGPU})
	require.NoError(t, err)
	defer gpu.Release()
	assert.Zero(t, a.ledger.Locked(s))
	defer mustPin(t, a, s, 0, mib).Release()
	assert.Equal(t, Usage{Pinned: mib, Peak: mib, Limit: mib, Regions: mib, GPU: mib}, a.Usage())
	requireRefusal(t, refusal.Sandbox, a, s, mib, 1)
}

func TestOverlapIsBounded(t *testing.T) {
	a := NewLedger(Config{Limit: Limit{Bytes: pageSize}}).NewAccount(0, Limit{})
	s := newSpace().mmap(0, newStore(t, pageSize), 0, pageSize)
	for range maxOverlap {
		t.Cleanup(mustPin(t, a, s, 0, 1).Release)
	}
	requireRefusal(t, refusal.Overlap, a, s, 0, 1)
}

func TestOversizedRegionIsRefusedUntouchedAndInSteps(t *testing.T) {
	a := NewLedger(Config{Limit: Limit{Bytes: mib}}).NewAccount(0, Limit{})
	memory := newStore(t, 2*stepSize)
	s := newSpace().mmap(0, memory, 0, 2*stepSize)
	// A walk past the mapping would end in EFAULT instead.
	requireRefusal(t, refusal.Sandbox, a, s, 0, 1<<40)
	assert.Zero(t, memory.resident())
	assert.Equal(t, stepSize, s.longestStep)
}

func TestPeakLeavesOutWhatTheHostRefused(t *testing.T) {
	a, s := newAccount(Config{}), newSpace().mmap(0, newStore(t, 2*mib), 0, 2*mib)
	refused, granted := mustPin(t, a, s, 0, mib), mustPin(t, a, s, mib, pageSize)
	granted.Settle()
	refused.Release()
	granted.Release()
	assert.Equal(t, pageSize, a.Usage().Peak)
}

func TestEachRegistrationPaysForAHostFile(t *testing.T) {
	a, file := newAccount(Config{Limit: Limit{Bytes: 2 * mib}}), newStore(t, mib)
	file.kind = TmpfsFile
	s := newSpace().mmap(0, file, 0, mib)
	for range 2 {
		defer mustPin(t, a, s, 0, mib).Release()
	}
	requireRefusal(t, refusal.Sandbox, a, s, 0, 1)
}

func TestHostFilesAreBounded(t *testing.T) {
	a, s := newAccount(Config{}), newSpace()
	for i := range uint64(maxFiles + 1) {
		s.mmap(i*pageSize, &store{kind: TmpfsFile, refs: make(map[uint64]int)}, 0, pageSize)
	}
	defer mustPin(t, a, s, 0, maxFiles*pageSize).Release()
	requireRefusal(t, refusal.Scatter, a, s, maxFiles*pageSize, 1)
}

func TestMappedPages(t *testing.T) {
	a := NewLedger(Config{MemoryLimit: 1 << 30}).NewAccount(0, Limit{})
	memory := newStore(t, mib)
	defer mustPin(t, a, newSpace().mmap(0, memory, 0, mib), 0, 2*pageSize).Release()
	var mapped MappedPages
	mapped.Add(memory, 2*pageSize, pageSize)
	assert.False(t, mapped.Touches(a.Regions()[0]))
	mapped.Add(memory, pageSize, pageSize)
	assert.True(t, mapped.Touches(a.Regions()[0]))
}
