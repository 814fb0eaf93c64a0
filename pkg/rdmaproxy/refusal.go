package rdmaproxy

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
)

// Refusal is what a container may know of a request that was refused. It holds no
// figure of another container's.
type Refusal struct {
	Time   time.Time
	Action string
	Reason pin.Reason
	// Advice gives the cause, and what to do.
	Advice string
}

const maxRefusals = 16

// advice says what to do about each limit. That of a limit which others share takes
// the place of its figures.
var advice = map[pin.Reason]struct {
	text   string
	shared bool
}{
	pin.ReasonSandbox:          {"the pod's pin budget is spent; deregister memory, or raise the pod's memory limit", true},
	pin.ReasonContainer:        {"deregister memory, or raise the container's memory limit or its pin-limit annotation", false},
	pin.ReasonRoom:             {"too little memory is left; free some, or raise the memory limit", true},
	pin.ReasonMemlock:          {"raise it with ulimit -l, or grant CAP_IPC_LOCK", false},
	pin.ReasonOverlap:          {"the same pages are registered too many times; reuse regions", true},
	pin.ReasonScatter:          {"pinned memory lies in too many pieces; register fewer and larger buffers", true},
	pin.ReasonNode:             {"the node's pin budget is spent; try later or on another node, or ask its operator", true},
	ReasonContexts:             {"too many device files are open; close some", true},
	ReasonEventFDs:             {"too many event files are open; destroy some completion channels", true},
	ReasonObjects:              {"there are too many objects; destroy some, or raise the pod's memory limit", true},
	ReasonQueueMemory:          {"the queues take too much of the host's memory; make them fewer or shorter", true},
	ReasonRDMACgroup:           {"free some, or raise the container's rdma limits", false},
	ReasonDrain:                {"wait for the operator to resume it, or move to another node", false},
	reach.ReasonPeers:          {"ask the operator to allow it", false},
	reach.ReasonSources:        {"choose the GID index of an allowed address", false},
	reach.ReasonPKeys:          {"choose the P_Key index of an allowed partition", false},
	reach.ReasonTrafficClasses: {"choose one that the operator allows", false},
	reach.ReasonServiceLevels:  {"choose one that the operator allows", false},
	reach.ReasonStrict:         {"use connected queue pairs", false},
}

func errnoOf(reason pin.Reason) unix.Errno {
	switch {
	case reason == ReasonRDMACgroup:
		return unix.EAGAIN
	case reason == ReasonDrain:
		return unix.ENXIO
	case slices.Contains(reach.Reasons(), reason):
		return unix.EPERM
	}
	return unix.ENOMEM
}

// Report logs and counts an answer of the proxy's own, and returns its errno. Other
// errors pass through. The action must come from a fixed set.
func (c *Container) Report(action string, err error) error {
	if limit, ok := errors.AsType[*pin.LimitError](err); ok {
		told := advice[limit.Reason]
		if !told.shared {
			told.text = limit.Detail + "; " + told.text
		}
		c.refuse(Refusal{Action: action, Reason: limit.Reason, Advice: told.text}, limit)
		return errnoOf(limit.Reason)
	}
	if refusal, ok := errors.AsType[*driver.Refusal](err); ok {
		c.refuse(Refusal{Action: action, Reason: ReasonPolicy, Advice: refusal.Reason}, refusal)
		return refusal.Errno
	}
	if declined, ok := errors.AsType[*driver.Declined](err); ok {
		c.sandbox.log.Notef(action, "container %s: declined %s: %v", c.config.ID, action, declined)
		return declined.Errno
	}
	return err
}

func (c *Container) refuse(r Refusal, cause error) {
	s := c.sandbox
	s.log.Topicf(string(r.Reason)+r.Action, "container %s: refused %s: %v", c.config.ID, r.Action, cause)
	c.Remember(r)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts.refusals[r.Reason]++
	c.counts.refusals[r.Reason]++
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
