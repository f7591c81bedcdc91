package wrap

import (
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// leftovers are the processes that outlive a task's command.
//
// After a command that has exited with 0 they may be the user's real work, as
// with `nohup python train.py &`. Then the task goes on for as long as they are
// at work, and fails if one of them does. In any other case they have the grace
// period to finish, as an upload of results needs.
type leftovers struct {
	*Task
	result   Result
	began    time.Time
	mayWork  bool
	activity activity
	pressed  bool // they have been asked to stop
	said     string
	alone    map[int]bool // those that have been seen to live on without their parents
}

// awaitLeftovers returns, when the task's last process is gone, how the task has ended.
func (t *Task) awaitLeftovers(command Result) Result {
	if !t.hasLeftovers() {
		return command
	}
	l := &leftovers{
		Task: t, result: command, began: time.Now(), alone: map[int]bool{},
		mayWork: command.Code == 0 && !command.Stopped && !t.command.GraceOnly,
	}
	idleLimit := t.command.Grace
	if l.mayWork {
		idleLimit = max(idleLimit, time.Second) // it takes a moment to tell work from idleness
	}
	l.activity = newActivity(idleLimit, &t.command)
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, unix.SIGCHLD)
	defer signal.Stop(deaths)
	// A grandchild's death, or a server's exec, raises no SIGCHLD here.
	looks := time.NewTicker(min(max(idleLimit/4, 10*time.Millisecond), time.Second))
	defer looks.Stop()
	for looked := false; ; {
		left := l.collect()
		if len(left) == 0 {
			return l.result
		}
		if looked {
			l.judge(left)
		}
		select {
		case <-deaths:
			looked = false
		case <-t.nudge:
			looked = false
		case <-looks.C:
			looked = true
		}
	}
}

func (t *Task) hasLeftovers() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.roots(), func(p proc.Process) bool {
		return t.command.Independent == nil || !t.command.Independent(p.PID)
	})
}

// collect reaps those that have died, and lists the rest.
func (l *leftovers) collect() []proc.Process {
	for {
		for l.countDeaths() { // each may have left orphans of its own
		}
		left, spared, asked := l.press()
		for _, p := range topmost(left) {
			l.alone[p.PID] = l.alone[p.PID] || !proc.SignalsOf(p.PID).Killed()
		}
		if asked && !l.pressed && len(left) > 0 {
			l.noteStop(left)
		}
		if len(left) > 0 {
			return left
		}
		if l.countDeaths() {
			continue // it died as we looked, and its children may have been missed
		}
		for _, p := range spared {
			l.command.Terminal.Note("leaving " + describe(p) + " running")
		}
		return nil
	}
}

// countDeaths takes the first failure of the user's work for the task's, and reports whether any process has died.
func (l *leftovers) countDeaths() bool {
	dead := l.deadOrphans()
	for _, p := range dead {
		if !l.pressed && l.beingKilled() {
			l.noteStop([]proc.Process{p}) // SIGKILL does not wait for press
		}
		status, err := peekAtExit(p.PID)
		end := resultOf(status)
		if err == nil && l.mayWork && !l.pressed && l.result.Code == 0 && end.Code != 0 && l.wasWork(p, end.Code) {
			l.result.Code, l.result.Signal, l.result.Failed = end.Code, end.Signal, describe(p)
			l.tellResult()
		}
		_, _ = unix.Wait4(p.PID, nil, unix.WNOHANG, nil) // its status has been read
	}
	return len(dead) > 0
}

func (l *leftovers) tellResult() {
	if l.command.Exited != nil {
		l.command.Exited(l.result)
	}
}

func (l *leftovers) beingKilled() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.killing
}

// lastAct is how shortly before a command's end a process has started, if starting it was what the command was for.
const lastAct = 500 * time.Millisecond

// wasWork tells the user's work from what only went along with the command, such
// as a monitor or a filter of its output. How those end says nothing of the job.
func (l *leftovers) wasWork(p proc.Process, code int) bool {
	const timedOut = 124
	dismissals := []syscall.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGPIPE, unix.SIGKILL}
	dismissed := slices.Contains(dismissals, syscall.Signal(code-128))
	switch age := p.Age(); {
	case proc.Filter(p.Name), proc.Monitor(p.Name), l.wasThereBefore(p), isResourceTracker(p):
		return false
	case dismissed && !l.alone[p.PID]:
		return false // a helper, which its parent has killed and not waited for
	case l.activity.worked(p.PID):
		return true
	case dismissed, p.Name == "timeout" && code == timedOut:
		return false // as with `kill $monitor`
	default:
		return age-time.Since(l.began) < lastAct || p.CPU().Seconds() >= workingShare*age.Seconds()
	}
}

// isResourceTracker knows the one of Python's multiprocessing by what a dead process still
// shows. It outlives a script, and exits with 1 if it has had to clean up after it.
func isResourceTracker(p proc.Process) bool {
	signals := proc.SignalsOf(p.PID)
	return strings.HasPrefix(p.Name, "python") && signals.Ignores(unix.SIGINT) && signals.Ignores(unix.SIGTERM) &&
		p.CPU() < time.Second
}

// press lists what is left, and kills it if the task is being killed.
func (l *leftovers) press() (left, spared []proc.Process, asked bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	left, spared = l.survey()
	asked = l.killing || l.stop != nil
	if asked && !l.pressed && l.mayWork {
		l.activity.look(left) // before the signal, which may end it at once
	}
	if l.killing {
		l.kill()
	}
	return left, spared, asked
}

// noteStop takes a stop from outside that cuts work short for a stop of the task itself.
func (l *leftovers) noteStop(left []proc.Process) {
	l.pressed = true
	switch {
	case l.result.Stopped:
	case l.mayWork && l.activity.underWay():
		l.result.Stopped = true
	default:
		l.result.Left = describeAll(left)
	}
	l.tellResult()
}

// judge says what the task waits for, and stops it if it has been idle for long enough.
func (l *leftovers) judge(left []proc.Process) {
	l.mu.Lock()
	frozen := l.frozen
	l.mu.Unlock()
	if l.mayWork && !l.pressed {
		l.activity.look(left)
		l.activity.lookAtGPU(left)
	}
	switch {
	case frozen:
		l.activity.restart()
	case !l.pressed && l.activity.idleTooLong():
		l.command.Terminal.Note("stopping what the command left running: " + describeAll(left))
		l.pressed, l.result.Left = true, describeAll(left)
		l.tellResult()
		l.Ask(l.command.StopSignal)
		time.AfterFunc(l.command.Grace, l.Kill)
	case l.mayWork && !l.pressed && l.activity.everWorked:
		l.sayOnce("the command has exited, and the job goes on while what it left running is at work: ", left)
	case l.said == "":
		l.sayOnce("the command has exited; waiting for what it left running: ", left)
	}
}

func (l *leftovers) sayOnce(words string, left []proc.Process) {
	if l.said != words {
		l.said = words
		l.command.Terminal.Note(words + describeAll(left))
	}
}
