package pin

// maxSlowCalls bounds the host threads that a sandbox can tie up.
const maxSlowCalls = 64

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
