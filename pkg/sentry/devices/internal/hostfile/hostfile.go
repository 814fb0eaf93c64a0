// Package hostfile has what the files of uverbs and rdma_cm have in common.
package hostfile

import (
	"gvisor.dev/gvisor/pkg/fdnotifier"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/waiter"
)

// Options returns the options of a file that has no offset, and cannot be spliced into.
func Options() *vfs.FileDescriptionOptions {
	return &vfs.FileDescriptionOptions{UseDentryMetadata: true, DenyPRead: true, DenyPWrite: true, DenySpliceIn: true, SpecialFile: true}
}

// MayWrite serves the purpose of Linux's ib_safe_file_access: a privileged
// program must not be tricked into writing a command to a file that it
// inherited. Linux also turns away the opener's children.
func MayWrite(writer, opener *auth.Credentials) bool {
	return writer.EffectiveKUID == opener.EffectiveKUID && writer.EffectiveKGID == opener.EffectiveKGID &&
		writer.EffectiveCaps == opener.EffectiveCaps && writer.UserNamespace == opener.UserNamespace
}

// Watcher wakes the waiters of a file when its host fd becomes ready.
type Watcher struct {
	fd    int32
	queue waiter.Queue
}

// Start watches a non-blocking fd until Stop.
func (w *Watcher) Start(fd int32) error {
	w.fd = fd
	return fdnotifier.AddFD(fd, &w.queue)
}

// Stop must come before the fd is closed.
func (w *Watcher) Stop() { fdnotifier.RemoveFD(w.fd) }

// Poll returns the events of mask that the host fd is ready for.
func (w *Watcher) Poll(mask waiter.EventMask) waiter.EventMask {
	return fdnotifier.NonBlockingPoll(w.fd, mask)
}

// NotifyReadable reports an event that the host fd does not show.
func (w *Watcher) NotifyReadable() { w.queue.Notify(waiter.ReadableEvents) }

// Register adds a waiter.
func (w *Watcher) Register(e *waiter.Entry) error {
	w.queue.EventRegister(e)
	if err := fdnotifier.UpdateFD(w.fd); err != nil {
		w.queue.EventUnregister(e)
		return err
	}
	return nil
}

// Unregister removes a waiter.
func (w *Watcher) Unregister(e *waiter.Entry) {
	w.queue.EventUnregister(e)
	// If this fails, the notifier wakes for nobody.
	_ = fdnotifier.UpdateFD(w.fd)
}
