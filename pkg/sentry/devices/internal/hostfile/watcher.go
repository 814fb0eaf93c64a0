package hostfile

import (
	"sync"

	"gvisor.dev/gvisor/pkg/fdnotifier"
	"gvisor.dev/gvisor/pkg/waiter"
)

// Watcher wakes the waiters of a file when its host fd becomes ready. Waiters may
// stay while there is no such fd.
type Watcher struct {
	// Queue is all that a checkpoint holds of a Watcher.
	Queue waiter.Queue

	mu       sync.RWMutex
	fd       int32 // guarded by mu
	watching bool  // guarded by mu
}

// Start watches a non-blocking fd until Stop.
func (w *Watcher) Start(fd int32) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := fdnotifier.AddFD(fd, &w.Queue); err != nil {
		return err
	}
	if err := fdnotifier.UpdateFD(fd); err != nil {
		fdnotifier.RemoveFD(fd)
		return err
	}
	w.fd, w.watching = fd, true
	return nil
}

// Stop must come before the fd is closed. It may be called again.
func (w *Watcher) Stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watching {
		fdnotifier.RemoveFD(w.fd)
		w.watching = false
	}
}

// Poll returns the events of mask that the host fd is ready for.
func (w *Watcher) Poll(mask waiter.EventMask) waiter.EventMask {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if !w.watching {
		return 0
	}
	return fdnotifier.NonBlockingPoll(w.fd, mask)
}

// NotifyReadable reports an event that the host fd does not show.
func (w *Watcher) NotifyReadable() { w.Queue.Notify(waiter.ReadableEvents) }

// Register adds a waiter.
func (w *Watcher) Register(e *waiter.Entry) error {
	w.Queue.EventRegister(e)
	if err := w.update(); err != nil {
		w.Queue.EventUnregister(e)
		return err
	}
	return nil
}

// Unregister removes a waiter.
func (w *Watcher) Unregister(e *waiter.Entry) {
	w.Queue.EventUnregister(e)
	// If this fails, the notifier wakes for nobody.
	_ = w.update()
}

func (w *Watcher) update() error {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if !w.watching {
		return nil
	}
	return fdnotifier.UpdateFD(w.fd)
}
