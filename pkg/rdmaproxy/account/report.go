package account

import (
	"slices"
	"time"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
)

// Refusal is what a container may know of a request that was refused. It holds no
// figure of another container's.
type Refusal struct {
	Time   time.Time
	Action string
	Reason refusal.Reason
	// Advice gives the cause, and what to do.
	Advice string
}

const maxRefusals = 16

// Report logs and counts a refusal, and returns its errno. Other errors pass through.
// The action must come from a fixed set.
func (c *Container) Report(action string, err error) error {
	refused := refusal.From(err)
	if refused == nil {
		return err
	}
	if refused.Probe {
		c.sandbox.log.Notef(action, "container %s: declined %s: %v", c.config.ID, action, refused)
		return refused.Errno
	}
	c.sandbox.log.Topicf(string(refused.Reason)+action, "container %s: refused %s: %v", c.config.ID, action, refused)
	c.Remember(Refusal{Action: action, Reason: refused.Reason, Advice: refused.Told()})
	c.sandbox.mu.Lock()
	defer c.sandbox.mu.Unlock()
	c.sandbox.counts.refusals[refused.Reason]++
	c.counts.refusals[refused.Reason]++
	return refused.Errno
}

// Remember adds to the container's Refusals, at the present time.
func (c *Container) Remember(r Refusal) {
	c.sandbox.mu.Lock()
	defer c.sandbox.mu.Unlock()
	// A repeat must not push out what came before it.
	c.refusals = slices.DeleteFunc(c.refusals, func(old Refusal) bool { return old.Action == r.Action && old.Advice == r.Advice })
	r.Time = time.Now()
	c.refusals = append(c.refusals[max(0, len(c.refusals)+1-maxRefusals):], r)
}

// Refusals returns the latest distinct ones, oldest first.
func (c *Container) Refusals() []Refusal {
	c.sandbox.mu.Lock()
	defer c.sandbox.mu.Unlock()
	return slices.Clone(c.refusals)
}
