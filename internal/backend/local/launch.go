package local

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
	"gpurun/internal/gpu/mps"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/sys/proc"
	"gpurun/internal/sys/wire"
	"gpurun/internal/task/framework"
	"gpurun/internal/task/input"
	"gpurun/internal/task/program"
	"gpurun/internal/text/display"
	"gpurun/status"
	"gpurun/wrap"
)

// stuckAfter is how long a job may hold GPUs while it looks for its program.
const stuckAfter = 3*homeTimeout + time.Second

// prepare does apart whatever a start needs of the file system.
func (k *keeper) prepare() {
	try, spec := k.Try, k.Spec
	if k.sweep != nil || spec.Reserve {
		k.Send(job.Prepared{Try: try})
		return
	}
	a, l := k.newAttempt(), k.newLook()
	a.expectCards()
	watchdog := k.After(stuckAfter, func() {
		k.stuck = k.Phase == job.Starting
		if k.stuck {
			k.Console.Say("warning: the job's directory or PATH does not answer, so it lets others go first")
			k.Send(job.Yield{})
		}
	})
	go func() {
		a.gather(&spec, l)
		watchdog.Stop()
		if !k.Post(func() { k.prepared(a, l, try) }) {
			a.dismiss()
		}
	}()
}

// gather runs apart from the loop.
func (a *attempt) gather(spec *job.Spec, l *look) {
	if a.log != nil {
		a.supervisor, a.failure = a.takeSupervisor() // which starts up meanwhile
		a.log.finish(homeTimeout)                    // what has been said so far comes first
	}
	a.places = a.home.awaitPlaces()
	spec = a.enterSnapshot(l, spec)
	a.command = framework.Read(spec, len(a.gpus))
	a.furnishContainers(spec)
	if a.failure == nil {
		a.failure = a.find(spec)
	}
	if spec.Attempts > 0 || spec.AutoMemory {
		a.logStart = a.home.logEnd()
	}
	a.beginLook(l, spec)
}

func (a *attempt) find(spec *job.Spec) (err error) {
	a.path, err = program.Find(spec, spec.Args[0])
	if err != nil || a.log == nil {
		return err
	}
	a.stdin, err = input.Open(spec.Input)
	if err != nil && !proc.Exhausted(err) {
		return &program.Error{Code: job.ExitRefused, Cause: "cannot give it its standard input: " + err.Error()}
	}
	return err
}

func (k *keeper) prepared(a *attempt, l *look, try int) {
	due := func() bool { return k.Try == try && k.Phase == job.Starting }
	if entry := k.member.Job; due() && len(entry.GPUs) < entry.Num {
		k.Console.Say("warning: the job has lost a GPU before its start, and waits again")
		k.Send(job.Yield{})
	}
	k.replantRecord() // which may show that the job has been cancelled
	if !due() {
		k.stuck = false
		a.dismiss()
		k.publish()
		return
	}
	k.attempt, k.look = a, l
	k.Send(job.Prepared{Try: try})
}

func (k *keeper) launch() {
	switch a := k.attempt; {
	case k.sweep != nil:
		k.Task = k.sweep
	case k.Spec.Reserve:
		k.printReservation()
		k.Send(job.Gone{})
	case k.unwritten != nil && k.Spec.Detached:
		k.Task = a
		a.end(unrecorded(k.unwritten))
	default:
		k.Task, a.began = a, time.Now()
		a.noteCards()
		if err := a.start(); err != nil {
			a.end(refusal(k.Spec.Args[0], a.taskDir(), err))
		}
	}
}

// unrecorded is the report on a task that is not started, since nobody would know that it was.
func unrecorded(err error) *report {
	return &report{
		Result: wrap.Result{Code: job.ExitRefused}, Refusal: "cannot write its record: " + err.Error(), Unstarted: true,
	}
}

func (a *attempt) taskDir() string {
	if a.look != nil && a.look.inside != nil {
		return a.look.inside.Dir
	}
	if a.Spec.Detached {
		return a.Spec.Dir
	}
	return ""
}

