package pin

// Node is a sandbox's place among the others on the host. Each publishes before it
// looks at the others, so of two at least one counts the other.
type Node interface {
	// Grow raises the sandbox's pinned bytes to total, or fails with a refusal.
	Grow(total uint64) error
	// Publish sets them without asking, and says how many are in the page cache.
	Publish(total, cache uint64)
	// Reserve says how much the sandbox may be about to commit.
	Reserve(bytes uint64)
	// Room is Gauge.Room, less what other sandboxes have reserved.
	Room(need, pinnedCache uint64) Room
}

// alone is the Node of a sandbox that knows of no others.
type alone struct{ Gauge }

func (alone) Grow(uint64) error   { return nil }
func (alone) Publish(_, _ uint64) {}
func (alone) Reserve(uint64)      {}

// growNodeLocked takes bytes more than pinned of the node's budget, until publishLocked.
func (l *Ledger) growNodeLocked(pinned, bytes uint64) error {
	if bytes == 0 {
		return nil
	}
	return l.room.node.Grow(pinned + bytes)
}

func (l *Ledger) publishLocked() { l.room.node.Publish(l.tally.used(), l.cache.bytes) }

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

// Publish tells the Node again what the sandbox holds.
func (l *Ledger) Publish() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.publishLocked()
}
