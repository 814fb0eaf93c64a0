package pin

// ReasonNode is the budget that all sandboxes on the host share.
const ReasonNode Reason = "node"

// Node is a sandbox's place among the others on the host. Each publishes before it
// looks at the others, so of two at least one counts the other.
type Node interface {
	// Grow raises the sandbox's pinned bytes to total, or fails with a *LimitError.
	Grow(total uint64) error
	// Publish sets them without asking, and says how many are in the page cache.
	Publish(total, cache uint64)
	// Reserve says how much the sandbox may be about to commit.
	Reserve(bytes uint64)
	// Room is Gauge.Room, less what other sandboxes have reserved.
	Room(need, pinnedCache uint64) (bytes uint64, limit string)
}

// alone is the Node of a sandbox that knows of no others.
type alone struct{ Gauge }

func (alone) Grow(uint64) error   { return nil }
func (alone) Publish(_, _ uint64) {}
func (alone) Reserve(uint64)      {}

// Budget returns the budget of a sandbox, whose memory limit may be zero.
func (l Limit) Budget(memoryLimit, hostMemory uint64) uint64 {
	if memoryLimit == 0 {
		return l.of(hostMemory, defaultHostPercent)
	}
	return l.of(memoryLimit, defaultPercent)
}

// NodeBudget returns the budget of a whole host.
func (l Limit) NodeBudget(hostMemory uint64) uint64 { return l.of(hostMemory, defaultPercent) }

// growNodeLocked takes bytes more than pinned of the node's budget, until publishLocked.
func (l *Ledger) growNodeLocked(pinned, bytes uint64) error {
	if bytes == 0 {
		return nil
	}
	return l.room.node.Grow(pinned + bytes)
}

func (l *Ledger) publishLocked() { l.room.node.Publish(l.tally.bytes, l.cache.bytes) }

// announce tells other sandboxes how much a claim may commit.
func (r *room) announce(c *claim, bytes uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.announceLocked(c, bytes)
}

func (r *room) announceLocked(c *claim, bytes uint64) {
	r.announced += bytes - c.announced
	c.announced = bytes
	r.node.Reserve(r.announced)
}

// most is what a claim would cost if no page were resident.
func (c *claim) most() uint64 {
	bytes := c.copies + c.overhead
	for _, run := range c.runs {
		bytes += run.held().Length
	}
	return bytes
}
