package pin

import "github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"

// Budget returns the budget of a sandbox, whose memory limit may be zero.
func (l Limit) Budget(memoryLimit, hostMemory, nodeLimit uint64) uint64 {
	switch {
	case memoryLimit != 0:
		return l.of(memoryLimit, defaultPercent)
	case l != Limit{}:
		return l.of(hostMemory, 0)
	}
	return nodeLimit
}

func (l *Ledger) budgetLocked() uint64 {
	return l.limit.Budget(l.memoryLimit, l.hostMemory, l.nodeLimit)
}

func (a *Account) budgetLocked() uint64 {
	l := a.ledger
	budget, memory := l.budgetLocked(), l.hostMemory
	if l.memoryLimit != 0 {
		memory = l.memoryLimit
	}
	if a.memoryLimit != 0 && a.memoryLimit < memory {
		share := Limit{Percent: l.limit.Percent}
		if l.limit.Bytes != 0 && l.memoryLimit != 0 {
			share.Percent = 100 * float64(budget) / float64(l.memoryLimit)
		}
		memory = a.memoryLimit
		budget = min(budget, share.of(memory, defaultPercent))
	}
	if a.ceiling != (Limit{}) {
		budget = min(budget, a.ceiling.of(memory, 0))
	}
	return budget
}

// mayGrowLocked tests the growth of each tally from what it had used. It must be
// followed by publishLocked.
func (a *Account) mayGrowLocked(used, growth [2]uint64) error {
	l := a.ledger
	if budget := l.budgetLocked(); growth[0] > 0 && used[0]+growth[0] > budget {
		reason, name, cure := l.describeBudgetLocked()
		return overBudget(reason, name, growth[0], used[0], budget, cure)
	}
	if budget := a.budgetLocked(); growth[1] > 0 && used[1]+growth[1] > budget {
		cure := "raise the container's memory limit"
		if a.ceiling != (Limit{}) {
			cure += " or its pin-limit annotation"
		}
		return overBudget(refusal.Container, "the container's pin budget", growth[1], used[1], budget, cure)
	}
	return l.growNodeLocked(used[0], growth[0])
}

// describeBudgetLocked says where the sandbox's budget comes from, and what would raise it.
func (l *Ledger) describeBudgetLocked() (reason refusal.Reason, name, cure string) {
	switch {
	case l.memoryLimit != 0 && l.limit.Bytes == 0:
		return refusal.Sandbox, "the sandbox's pin budget", "raise the memory limit"
	case l.limit != Limit{}:
		return refusal.Sandbox, "the sandbox's pin budget", "ask the operator to raise --rdmaproxy-pin-limit"
	}
	return refusal.Node, "the node's pin budget", "ask the operator to raise --rdmaproxy-node-pin-limit"
}

func overBudget(reason refusal.Reason, name string, needed, used, budget uint64, cure string) error {
	if needed > budget {
		cure = "ask for less, or " + cure
	} else {
		cure = "release some pinned memory, or " + cure
	}
	return refusal.New(reason, "needs %v of %s of %v", Size(needed), name, Size(budget)).Using("%v is in use", Size(used)).Advising(cure)
}
