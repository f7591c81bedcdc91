package local

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/pool/state"
	"gpurun/internal/sys/proc"
	"gpurun/internal/task/framework"
	"gpurun/internal/task/input"
	"gpurun/internal/task/program"
	"gpurun/internal/task/supervise"
	"gpurun/internal/user/logfile"
	"gpurun/internal/view/display"
	"gpurun/status"
)

// stuckAfter is how long a job may hold GPUs while it looks for its program.
const stuckAfter = 3*homePatience + time.Second

// prepare does apart whatever a start needs of the file system.
func (k *keeper) prepare() {
	try, spec, h := k.Try, k.Spec, k.home
	if k.sweep != nil || spec.Reserve {
		k.Send(job.Prepared{Try: try})
		return
	}
	a, marks := &attempt{keeper: k, gpus: k.gpus(), host: hostUse{oomKills: -1, latest: -1, looked: time.Now()}}, k.restorable()
	waited := spec.Attempts == 0 && (k.waited || k.Kind == job.Run)
	if k.attempt != nil {
		a.changed = k.attempt.changed
	}
	watchdog := k.After(stuckAfter, func() {
		if k.stuck = k.Phase == job.Starting; k.stuck {
			k.Console.Say("warning: the job's directory or PATH does not answer, so it lets others go first")
			k.Send(job.Yield{})
		}
	})
	marked := h.records.later(marks, h.markStarted)
	go func() {
		if h.marks.finish(homePatience) {
			a.places = *cmp.Or(h.places.Load(), &places{})
		}
		unmarked := !marked()
		if a.find(&spec); waited {
			a.changed = changedFiles(&spec)
		}
		if spec.AutoMemory {
			a.logStart = logfile.End(h.LogPath(h.id, h.run))
		}
		watchdog.Stop()
		k.Post(func() {
			if entry := k.member.Job; k.Try == try && k.Phase == job.Starting && len(entry.GPUs) < entry.Num {
				k.Console.Say("warning: the job has lost a GPU before its start, and waits again")
				k.Send(job.Yield{})
			}
			if k.Try != try || k.Phase != job.Starting {
				k.stuck = false
				a.stdin.Close()
				k.publish()
				return
			}
			if k.attempt = a; unmarked {
				k.witness(startedName)
			}
			k.Send(job.Prepared{Try: try})
		})
	}()
}

func (a *attempt) find(spec *job.Spec) {
	a.command = framework.Read(spec, len(a.gpus))
	if a.path, a.failure = program.Find(spec, spec.Args[0]); a.failure != nil || a.log == nil {
		return
	}
	if a.stdin, a.failure = input.Open(spec.Input); a.failure != nil {
		a.failure = &program.Error{Code: job.ExitRefused, Cause: "cannot give it its standard input: " + a.failure.Error()}
	}
}

func (k *keeper) launch() {
	switch a := k.attempt; {
	case k.sweep != nil:
		k.Task = k.sweep
	case k.Spec.Reserve:
		k.printReservation()
		k.Send(job.Gone{})
	default:
		k.Task, a.began = a, time.Now()
		if err := a.start(); err != nil {
			failure := program.Explain(&k.Spec, err)
			if k.Spec.Quiet && failure.Code != job.ExitRefused { // which is said at the end in any case
				k.Console.Say(failure.Error())
			}
			// Whoever runs a job in the foreground is there to be told, and to try again.
			unstarted := proc.Exhausted(err) && (k.Spec.Detached || k.Kind == job.Run)
			a.end(job.Gone{Outcome: job.Outcome{Code: failure.Code, Reason: failure.Error(), Unstarted: unstarted}})
		}
	}
}

func (a *attempt) start() (err error) {
	defer a.stdin.Close()
	spec := &a.Spec
	if a.failure != nil {
		return a.failure
	}
	devices := a.devices()
	if len(devices) < a.member.Job.Num {
		return &program.Error{Code: job.ExitRefused, Cause: "it was given a GPU that it cannot see; see gpurun --doctor, and submit it again"}
	}
	launch, err := a.fit(devices)
	if err != nil {
		return err
	}
	for _, g := range a.gpus {
		if g.Sampled == 0 && a.member.Job.View != "" {
			a.Console.Say("warning: the driver shows no GPU " + g.Name() + ", so the task may run on the CPU; gpurun --init auto goes back to the real ones")
		}
	}
	command := supervise.Command{
		Path: a.path, Args: launch.Args, Env: launch.Env(a.environment()), Inherit: []int{a.member.Lease()},
		StopSignal: spec.StopSignal, ExactSignal: spec.ExactSignal, Grace: spec.GraceFor(job.Exited), GraceOnly: spec.OldRules, Outlive: spec.Detached,
		Independent: independent, OnGPU: onGPU(uuids(a.gpus)), BeforeStop: a.home.raiseStopFile,
	}
	if spec.MPS {
		if err := a.startMPS(&command); err != nil {
			return &program.Error{Code: job.ExitRefused, Cause: err.Error()}
		}
	}
	if a.given.Rewind(); spec.Attempts == 1 {
		a.tellOfChanges()
	}
	if spec.Detached {
		command.Dir = spec.Dir
	}
	if a.log == nil {
		command.Started = func(pid int) {
			a.note("job %s started on %s, pid %d%s", a.Key, describeGPUs(a.gpus), pid, launch.Summary())
		}
	} else {
		a.note("job %s started on %s%s", a.Key, describeGPUs(a.gpus), launch.Summary())
		output, err := a.log.connect()
		if err != nil {
			return err
		}
		defer output.Close()
		command.Streams = []uintptr{a.stdin.Fd(), output.Fd(), output.Fd()}
	}
	if a.Task, err = a.Start(command, a.ended); err == nil {
		a.settling = a.After(settleTime, a.settle)
	}
	return err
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
