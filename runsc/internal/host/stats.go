package host

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/log"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/nodebudget"
)

// Patience is how long a sandbox may take to answer a question.
const Patience = 5 * time.Second

// Stats asks the container's sandbox, whose budget the node then knows too.
func (l Located) Stats(query api.StatsQuery) (*api.Stats, error) {
	if err := RaiseCap(l.Root, l.Container); err != nil {
		log.Warningf("rdmaproxy: telling the node of the budget of %s: %v", l.Sandbox.ID, err)
	}
	return Stats(l.Sandbox, query)
}

// NodeStats asks every sandbox that has the proxy. One that does not answer in time
// is listed with what the node knows of it.
func NodeStats(roots []string, query api.StatsQuery) *api.NodeStats {
	node := &api.NodeStats{Version: api.StatsVersion, Sandboxes: []*api.Stats{}}
	sandboxes := Sandboxes(roots)
	answers, errs := make([]*api.Stats, len(sandboxes)), make([]error, len(sandboxes))
	var asking sync.WaitGroup
	for i, l := range sandboxes {
		asking.Go(func() { answers[i], errs[i] = Within(Patience, func() (*api.Stats, error) { return l.Stats(query) }) })
	}
	asking.Wait()

	uses, _ := nodebudget.Read(nodebudget.Dir)
	for _, use := range uses {
		node.Pinned += use.Pinned
		node.Limit = min(cmp.Or(node.Limit, use.NodeLimit), use.NodeLimit)
	}
	for i, l := range sandboxes {
		stats := answers[i]
		use := slices.IndexFunc(uses, func(u nodebudget.Use) bool { return u.Root == l.Root && u.Sandbox == l.Sandbox.ID })
		switch {
		case errors.Is(errs[i], ErrNoProxy):
			continue
		case errs[i] != nil:
			stats = &api.Stats{Version: api.StatsVersion, Sandbox: l.Sandbox.ID, Pod: l.Sandbox.PodName, Namespace: l.Sandbox.Namespace, Error: errs[i].Error()}
			if use >= 0 {
				stats.Pinned = uses[use].Pinned
			}
		case use < 0:
			// It runs without root.
			node.Pinned += stats.Pinned
		}
		node.Sandboxes = append(node.Sandboxes, stats)
	}
	slices.SortFunc(node.Sandboxes, func(a, b *api.Stats) int {
		return cmp.Or(cmp.Compare(b.Pinned, a.Pinned), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Pod, b.Pod), cmp.Compare(a.Sandbox, b.Sandbox))
	})
	return node
}

// Within gives up on a call that takes too long, which goes on by itself.
func Within[T any](limit time.Duration, call func() (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := call()
		done <- outcome{value, err}
	}()
	select {
	case o := <-done:
		return o.value, o.err
	case <-time.After(limit):
		return *new(T), fmt.Errorf("no answer within %v; the sandbox may be frozen", limit)
	}
}
