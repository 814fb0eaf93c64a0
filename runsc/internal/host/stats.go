package host

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/nodebudget"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/orders"
)

// NodeStats asks every sandbox that has the proxy. One that does not answer in time
// is listed with what the node knows of it.
func NodeStats(roots []string, query api.StatsQuery) *api.NodeStats {
	node := &api.NodeStats{Version: api.StatsVersion, Sandboxes: []*api.Stats{}, Cards: []orders.Order{}, Tenants: []orders.Order{}}
	_, budgetErr := TendBudget()
	book, err := orders.Read(orders.Dir)
	if err == nil {
		node.Cards, node.Tenants = append(node.Cards, book.Cards...), append(node.Tenants, book.Tenants...)
	}
	if err = cmp.Or(err, budgetErr); err != nil && !isRootless(err) {
		node.Error = err.Error()
	}
	sandboxes := Sandboxes(roots)
	answers, errs := AskAll(sandboxes, Patience, func(l Located) (*api.Stats, error) { return l.Stats(query) })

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
			stats = l.label(&api.Stats{Version: api.StatsVersion, Error: errs[i].Error()})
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

// Stats asks the container's sandbox what it has pinned.
func (l Located) Stats(query api.StatsQuery) (*api.Stats, error) {
	stats := new(api.Stats)
	if err := call(l.Sandbox, api.GetStats, &query, stats); err != nil {
		return nil, err
	}
	return l.label(stats), nil
}

func (l Located) label(stats *api.Stats) *api.Stats {
	stats.Sandbox = l.Sandbox.ID
	stats.Namespace, stats.Pod, _ = strings.Cut(l.pod(), "/")
	return stats
}
