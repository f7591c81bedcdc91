package local

import (
	"cmp"
	"os"
	"path/filepath"
	"syscall"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/sys/proc"
	"gpurun/internal/sys/sigaction"
	"gpurun/internal/task/container"
	"gpurun/internal/task/scope"
	"gpurun/wrap"
)

// containerNotes is in the private directory of a job whose command names an engine.
const containerNotes = "containers"

// furnishContainers makes the notes, and the shims that a script will find. It runs apart from the loop.
// It waits even for a slow home, since a container would otherwise escape the job.
func (a *attempt) furnishContainers(spec *job.Spec) {
	if !a.command.UsesEngine() {
		return
	}
	dir, err := a.home.Make(a.home.id)
	if err != nil {
		return
	}
	path, _ := spec.Env.Lookup("PATH")
	notes, shims := a.home.path(containerNotes), filepath.Join(dir, container.ShimsName)
	if os.WriteFile(notes, nil, 0o600) == nil && container.MakeShims(shims, path) == nil {
		a.notes = notes
	}
}

// markContainers has the containers of the assignment labelled as the job's.
func (a *attempt) markContainers() {
	if !a.command.UsesEngine() {
		return
	}
	to, env := a.assignment, job.Env(a.assignment.Env)
	to.Tag, to.Notes = a.member.Job.Tag(), a.notes
	switch path, _ := env.Lookup("PATH"); {
	case container.Creates(to.Args):
		to.Args = container.Mark(container.Patient(to.Args, to.Grace), to.Tag, true)
	case a.notes == "":
		a.sayFirst("warning: the job has no directory in your home, so a container that it starts " +
			"may reach other jobs' GPUs, and is not stopped with it")
	default:
		shims := filepath.Join(filepath.Dir(a.notes), container.ShimsName)
		to.Env = env.With("PATH="+shims+":"+path, container.NotesVariable+"="+a.notes)
	}
}

// adopt is for a task that another process has started.
func (a *attempt) adopt(s *supervision, orphan wrap.Orphan) {
	notes, noted := a.home.path(containerNotes), make(chan bool, 1)
	a.home.urgent.try(homeTimeout, func() error {
		_, err := os.Stat(notes)
		noted <- err == nil
		return nil
	})
	if len(noted) > 0 && <-noted {
		s.Tag, s.Notes = a.member.Job.Tag(), notes
	}
	command := s.command()
	s.includeContainers(&command, a.member.Lease(), orphan.Signalled)
	s.Task = command.Adopt(orphan)
	s.containers.Follow()
}

// publishContainers lets whoever samples the GPUs tell whose the containers' processes are.
func (a *attempt) publishContainers(ids []string) {
	if !a.underWay() {
		return
	}
	a.member.Change(func(_ *queue.Tx, entry *state.Job) {
		if entry.Task != nil {
			entry.Task.Containers = ids
		}
	})
}

// includeContainers makes them part of the task, if it may start any.
func (s *supervision) includeContainers(command *wrap.Command, lease int, resumed bool) {
	if s.Tag == "" {
		return
	}
	plain := *command
	set := container.New(container.Task{
		Tag: s.Tag, Notes: s.Notes, Args: s.Args, Env: s.Env, Lease: lease,
		StopSignal: s.StopSignal, Grace: s.Grace, Resumed: resumed,
		PIDs: func() []int { return s.Task.PIDs() }, BeforeStop: plain.BeforeStop,
		OnGPU: func(pids []int) []int {
			present, _ := plain.OnGPU(pids)
			return present
		},
		Found: func(ids []string) {
			select {
			case <-s.found: // which is out of date
			default:
			}
			s.found <- ids
		},
		Warn: func(line string) { s.console.Say("warning: " + line) }, Note: s.console.Note,
	})
	s.containers = set
	command.Independent = func(pid int) bool { return plain.Independent(pid) || set.Serves(pid) }
	command.Waits = func(pid int) bool { return plain.Waits(pid) || set.AwaitedBy(pid) }
	command.Relays = set.Relays
	command.Ended = func(result wrap.Result) {
		result = withContainers(result, set.Await(result.Code != 0))
		if !result.Stopped && scope.ShuttingDown() {
			// The engine may have stopped the container before the keeper's own signal is due.
			if self, err := proc.Read(os.Getpid()); err == nil {
				result.Stopped = self.Signal(syscall.SIGTERM) == nil
				sigaction.Deliver(syscall.SIGTERM)
			}
		}
		plain.Ended(result)
	}
}

// withContainers is how a task has ended, given how its processes have and how its containers have.
func withContainers(result wrap.Result, end container.End) wrap.Result {
	switch {
	case end.Stopped && (result.Stopped || result.Code == 0):
		result.Stopped, result.Unsaved = true, cmp.Or(result.Unsaved, end.Unsaved)
	case end.Stopped:
		result.Left = end.Name
	case result.Code != 0 || result.Stopped:
	case end.Code != 0:
		result.Code, result.Failed = end.Code, end.Name
	case end.Unseen:
		result.Unseen = true
	}
	return result
}

// Ask implements task, as do the four after it.
func (s *supervision) Ask(sig syscall.Signal) {
	s.containers.Ask(sig)
	s.Task.Ask(sig)
}

func (s *supervision) Kill() {
	s.containers.Kill()
	s.Task.Kill()
}

func (s *supervision) Freeze() {
	s.containers.Freeze()
	s.Task.Freeze()
}

func (s *supervision) Thaw() {
	s.Task.Thaw()
	s.containers.Thaw()
}

func (s *supervision) PIDs() []int { return append(s.Task.PIDs(), s.containers.PIDs()...) }
