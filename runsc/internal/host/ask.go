package host

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

// Patience is how long a sandbox may take to answer a question.
const Patience = 5 * time.Second

// AskAll asks sandboxes side by side. Each error names its sandbox, and one that has ended
// meanwhile gives ErrNoProxy.
func AskAll[T any](targets []Located, limit time.Duration, ask func(Located) (T, error)) ([]T, []error) {
	answers, errs := make([]T, len(targets)), make([]error, len(targets))
	var asking sync.WaitGroup
	for i, l := range targets {
		asking.Go(func() {
			answer, err := within(limit, func() (T, error) { return ask(l) })
			if err == nil {
				answers[i] = answer
				return
			}
			if runs, stateErr := l.IsSandboxRunning(); stateErr == nil && !runs {
				err = errors.Join(errNoAnswer, ErrNoProxy)
			}
			errs[i] = fmt.Errorf("%q: %w", l.Name(), err)
		})
	}
	asking.Wait()
	return answers, errs
}

// within gives up on a call that takes too long, which goes on by itself.
func within[T any](limit time.Duration, call func() (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := call()
		done <- outcome{value, err}
	}()
	select {
	case o := <-done:
		return o.value, o.err
	case <-time.After(limit):
		return *new(T), fmt.Errorf("no answer within %v; the sandbox may be frozen", limit)
	}
}
