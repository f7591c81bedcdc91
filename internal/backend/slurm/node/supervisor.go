package node

import (
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/gpu"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/task/life"
	"gpurun/internal/task/program"
	"gpurun/wrap"
)

const (
	lookEvery   = time.Second     // for --amend and --cancel --grace
	homeTimeout = 2 * time.Second // after which a stop goes ahead of the stop file
)

// inSlurm is a stop that has come as SIGTERM. The host knows whether --cancel sent it.
var inSlurm = job.Cancel("in Slurm")

// A supervisor takes a job's Machine through one attempt. Slurm has the queue, so
// another attempt is another process.
type supervisor struct {
	*attempt
	loop *life.Loop
	*wrap.Task
	launch *launch
	ended  bool // under recording: nothing may be written over the last word
}

func (a *attempt) supervise(wardenFD string) (code int, err error) {
	fd, err := strconv.Atoi(wardenFD)
	if err != nil {
		return 0, err
	}
	unix.CloseOnExec(fd)
	if err := a.open(); err != nil {
		return 0, err
	}
	defer a.close()

	spec := *a.Spec
	spec.Retry = 0
	s := &supervisor{attempt: a, loop: life.New(job.NewMachine(a.key, job.Plain, &spec), a.console)}
	s.loop.Remarks = a.begin()
	s.loop.Do, s.loop.Task = s.obey, s
	// With cgroups Slurm signals every process, and the task is not to hear it from both of us.
	s.loop.Hear = func(sig syscall.Signal) {
		if sig == syscall.SIGTERM {
			s.hear(sig)
		}
	}
	go func() {
		followWarden(os.NewFile(uintptr(fd), "warden"), func(sig syscall.Signal) { s.loop.Post(func() { s.hear(sig) }) })
		s.loop.Tell(job.Stop{Outcome: inSlurm, Now: true})
	}()
	s.loop.Run(func() { s.loop.Send(job.Offered{}) })

	a.recording.Lock()
	defer a.recording.Unlock()
	s.ended = true
	return a.finish(s.loop.Outcome, s.loop.Remarks), nil
}

func (s *supervisor) hear(sig syscall.Signal) {
	switch sig {
	case syscall.SIGTERM:
		s.loop.Send(job.Stop{Outcome: inSlurm})
	case syscall.SIGINT: // the keeper has climbed the ladder
		interrupted, _ := job.Signalled(sig)
		s.loop.Send(job.Stop{Outcome: interrupted})
	case syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2:
		if s.loop.Phase.HasTask() {
			s.Signal(sig)
		}
	}
}

func (s *supervisor) obey(order job.Order) {
	switch order {
	case job.Prepare:
		go s.getReady(s.loop.Try)
	case job.Launch:
		s.start()
	}
}

// getReady runs apart, since it may wait for other nodes, or for a file system.
func (s *supervisor) getReady(try int) {
	launch, instead := s.prepare()
	if launch == nil {
		s.loop.Tell(job.Stop{Outcome: instead})
		return
	}
	s.look()
	s.loop.Post(func() {
		s.launch = launch
		s.loop.Send(job.Prepared{Try: try})
	})
	for range time.Tick(lookEvery) {
		s.look()
	}
}

// look acts on what the host, or another node, has written.
func (s *supervisor) look() {
	s.files.refresh()
	if limit, amended := s.files.Time(LimitName); amended {
		s.loop.Tell(job.Amend{Limit: &limit, ByRoot: true}) // the host has judged it
	}
	if grace, hurried := s.files.Time(GraceName); hurried {
		s.loop.Tell(job.Stop{Outcome: inSlurm, Within: grace, Now: grace <= time.Millisecond})
	}
	if s.abandoned() {
		s.loop.Tell(job.Stop{Outcome: inSlurm})
	}
}

func (s *supervisor) start() {
	spec, err := s.Spec, s.launch.failure
	command := wrap.Command{
		Path: s.launch.path, Args: s.launch.args, Env: s.launch.env, Streams: s.streams(),
		StopSignal: spec.NamedSignal(), Grace: spec.GraceFor(job.Exited), GraceOnly: spec.OldRules, Terminal: s.console,
	}
	command.OnGPU = func(pids []int) ([]int, bool) { return gpu.UseOf(gpu.Cards(queue.DriverLimit()), pids) }
	command.Ended = func(result wrap.Result) { s.loop.Tell(job.Exit(result).Event()) }
	if err == nil {
		s.announce(s.launch)
		s.log.flush()
		s.Task, err = command.Start()
	}
	if err != nil {
		failure := program.Explain(spec, err)
		s.console.Say(failure.Error())
		s.loop.Send(job.Gone{Outcome: job.Outcome{Code: failure.Code, Reason: failure.Error()}})
	}
}

// Ask first writes down why, since Slurm may not leave the time to do so afterwards.
func (s *supervisor) Ask(sig syscall.Signal) {
	outcome, remarks, written := s.loop.Outcome, s.loop.Remarks, make(chan struct{})
	go func() {
		defer close(written)
		s.recording.Lock()
		defer s.recording.Unlock()
		if !s.ended {
			_ = os.WriteFile(s.files.path(StopName), nil, 0o600) // the signal follows anyway
			s.record(outcome, remarks)
		}
	}()
	select {
	case <-written:
	case <-time.After(homeTimeout):
	}
	s.Task.Ask(sig)
}
