package local

import (
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/gpu"
	"gpurun/internal/gpu/mps"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/record"
	"gpurun/internal/sys/proc"
	"gpurun/internal/task/container"
	"gpurun/internal/task/program"
	"gpurun/internal/task/scope"
	"gpurun/internal/task/terminal"
	"gpurun/internal/user/notify"
	"gpurun/wrap"
)

// A supervision is one task under this process, be that a supervisor or a keeper
// that has none. It writes the task's part of the record.
type supervision struct {
	*wrap.Task
	*assignment
	console *terminal.Console
	home    *home
	ended   chan wrap.Result // has room for the one result

	containers *container.Set // nil if it can start none
	found      chan []string  // has the latest list of those that run

	mu     sync.Mutex
	record *record.Record // nil if the job has none
	facts  record.Task
}

func newSupervision(a *assignment, console *terminal.Console, h *home, r *record.Record) *supervision {
	return &supervision{
		assignment: a, console: console, home: h, record: r, ended: make(chan wrap.Result, 1),
		found: make(chan []string, 1),
		facts: record.Task{Attempt: a.Attempt, Stage: record.Running, Boot: record.ThisBoot(), Namespace: proc.PIDNamespace()},
	}
}

// write cannot fail for want of room. After any other failure the verdict is at worst lost.
func (s *supervision) write(change func(*record.Task)) { _ = s.tryWrite(change) }

func (s *supervision) tryWrite(change func(*record.Task)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.facts)
	if s.record == nil {
		return nil
	}
	return s.record.WriteTask(s.Run, s.facts)
}

func (s *supervision) writeResult(stage record.TaskStage, result wrap.Result) {
	s.write(func(t *record.Task) {
		t.Stage, t.Ended, t.Code, t.Signal = stage, time.Now(), result.Code, result.Signal
		t.Stopped, t.Left, t.Unseen, t.Unsaved = result.Stopped, result.Left != "", result.Unseen, result.Unsaved != ""
	})
}

// resultOf reads what writeResult wrote.
func resultOf(t record.Task) wrap.Result {
	result := wrap.Result{Code: t.Code, Signal: t.Signal, Stopped: t.Stopped, Unseen: t.Unseen}
	if t.Left {
		result.Left = "a process"
	}
	if t.Unsaved {
		result.Unsaved = "a program had no way to save, since it does not handle its stop signal: give it a handler"
	}
	return result
}

// replant goes on in a record that has been put back.
func (s *supervision) replant(r *record.Record) {
	s.write(func(*record.Task) { s.record = r })
}

func (s *supervision) command() wrap.Command {
	command := wrap.Command{
		Path: s.Path, Args: s.Args, Env: s.Env, Dir: s.Dir, Terminal: s.console,
		StopSignal: s.StopSignal, Grace: s.Grace, GraceOnly: s.GraceOnly,
	}
	command.Independent, command.Waits = independent, s.keepsAnotherJob
	command.BeforeStop = func() {
		s.home.raiseStopFile()
		s.write(func(t *record.Task) { t.Signalled = true }) // so that it gets no second signal from another
	}
	command.OnGPU = func(pids []int) ([]int, bool) { return gpu.UseOf(gpu.Named(s.UUIDs, queue.DriverLimit()), pids) }
	command.Ended = func(result wrap.Result) {
		s.writeResult(record.Gone, result)
		s.ended <- result
	}
	return command
}

// start starts a command that came from s.command. The first descriptor that it inherits is the lease.
func (s *supervision) start(command wrap.Command) (err error) {
	if s.MPS != nil {
		session, mpsErr := mps.Start(s.MPS.Request)
		if mpsErr != nil {
			return &program.Error{Code: job.ExitRefused, Cause: mpsErr.Error()}
		}
		closeMPS := s.underMPS(&command, session)
		defer func() {
			if err != nil {
				closeMPS()
			}
		}()
	}
	s.includeContainers(&command, command.Inherit[0], false)
	started := command.Started
	command.Started = func(pid int) {
		leader := proc.Child(pid)
		s.write(func(t *record.Task) { t.PID, t.PIDStart, t.Session = pid, leader.Start, leader.Session })
		if started != nil {
			started(pid)
		}
	}
	s.Task, err = command.Start()
	if err == nil {
		s.containers.Follow()
		s.encloseSoon()
	}
	return err
}

func (s *supervision) encloseSoon() {
	time.AfterFunc(scope.Delay, func() {
		s.mu.Lock()
		gone := s.facts.Stage == record.Gone
		s.mu.Unlock()
		if !gone {
			scope.Enclose("gpurun job "+string(state.NewKey(s.ID, s.Run)), s.Task.PIDs)
		}
	})
}

func (s *supervision) underMPS(command *wrap.Command, session *mps.Session) (closeMPS func()) {
	closeMPS = func() {
		if err := session.Close(); err != nil {
			s.console.Say("warning: " + err.Error())
		}
	}
	command.Env = job.Env(command.Env).With(session.Env()...)
	command.Inherit = append(command.Inherit, int(session.Lease().Fd()))
	// A client's death in mid-kernel could hang the others, so its GPU work is ended
	// first. One that handles the signal keeps its GPU, to save its work.
	command.BeforeSignal = func(sig syscall.Signal, pids []int) {
		session.TerminateClients(slices.DeleteFunc(slices.Clone(pids), func(pid int) bool { return proc.Catches(pid, sig) }))
	}
	command.Ended = func(result wrap.Result) {
		s.writeResult(record.Gone, result)
		closeMPS()
		s.ended <- result
	}
	return closeMPS
}

// refusal is the report on a task that could not be started.
func refusal(name, dir string, err error) *report {
	if errors.As(err, new(noSupervisor)) {
		return &report{Result: wrap.Result{Code: job.ExitRefused}, Refusal: err.Error(), Unstarted: true}
	}
	spec := &job.Spec{Command: job.Command{Args: []string{name}, Dir: dir}, Request: job.Request{Detached: dir != ""}}
	failure := program.Explain(spec, err)
	return &report{Result: wrap.Result{Code: failure.Code}, Refusal: failure.Error(), Unstarted: proc.Exhausted(err)}
}

// keepsAnotherJob picks a gpurun that the task has left waiting for its turn.
func (s *supervision) keepsAnotherJob(pid int) bool {
	p, err := proc.Read(pid)
	return err == nil && strings.HasPrefix(p.Name, "gpurun") &&
		slices.ContainsFunc(proc.OpenFiles(pid), func(file string) bool {
			return queue.IsLeaseOfAnother(file, state.NewKey(s.ID, s.Run))
		})
}

// independent picks what a task may start that is no part of it: the processes of a
// job that it has detached, and an MPS daemon, which may serve other jobs. All lead
// their own sessions. Nor is what delivers a notification any part of the task.
func independent(pid int) bool {
	p, err := proc.Read(pid)
	if err != nil {
		return false
	}
	if notify.Delivers(pid) {
		return true
	}
	leader := proc.Args(p.Session)
	if len(leader) == 0 || p.Session == os.Getpid() {
		return false
	}
	return leader[0] == keeperName || leader[0] == mps.GuardianName || slices.Equal(leader, []string{supervisorName, apart})
}
