package wrap

import (
	"cmp"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"gpurun/internal/job"
	"gpurun/internal/task/life"
	"gpurun/internal/task/terminal"
)

// Run runs the command to its end, as gpurun does but with no queue and no GPUs. The
// program is found on PATH, and gets the caller's environment and open files, and a
// terminal if the caller has one. One stray Ctrl-C only warns; a second asks it to
// stop, and a third kills it.
//
// Run takes over this process's signals and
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
	options := terminal.Options{Prefix: filepath.Base(os.Args[0]) + ": "}
	result, err := terminal.Keep(options, func(console *terminal.Console) (terminal.Result, error) {
		return c.keep(path, console)
	})
	return Result{Code: result.Code, Interrupted: result.Interrupted}, err
}

// keep is the life of a job that has no queue to wait in.
func (c Command) keep(path string, console *terminal.Console) (result terminal.Result, err error) {
	spec := job.NewSpec()
	spec.StopSignal, spec.Grace = cmp.Or(c.StopSignal, syscall.SIGTERM), c.Grace
	if c.Grace < 0 {
		spec.Grace = math.MaxInt64 / 2 // no deadline
	}
	loop := life.New(job.NewMachine("", job.Plain, spec), console)
	command := Command{
		Path: path, Args: c.Args, Env: os.Environ(), StopSignal: c.StopSignal, Grace: spec.Grace, Terminal: console,
	}
	command.Suspended = loop.Suspended
	command.Ended = func(own Result) {
		loop.Post(func() {
			result.Code = own.Code
			loop.Send(job.Exit(own).Event())
		})
	}
	loop.Do = func(order job.Order) {
		switch order {
		case job.Prepare:
			loop.Send(job.Prepared{Try: loop.Try})
		case job.Launch:
			loop.Task, err = command.Start()
			if err != nil {
				loop.Send(job.Gone{Outcome: job.Refuse(err)})
			}
		}
	}
	loop.Run(func() { loop.Send(job.Offered{}) })
	result.Interrupted = loop.Result().Interrupted
	return result, err
}
