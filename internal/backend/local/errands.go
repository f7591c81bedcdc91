package local

import (
	"sync"
	"sync/atomic"
	"time"
)

// errands does work on the home directory in order, and apart from the loop,
// since a file server may take any time to answer.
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
func (e *errands) await(done <-chan struct{}, patience time.Duration) bool {
	if began := e.began.Load(); began != nil {
		patience -= time.Since(*began)
	}
	select {
	case <-done:
		return true
	case <-time.After(patience):
	}
	select {
	case <-done: // with no patience left both were ready, and select picks at random
		return true
	default:
		return false
	}
}

// try reports whether the work succeeds in time.
func (e *errands) try(patience time.Duration, work func() error) bool {
	var err error
	return e.await(e.do(func() { err = work() }), patience) && err == nil
}

// finish reports whether all so far is done in time.
func (e *errands) finish(patience time.Duration) bool {
	e.mu.Lock()
	last := e.last
	e.mu.Unlock()
	return last == nil || e.await(last, patience)
}

// later starts the work if it is needed, and returns what reports whether all is well in time.
func (e *errands) later(needed bool, work func() error) (ok func() bool) {
	if !needed {
		return func() bool { return true }
	}
	var err error
	done := e.do(func() { err = work() })
	return func() bool { return e.await(done, homePatience) && err == nil }
}
