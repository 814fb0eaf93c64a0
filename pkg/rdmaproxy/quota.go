package rdmaproxy

import (
	"cmp"
	"fmt"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// Caps bound what one sandbox can make the Sentry and the host hold.
type Caps struct {
	// Contexts counts open device files.
	Contexts uint64
	EventFDs uint64
	// Objects counts handles, multicast attachments and subscriptions to events. It
	// is lowered to one for each memoryPerObject of the sandbox's memory limit.
	Objects uint64
	// QueueMemory is for rings that a host driver allocates. It is raised to the
	// sandbox's pin budget if that is larger.
	QueueMemory uint64
}

func (c Caps) withDefaults() Caps {
	return Caps{
		Contexts:    cmp.Or(c.Contexts, 2048),
		EventFDs:    cmp.Or(c.EventFDs, 8192),
		Objects:     cmp.Or(c.Objects, 1<<19),
		QueueMemory: cmp.Or(c.QueueMemory, 256<<20),
	}
}

// memoryPerObject is several times what the largest record takes of the Sentry's heap.
const memoryPerObject = 4 << 10

func (s *Sandbox) maxObjects() uint64 { return s.Affordable(s.config.Caps.Objects, memoryPerObject) }

type resource int

const (
	contexts resource = iota
	eventFDs
	objects
	queueMemory
	// deviceMemory is only reported: the device limits it.
	deviceMemory

	numResources
)

var capReasons = [numResources]pin.Reason{ReasonContexts, ReasonEventFDs, ReasonObjects, ReasonQueueMemory}

// counts is what the sandbox and each container keep track of.
type counts struct {
	used     [numResources]uint64
	byType   map[abi.Object]uint64
	refusals map[pin.Reason]uint64
}

func newCounts() counts {
	return counts{byType: make(map[abi.Object]uint64), refusals: make(map[pin.Reason]uint64)}
}

// deviceCounts is one container's use of one device. Sandbox.mu guards it.
type deviceCounts struct {
	limit            DeviceLimit
	handles, objects uint32
	qps              map[uint32]int
	// peers counts the queue pairs and address handles that lead to each peer.
	peers map[peer]int
}

func (c *Container) take(r resource, n, limit uint64) error {
	c.sandbox.mu.Lock()
	defer c.sandbox.mu.Unlock()
	return c.takeLocked(r, n, limit)
}

func (c *Container) takeLocked(r resource, n, limit uint64) error {
	used := c.sandbox.counts.used[r]
	switch {
	case n == 0 || (n <= limit && used <= limit-n):
		c.addLocked(r, n)
		return nil
	case r == queueMemory:
		return &pin.LimitError{Reason: capReasons[r], Detail: fmt.Sprintf("needs up to %v, and %v of the sandbox's %v is in use",
			pin.Size(n), pin.Size(used), pin.Size(limit))}
	}
	return &pin.LimitError{Reason: capReasons[r], Detail: fmt.Sprintf("%d of the sandbox's %d are in use", used, limit)}
}

// add counts something that exists already, and so cannot be refused.
func (c *Container) add(r resource, n uint64) {
	c.sandbox.mu.Lock()
	defer c.sandbox.mu.Unlock()
	c.addLocked(r, n)
}

func (c *Container) give(r resource, n uint64) { c.add(r, -n) }

func (c *Container) addLocked(r resource, n uint64) {
	c.sandbox.counts.used[r] += n
	c.counts.used[r] += n
}

func (f *File) takeHandle() error {
	s, d := f.container.sandbox, f.deviceCounts
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := f.checkCgroupLimit("hca_handle", d.handles, d.limit.Handles); err != nil {
		return err
	}
	d.handles++
	return nil
}

func (f *File) giveHandle() {
	f.container.sandbox.mu.Lock()
	defer f.container.sandbox.mu.Unlock()
	f.deviceCounts.handles--
}

func (f *File) takeObject(typ abi.Object) error {
	c, d := f.container, f.deviceCounts
	s := c.sandbox
	limit := s.maxObjects()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := f.checkCgroupLimit("hca_object", d.objects, d.limit.Objects); err != nil {
		return err
	}
	if err := c.takeLocked(objects, 1, limit); err != nil {
		return err
	}
	d.objects++
	s.counts.byType[typ]++
	c.counts.byType[typ]++
	return nil
}

func (f *File) giveObject(o *object) {
	c, d := f.container, f.deviceCounts
	s := c.sandbox
	s.mu.Lock()
	defer s.mu.Unlock()
	c.addLocked(objects, -uint64(1+len(o.groups)))
	d.objects--
	s.counts.byType[o.typ]--
	c.counts.byType[o.typ]--
	if o.hasQPN {
		if d.qps[o.qpn]--; d.qps[o.qpn] == 0 {
			delete(d.qps, o.qpn)
		}
	}
}

func (f *File) noteQP(o *object, qpn uint32) {
	f.container.sandbox.mu.Lock()
	defer f.container.sandbox.mu.Unlock()
	o.qpn, o.hasQPN = qpn, true
	f.deviceCounts.qps[qpn]++
}

func (f *File) checkCgroupLimit(name string, used uint32, limit *uint32) error {
	if limit == nil || used < *limit {
		return nil
	}
	return &pin.LimitError{Reason: ReasonRDMACgroup, Detail: fmt.Sprintf("%d of the container's %s limit of %d on %s are in use",
		used, name, *limit, f.device.Name)}
}
