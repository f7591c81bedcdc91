// Package wrap runs one command as gpurun does, but with no queue and no GPUs.
//
// The command gets a session of its own, and a terminal if the caller has one.
// One stray Ctrl-C only warns; a second asks it to stop, and a third kills it. It
// counts as ended when its last descendant is gone.
package wrap

import (
	"cmp"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/task/life"
	"gpurun/internal/task/supervise"
)

// Command is what to run. It gets the caller's environment and open files.
type Command struct {
	Args       []string       // the program, found on PATH, and its arguments
	StopSignal syscall.Signal // how it is asked to stop. If zero: SIGTERM, or SIGINT for Python that handles only that
	Grace      time.Duration  // from then until SIGKILL
}

// Result is how a command ended.
type Result struct {
	Code        int  // as a shell reports it: 128+N after signal N
	Interrupted bool // Ctrl-C stopped it, whatever it returned
}

// Exit ends this process as the command ended, so that a shell's loop stops after Ctrl-C.
func (r Result) Exit() { supervise.Result{Code: r.Code, Interrupted: r.Interrupted}.Exit() }

// Run runs the command to its end. It takes over this process's signals and
// children, so call it once, as the main work of a program. On a terminal it starts
// that program a second time, with the same arguments: what comes before Run must
// bear being done twice, and what follows should be [Result.Exit].
func (c Command) Run() (Result, error) {
	if len(c.Args) == 0 {
		return Result{}, exec.ErrNotFound
	}
	path, err := exec.LookPath(c.Args[0])
	if err != nil {
		return Result{}, err
	}
	result, err := supervise.Keep(supervise.Options{Prefix: filepath.Base(os.Args[0]) + ": "}, func(console *supervise.Console) (supervise.Result, error) {
		return c.keep(path, console)
	})
	return Result{Code: result.Code, Interrupted: result.Interrupted}, err
}

// keep is the life of a job that has no queue to wait in.
func (c Command) keep(path string, console *supervise.Console) (result supervise.Result, err error) {
	spec := job.NewSpec()
	spec.StopSignal, spec.Grace = cmp.Or(c.StopSignal, syscall.SIGTERM), c.Grace
	if c.Grace < 0 {
		spec.Grace = math.MaxInt64 / 2 // no deadline
	}
	command := supervise.Command{Path: path, Args: c.Args, Env: os.Environ(), StopSignal: spec.StopSignal, ExactSignal: c.StopSignal != 0, Grace: spec.Grace}
	loop := life.New(job.NewMachine("", job.Plain, spec), console)
	loop.Do = func(order job.Order) {
		switch order {
		case job.Prepare:
			loop.Send(job.Prepared{Try: loop.Try})
		case job.Launch:
			loop.Task, err = loop.Start(command, func(own supervise.Result) {
				result = own
				loop.Send(life.Gone(own))
			})
			if err != nil {
				loop.Send(job.Gone{Outcome: job.Refuse(err)})
			}
		}
	}
	loop.Run(func() { loop.Send(job.Offered{}) })
	result.Interrupted = loop.Result().Interrupted
	return result, err
}
