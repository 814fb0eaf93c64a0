package pin

import "time"

// Waiter is the thread on whose behalf the ledger blocks.
type Waiter interface {
	// Wait blocks until wake is ready. It fails if the caller has to exit or stop.
	Wait(wake <-chan struct{}) error
	// Sleep says that the caller does not count as running, until Wake.
	Sleep()
	Wake()
}

// plainWaiter is for a caller that holds locks, and so cannot be interrupted.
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
