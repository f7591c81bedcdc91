package local

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// errands does work in order, and apart from the loop, since a file server or
// another process may take any time to answer.
type errands struct {
	mu    sync.Mutex
	last  chan struct{}
	began atomic.Pointer[time.Time] // the errand that is under way
}

// do returns a channel that is closed when the work is done.
func (e *errands) do(work func()) <-chan struct{} {
	e.mu.Lock()
	defer e.mu.Unlock()
	earlier, done := e.last, make(chan struct{})
	e.last = done
	go func() {
		defer close(done)
		if earlier != nil {
			<-earlier
		}
		e.began.Store(new(time.Now()))
		work()
		e.began.Store(nil)
	}()
	return done
}

// await reports whether the work is done in time. The time that an errand has
// already been stuck counts, so a home that hangs is waited for only once.
func (e *errands) await(done <-chan struct{}, timeout time.Duration) bool {
	if began := e.began.Load(); began != nil {
		timeout -= time.Since(*began)
	}
	select {
	case <-done:
		return true
	case <-time.After(timeout):
	}
	select {
	case <-done: // with no timeout left both were ready, and select picks at random
		return true
	default:
		return false
	}
}

// try reports whether the work succeeds in time.
func (e *errands) try(timeout time.Duration, work func() error) bool {
	return e.run(timeout, work) == nil
}

// finish reports whether all so far is done in time.
func (e *errands) finish(timeout time.Duration) bool {
	e.mu.Lock()
	last := e.last
	e.mu.Unlock()
	return last == nil || e.await(last, timeout)
}

var errNoAnswer = errors.New("your home directory does not answer")

// start begins the work, and returns what waits for its result.
func (e *errands) start(work func() error) (result func(timeout time.Duration) error) {
	var err error
	done := e.do(func() { err = work() })
	return func(timeout time.Duration) error {
		if !e.await(done, timeout) {
			return errNoAnswer
		}
		return err
	}
}

// run is start, and the wait for the result.
func (e *errands) run(timeout time.Duration, work func() error) error { return e.start(work)(timeout) }
