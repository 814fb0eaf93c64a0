package pin

// Room is what the sandbox can still commit without being killed or throttled.
type Room struct {
	Bytes uint64
	// Soon is how much more there will be once the host has written pages to disk.
	Soon uint64
	// Limit names what sets it, for the operator.
	Limit string
	// Shared says that the limit is the node's, and not the sandbox's own.
	Shared bool
}

// Gauge measures the sandbox's room. Its methods do not wait.
type Gauge interface {
	// Refresh reads the limits again. It may call Ledger.SetMemoryLimit.
	Refresh()
	// Room takes it that pinnedCache bytes of the page cache cannot be reclaimed. It may
	// stop counting once it has found need.
	Room(need, pinnedCache uint64) Room
	// Releasing reports whether freed pages are still on their way to the host.
	Releasing() bool
}

// boundless is the Gauge of a sandbox that has none.
type boundless struct{}

func (boundless) Refresh()              {}
func (boundless) Room(_, _ uint64) Room { return Room{Bytes: Unlimited} }
func (boundless) Releasing() bool       { return false }
