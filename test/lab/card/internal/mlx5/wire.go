package mlx5

import "time"

const (
	// leastCharge is what any request counts as, since a card's message rate has a limit too.
	leastCharge = 32 << 10
	// timerSlack is how late the card may wake without losing time on the wire.
	timerSlack = 10 * time.Millisecond
)

func (c *Card) wireIsBusy() bool { return c.network.LineRate != 0 && time.Now().Before(c.busyUntil) }

func (c *Card) occupyWire(bytes uint64) {
	if rate := c.network.LineRate; rate != 0 {
		if earliest := time.Now().Add(-timerSlack); c.busyUntil.Before(earliest) {
			c.busyUntil = earliest
		}
		c.busyUntil = c.busyUntil.Add(time.Duration(float64(max(bytes, leastCharge)) / rate * float64(time.Second)))
	}
}
