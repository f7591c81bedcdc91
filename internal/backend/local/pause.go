package local

import (
	"errors"
	"fmt"
	"syscall"

	"gpurun/internal/gpu/checkpoint"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/task/pause"
	"gpurun/internal/view/display"
)

// pauses is why and how a task is paused. It goes on when no cause is left.
type pauses struct {
	suspended bool // by Ctrl-Z
	asked     bool // by --pause
	yielded   bool // until nobody else wants its GPUs

	held     pause.Held // its GPU memory is offloaded
	frozen   bool
	deferred []queue.Request // came in the middle of pausing or resuming
}

const (
	offloadedWords = "has offloaded its GPU memory"
	frozenWords    = "is frozen, which frees no GPU memory"
)

// followTerminal follows a Ctrl-Z, or a SIGCONT that somebody sent to the task.
func (r *running) followTerminal(stopped bool) {
	if !stopped {
		if r.suspended {
			r.console.Continue()
		}
		return
	}
	r.suspended = true
	r.freeze()
	r.enter(state.Paused, "by Ctrl-Z")
	if r.key().Sweep() == "" {
		r.note("job %s is paused, and still holds its GPUs; fg or bg continues it", r.key())
		r.console.Suspend()
	}
}

// freeze holds the lock if it can, so that no gpurun inside the task is caught with it.
func (r *running) freeze() {
	r.stopClock()
	r.frozen = true
	r.task.PIDs() // may ask the driver about a server, which must not be done under the lock
	if _, err := r.queue.Update(queue.LockWait, func(*queue.Tx) error {
		r.task.Freeze()
		return nil
	}); err != nil {
		r.task.Freeze()
	}
}

func (r *running) thaw() {
	if r.frozen {
		r.frozen = false
		r.task.Thaw()
	}
}

// offload tries the two ways that free GPU memory and keep the task alive.
func (r *running) offload() error {
	if r.held != nil {
		return nil
	}
	r.thaw() // the task does the work itself
	var held pause.Held
	var err error
	r.during(func() { held, err = pause.Offload(r.task.PIDs()) })
	if err != nil && !errors.Is(err, pause.ErrNotOffered) {
		r.console.Say("warning: " + err.Error())
	}
	checkpointed := err != nil && r.spec.Checkpoint
	if checkpointed {
		if r.during(func() { held, err = checkpoint.Suspend(r.task.PIDs()) }); err != nil {
			r.console.Say("warning: " + err.Error())
			err = checkpointError{err}
		}
	}
	if err != nil {
		return err
	}
	r.held = held
	if r.stopClock(); checkpointed || r.suspended {
		r.freeze()
	}
	return nil
}

type checkpointError struct{ error }

// hold pauses the task in the gentlest way that it offers. It returns nil, and
// leaves the task running, if that way is to stop it and mayStop allows it.
// With insist, not even a failed checkpoint keeps the GPUs from being given up.
func (r *running) hold(mayStop, insist bool) (words string, err error) {
	if r.stopping == nil {
		err = r.offload()
	}
	switch _, run := r.key().Split(); {
	case r.stopping != nil || r.result != nil:
		r.wakeToStop()
		return "", errStopping
	case err == nil:
		return offloadedWords, nil
	case errors.As(err, new(checkpointError)) && !insist:
		if r.suspended || r.asked || r.yielded {
			r.freeze()
		}
		return "", err
	case mayStop && r.resumable(run):
		return "", nil
	}
	r.freeze()
	return frozenWords, nil
}

var errStopping = errors.New("it is stopping")

// yield gives the job's GPUs to somebody else.
func (r *running) yield(why string, insist bool) (string, error) {
	words, err := r.hold(true, insist)
	switch {
	case errors.Is(err, errStopping):
		return fmt.Sprintf("job %s is stopping", r.key()), nil
	case err != nil:
		return "", err
	case words == "":
		grace := r.spec.graceOr(preemptionGrace)
		r.stop(&ending{state: history.Failed, reason: "to give way, " + why, preempted: true}, 0, grace)
		return fmt.Sprintf("job %s is asked to stop %s, has %s to save its work, and will run again", r.key(), why, display.Duration(grace)), nil
	}
	r.yielded = true
	r.enter(state.Paused, why+"; it "+words)
	return fmt.Sprintf("job %s is paused %s: it %s", r.key(), why, words), nil
}