func (a *attempt) start() error {
	if a.failure != nil {
		return a.failure
	}
	devices := a.devices()
	if len(devices) < a.member.Job.Num {
		return &program.Error{
			Code: job.ExitRefused, Cause: "it was given a GPU that it cannot see; see gpurun --doctor, and submit it again",
		}
	}
	launch, err := a.fit(devices)
	if err != nil {
		return err
	}
	for _, g := range a.gpus {
		if g.Sampled == 0 && a.member.Job.View != "" {
			a.sayFirst("warning: the driver shows no GPU " + g.Name() +
				", so the task may run on the CPU; gpurun --init auto goes back to the real ones")
		}
	}
	a.given.Rewind()
	a.tellOfCode()
	a.assignment = a.terms()
	a.assignment.Path, a.assignment.Args, a.assignment.Env = a.path, launch.Args, launch.Env(a.environment())
	a.markContainers()
	if a.Spec.MPS {
		a.assignment.MPS = a.mpsRequest()
	}
	where := fmt.Sprintf("job %s started on %s", a.Key, describeGPUs(a.gpus))
	summary := launch.Summary()
	if a.Spec.Copy != "" {
		summary += "; in a snapshot"
	}
	if a.log == nil {
		return a.startHere(func(pid int) { a.note("%s, pid %d%s", where, pid, summary) })
	}
	if !a.Spec.Quiet {
		a.sayFirst(where + summary)
	}
	return a.startApart()
}

// sayFirst says what must come before the task's own output.
func (a *attempt) sayFirst(line string) {
	if a.log == nil {
		a.Console.Say(line)
	} else {
		a.firstLines = append(a.firstLines, line)
	}
}

// terms is the part of an assignment that an adopted task has too.
func (a *attempt) terms() *assignment {
	spec := &a.Spec
	return &assignment{
		ID: a.home.id, Run: a.home.run, Attempt: spec.Attempts, Dir: a.taskDir(), UUIDs: uuids(a.gpus),
		StopSignal: spec.NamedSignal(), Grace: spec.GraceFor(job.Exited), GraceOnly: spec.OldRules,
	}
}

func (a *attempt) mpsRequest() *mpsRequest {
	request := mps.Request{Pool: a.queue.Paths.Live, Job: string(a.Key), Shared: a.member.Job.Shares()}
	if named := uuids(a.gpus); len(named) == len(a.gpus) {
		request.UUIDs = named
	}
	for _, g := range a.gpus {
		request.Indices = append(request.Indices, g.Index)
		request.LimitMiB = append(request.LimitMiB, a.member.Job.PromisedMiB(g))
	}
	return &mpsRequest{Request: request}
}

// startHere is for a task that has the caller's own streams and terminal.
func (a *attempt) startHere(tell func(pid int)) error {
	s := newSupervision(a.assignment, a.Console, a.home, a.record)
	command := s.command()
	command.Inherit, command.Started, command.Suspended = []int{a.member.Lease()}, tell, a.Suspended
	if err := s.start(command); err != nil {
		return err
	}
	a.supervise(s)
	a.started(s.PID())
	return nil
}

// startApart hands the task to the attempt's supervisor.
func (a *attempt) startApart() error {
	defer a.stdin.Close()
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return os.NewSyscallError("pipe", err)
	}
	defer unix.Close(pipe[1])
	a.output = os.NewFile(uintptr(pipe[0]), "output") // kept, so that the task can go on printing if the supervisor is killed
	if err := proc.InheritOrphans(); err != nil {
		return err
	}
	if !a.supervisor.listen(func(m message) { a.Post(func() { a.hear(m) }) }) {
		return errSupervisorDied
	}
	a.log.supervisor.Store(a.supervisor)
	a.assignment.Entry, a.assignment.FirstLines = a.member.Job, a.firstLines
	if a.Spec.Detached {
		a.assignment.Spec = wire.Raw(bytes.TrimSpace(a.Spec.Encode()))
	}
	a.task, a.launched = a.supervisor, queue.Now()
	defer a.supervisor.wake()
	if a.look.holdsLog {
		a.supervisor.send(message{Kind: doAwaitForeword})
	}
	return a.supervisor.hand(message{Kind: doStart, Assignment: a.assignment},
		a.record.Fd(), a.member.Lease(), int(a.stdin.Fd()), pipe[0], pipe[1])
}

// printReservation gives the line for eval.
func (k *keeper) printReservation() {
	line, env := "export", map[string]string{}
	for _, setting := range k.claim() {
		name, value, _ := strings.Cut(setting, "=")
		line, env[name] = line+" "+name+"="+display.Quote(value), value
	}
	if k.Spec.JSON {
		document, _ := display.JSON(map[string]any{"version": status.Version, "ids": []int64{k.home.id}, "env": env}) // of plain types
		line = strings.TrimSpace(string(document))
	}
	if _, err := fmt.Fprintln(os.Stdout, line); err != nil && !errors.Is(err, syscall.EPIPE) {
		k.Console.Say("warning: " + err.Error())
	}
	k.note("job %s reserves GPU %s until %s; give it back early with gpurun --cancel %[1]s", k.Key,
		display.List(state.Names(k.gpus())), display.Clock(time.Now().Add(k.Spec.Limit), time.Now()))
}
