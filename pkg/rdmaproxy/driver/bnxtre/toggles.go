package bnxtre

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
)

// toggles guards the pages on which the driver shows a queue's toggle bits. Linux
// 6.12 hands out that of any queue on the device, and goes on offering it after it
// has freed the page.
type toggles struct {
	mu sync.Mutex
	// +checklocks:mu
	queues map[toggleKey]*toggleQueue
}

type toggleKey struct{ kind, id uint64 }

type toggleQueue struct {
	gone bool // guarded by toggles.mu
	// withdraw forgets the offset of the queue's page. Guarded by toggles.mu.
	withdraw func()
}

func (t *toggles) addQueue(c driver.Call, key toggleKey) {
	q := &toggleQueue{withdraw: func() {}}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.queues == nil {
		t.queues = make(map[toggleKey]*toggleQueue)
	}
	t.queues[key] = q
	c.Hold(toggleSlot, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		q.gone = true
		q.withdraw()
		if t.queues[key] == q {
			delete(t.queues, key)
		}
	})
}

func (t *toggles) checkOwner(c driver.Call) error {
	// A host that takes a handle in the id's place checks the owner itself.
	if c.Input(attrToggleQueue) == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.queues[toggleKey{driver.Sent(c, attrToggleType), driver.Sent(c, attrToggleQueue)}]
	if q == nil {
		return unix.EINVAL
	}
	*c.Scratch() = q
	return nil
}

// addPage ends the offer of a page with its queue, or with a newer offer.
func (t *toggles) addPage(c driver.Call, withdraw func()) {
	q, ok := (*c.Scratch()).(*toggleQueue)
	if !ok {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	q.withdraw()
	if q.withdraw = withdraw; q.gone {
		withdraw()
	}
}