func (r *running) pauseInPlace() (string, error) {
	if r.asked {
		return fmt.Sprintf("job %s is paused already", r.key()), nil
	}
	words, err := r.hold(false, false)
	if err != nil {
		return "", fmt.Errorf("job %s cannot be paused: %w", r.key(), err)
	}
	r.asked = true
	r.enter(state.Paused, "until --resume; it "+words)
	return fmt.Sprintf("job %s is paused, and keeps its GPUs: it %s", r.key(), words), nil
}

func (r *running) resumeInPlace() (string, error) {
	wasPaused := r.asked || r.suspended
	if r.asked = false; r.suspended {
		r.suspended = false
		r.console.Continue()
	}
	switch {
	case r.yielded:
		return "", fmt.Errorf("job %s has given way to other work, and goes on by itself when its GPUs are free", r.key())
	case !wasPaused:
		return fmt.Sprintf("job %s is not paused", r.key()), nil
	}
	if err := r.resume(); err != nil {
		return "", err
	}
	return fmt.Sprintf("job %s is running", r.key()), nil
}

// resume lets the task go on, unless it is paused for some other cause too.
func (r *running) resume() error {
	if r.suspended || r.asked || r.yielded {
		if r.held != nil && !r.suspended && !r.spec.Checkpoint {
			r.thaw() // so that it can answer
		}
		if r.asked && !r.yielded {
			r.enter(state.Paused, "until --resume") // whatever else it was paused for is over
		}
		return nil
	}
	if err := r.reload(); err != nil {
		r.asked = true
		r.enter(state.Paused, "it could not be resumed")
		err = fmt.Errorf("job %s could not be resumed (%w); try again with gpurun --resume %[1]s", r.key(), err)
		r.console.Say(err.Error())
		return err
	}
	r.startClock()
	if r.stopping == nil {
		r.enter(state.Running, "")
	} else {
		r.enter(state.Stopping, r.stopping.reason)
	}
	return nil
}

func (r *running) reload() (err error) {
	r.thaw()
	if held := r.held; held != nil {
		r.held = nil
		if r.during(func() { err = held.Resume() }); err != nil {
			r.held = held
		}
	}
	return err
}

// wakeToStop lets a paused task hear that it is to stop. It gets its GPU memory
// back only if nobody else is using the GPU.
func (r *running) wakeToStop() {
	if r.suspended {
		r.console.Continue()
	}
	r.suspended, r.asked = false, false
	r.thaw()
	if held := r.held; held != nil && !r.yielded {
		r.held = nil
		go held.Resume() //nolint:errcheck // it is being stopped whatever comes of this
	}
}

// dropPause takes this process off the gpu_pause stack once the task is gone.
func (r *running) dropPause() {
	if r.held != nil {
		_ = r.held.Resume() // there is nobody left to resume
	}
	for _, request := range r.deferred {
		request.Reply(fmt.Sprintf("job %s has ended", r.key()), nil)
	}
}

// during runs something that can take minutes, and meanwhile serves the queue
// and whatever stops the task.
func (r *running) during(slow func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		slow()
	}()
	for {
		select {
		case <-done:
			return
		case result := <-r.task.Done():
			r.result = &result
		case <-r.member.Wake():
			r.member.Attend()
		case request := <-r.member.Requests():
			if request.Verb == VerbCancel {
				r.serve(request)
			} else {
				r.deferred = append(r.deferred, request)
			}
		case sig := <-r.signals:
			if sig == syscall.SIGCONT {
				r.suspended = false
			} else if sig != syscall.SIGTSTP {
				r.signal(sig)
			}
		}
	}
}
