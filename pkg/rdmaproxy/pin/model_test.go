package pin

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

// modelRegion is a region as a list of pages.
type modelRegion struct {
	region  *Region
	account int
	space   *space
	pages   []page
}

type model []modelRegion

// distinct counts the memory that one account holds, or all of them for -1.
func (m model) distinct(account int) uint64 {
	held := make(map[page]bool)
	for _, r := range m {
		if account >= 0 && r.account != account {
			continue
		}
		for _, p := range r.pages {
			unit := max(p.store.hugePage, pageSize)
			for at := uint64(0); at < unit; at += pageSize {
				held[page{p.store, p.offset/unit*unit + at}] = true
			}
		}
	}
	return uint64(len(held)) * pageSize
}

func (m model) locked(s *space) (bytes uint64) {
	for _, r := range m {
		if r.space == s {
			bytes += uint64(len(r.pages)) * pageSize
		}
	}
	return bytes
}

func TestLedgerAgreesWithPageModel(t *testing.T) {
	outcomes := make(map[string]int)
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { runModel(t, rand.New(rand.NewPCG(seed, 1)), outcomes) })
	}
	for _, outcome := range []string{"ok", "hole", "sandbox", "container", "memlock"} {
		require.Greater(t, outcomes[outcome], 20, outcome)
	}
}

func runModel(t *testing.T, random *rand.Rand, outcomes map[string]int) {
	const spacePages, storePages, longest = 300, 600, 40
	budget, ceilings := 260*pageSize, []uint64{120 * pageSize, 260 * pageSize}
	ledger := NewLedger(Config{Limit: Limit{Bytes: budget}})
	accounts := []*Account{ledger.NewAccount(0, Limit{Bytes: ceilings[0]}), ledger.NewAccount(0, Limit{})}
	stores := []*store{newStore(t, storePages*pageSize), newStore(t, storePages*pageSize)}
	stores[1].hugePage = 8 * pageSize
	spaces := []*space{newSpace(), newSpace(), newSpace()}
	spaces[0].memlock = 100 * pageSize
	remap := func(s *space) {
		s.mmap(random.Uint64N(spacePages)*pageSize, stores[random.IntN(2)],
			random.Uint64N(storePages-longest)*pageSize, (1+random.Uint64N(longest))*pageSize)
	}
	for range 50 {
		for _, s := range spaces {
			remap(s)
		}
	}

	var live model
	var peak uint64
	for range 400 {
		s, account := spaces[random.IntN(len(spaces))], random.IntN(len(accounts))
		switch choice := random.IntN(10); {
		case choice == 0:
			remap(s)
		case choice == 1:
			delete(s.pages, random.Uint64N(spacePages)*pageSize)
		case choice < 4 && len(live) > 0:
			i := random.IntN(len(live))
			live[i].region.Release()
			live = slices.Delete(live, i, i+1)
		default:
			start, length := random.Uint64N(spacePages*pageSize), 1+random.Uint64N(longest*pageSize)
			next, want := modelRegion{account: account, space: s}, "ok"
			span := roundUp(start+length, pageSize) - start/pageSize*pageSize
			for at := uint64(0); at < span; at += pageSize {
				if p, ok := s.pages[start/pageSize*pageSize+at]; ok {
					next.pages = append(next.pages, p)
				} else {
					want = "hole"
				}
			}
			switch after := append(slices.Clip(live), next); {
			case live.locked(s)+span > s.memlock:
				want = string(refusal.Memlock)
			case want == "hole":
			case after.distinct(-1) > budget:
				want = string(refusal.Sandbox)
			case after.distinct(account) > ceilings[account]:
				want = string(refusal.Container)
			}
			var err error
			next.region, err = accounts[account].Pin(s, Request{Start: start, Length: length})
			require.Equal(t, want, outcomeOf(err))
			outcomes[want]++
			if err == nil {
				next.region.Settle()
				live = append(live, next)
			}
		}

		peak = max(peak, live.distinct(-1))
		require.Equal(t, live.distinct(-1), ledger.Usage().Pinned)
		require.Equal(t, peak, ledger.Usage().Peak)
		require.Equal(t, live.distinct(account), accounts[account].Usage().Pinned)
		require.Equal(t, live.locked(s), ledger.Locked(s))
		require.Len(t, slices.Concat(accounts[0].Regions(), accounts[1].Regions()), len(live))
	}
	for _, r := range live {
		r.region.Release()
	}
	require.Equal(t, Usage{Peak: peak, Limit: budget}, ledger.Usage())
	require.Empty(t, ledger.processes)
	require.Empty(t, ledger.tally.stores)
	require.Zero(t, ledger.runs)
}

func outcomeOf(err error) string {
	limit, isLimit := errors.AsType[*refusal.Error](err)
	switch {
	case err == nil:
		return "ok"
	case isLimit:
		return string(limit.Reason)
	case errors.Is(err, unix.EFAULT):
		return "hole"
	}
	return err.Error()
}

// Ranges this long would never finish if they were counted page by page.
func TestCoverageOfVastRanges(t *testing.T) {
	type span struct{ first, end uint64 }
	random := rand.New(rand.NewPCG(1, 2))
	var c coverage
	var live []span
	for range 2000 {
		if len(live) > 0 && random.IntN(2) == 0 {
			i := random.IntN(len(live))
			c.update(live[i].first, live[i].end, -1)
			live = slices.Delete(live, i, i+1)
		} else {
			first := random.Uint64N(1 << random.IntN(48))
			s := span{first, first + 1 + random.Uint64N(1<<random.IntN(48))}
			c.update(s.first, s.end, 1)
			live = append(live, s)
		}
		slices.SortFunc(live, func(a, b span) int { return int(int64(a.first - b.first)) })
		var union, reached uint64
		for _, s := range live {
			union += max(s.end, reached) - max(s.first, reached)
			reached = max(reached, s.end)
		}
		require.Equal(t, union, c.pages())
	}
}
