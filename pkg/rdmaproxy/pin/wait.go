package pin

import "time"

// maxSlowCalls bounds the host threads that a sandbox can tie up.
const maxSlowCalls = 64

// Waiter is a Source that can block. Another Source waits without a way out.
type Waiter interface {
	// Wait blocks until wake is ready. It fails if the caller has to exit or stop.
	Wait(wake <-chan struct{}) error
	// Sleep says that the caller does not count as running, until Wake.
	Sleep()
	Wake()
}

// WaiterOf returns src if it is a Waiter, and else one that nothing interrupts.
func WaiterOf(src Source) Waiter {
	if w, ok := src.(Waiter); ok {
		return w
	}
	return plainWaiter{}
}

type plainWaiter struct{}

func (plainWaiter) Wait(wake <-chan struct{}) error {
	<-wake
	return nil
}

func (plainWaiter) Sleep() {}
func (plainWaiter) Wake()  {}

// pause is a wait that can be interrupted.
func pause(w Waiter, d time.Duration) error {
	over := make(chan struct{})
	defer time.AfterFunc(d, func() { close(over) }).Stop()
	return w.Wait(over)
}

// permits is a semaphore that serves its waiters in order.
type permits chan struct{}

func newPermits(n int) permits {
	p := make(permits, n)
	for range n {
		p.give()
	}
	return p
}

func (p permits) try() bool {
	select {
	case <-p:
		return true
	default:
		return false
	}
}

func (p permits) take(w Waiter) error {
	if p.try() {
		return nil
	}
	return w.Wait(p)
}

func (p permits) give() { p <- struct{}{} }

// Slow runs a call that may keep a host thread for long, once few enough others
// are in flight. The call must not wait for any other request.
func (l *Ledger) Slow(w Waiter, call func()) error {
	if err := l.slowCalls.take(w); err != nil {
		return err
	}
	defer l.slowCalls.give()
	w.Sleep()
	defer w.Wake()
	call()
	return nil
}
