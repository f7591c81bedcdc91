package local

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/sys/proc"
	"gpurun/internal/task/supervise"
)

// A sweeper writes a runner "run K AT SPEC", "stop CAUSE CODE NOW REASON" or
// "signal N", a line each. It gets back "ready", and then for each run "STATE CODE PEAK".

// runner is a sweeper's hold on one of its runners.
type runner struct {
	process   proc.Process
	orders    io.WriteCloser
	outbox    errands
	run       int64 // 0 while it is idle
	born      time.Time
	idleSince time.Time
}

// A runner that is gone is reported by its reader, so writes need no check.
func (r *runner) give(run int64, sweepAt state.Time, spec *job.Spec) {
	r.run = run
	r.send(fmt.Sprintf("run %d %d %s", run, sweepAt, spec.Encode()))
}

// send does not wait for the runner, which may be stopped.
func (r *runner) send(line string) {
	r.outbox.do(func() { _, _ = io.WriteString(r.orders, line) })
}

func (r *runner) stop(o job.Outcome, now bool) {
	r.send(fmt.Sprintf("stop %d %d %t %q\n", o.Cause, o.Code, now, o.Reason))
	_ = r.process.Signal(syscall.SIGCONT) // it may have just gone
}

func (r *runner) stopped() bool {
	p, err := proc.Read(r.process.PID)
	return err == nil && p.Stopped()
}

func (s *sweeper) runnerOf(run int64) *runner {
	if i := slices.IndexFunc(s.runners, func(r *runner) bool { return r.run == run }); i >= 0 && run != 0 {
		return s.runners[i]
	}
	return nil
}

func (s *sweeper) working() []*runner {
	return slices.DeleteFunc(slices.Clone(s.runners), func(r *runner) bool { return r.run == 0 })
}

func (s *sweeper) drop(r *runner) {
	s.runners = slices.DeleteFunc(s.runners, func(other *runner) bool { return other == r })
}

func (s *sweeper) idleRunner() (*runner, error) {
	if i := slices.IndexFunc(s.runners, func(r *runner) bool { return r.run == 0 }); i >= 0 {
		return s.runners[i], nil
	}
	proc.ReserveThreads() // its runs may use up the rest
	if len(s.runners) > 0 && !proc.RoomFor(threadsForARun*(len(s.starting())+1)) {
		return nil, errors.New(proc.Limit)
	}
	cmd, orders, answers, err := startChild(runnerName, nil)
	if err != nil {
		return nil, err
	}
	r := &runner{born: time.Now(), process: proc.Child(cmd.Process.Pid), orders: orders}
	s.runners = append(s.runners, r)
	go func() {
		_, err := answers.ReadString('\n')
		ready := err == nil
		for {
			var outcome string
			var code int
			var peak int64
			if _, err := fmt.Fscanln(answers, &outcome, &code, &peak); err != nil {
				break
			}
			s.Post(func() { s.hear(r, outcome, code, peak) })
		}
		_ = cmd.Wait() // that it is gone is all that matters
		s.Post(func() {
			s.drop(r)
			s.bury(r, ready)
		})
	}()
	return r, nil
}

// retireIdle lets runners go, so that a sweep that waits is one process.
func (s *sweeper) retireIdle(after time.Duration) {
	s.runners = slices.DeleteFunc(s.runners, func(r *runner) bool {
		if r.run != 0 || time.Since(r.idleSince) < after {
			return false
		}
		_ = errors.Join(r.orders.Close(), r.process.Signal(syscall.SIGCONT)) // it may have gone by itself
		return true
	})
}

func serveRuns() {
	proc.ReserveThreadsIfScarce() // if there is no room for them, it dies before it has taken a run
	orders, answers := becomeChild(runnerName)
	said := new(words)
	said.direct(io.Discard)
	console, err := supervise.OpenConsole(supervise.Options{Prefix: job.Prefix, Words: said})
	if err != nil {
		return
	}
	q, err := openQueue(console)
	if err != nil {
		return
	}
	fmt.Fprintln(answers, "ready")
	runs := make(chan *keeper)
	go readOrders(orders, q, console, runs)
	var last *keeper
	for k := range runs {
		if said.direct(k.log); last != nil {
			k.home.Store = last.home.Store
			k.home.places.Store(last.home.places.Load())
		}
		k.Run(func() { k.joinSweep(0) })
		fmt.Fprintln(answers, k.Outcome.State(), k.Outcome.Code, k.peak)
		last = k
	}
	if last != nil {
		last.home.records.finish(homePatience)
	}
}

func readOrders(orders *bufio.Reader, q *queue.Queue, console *supervise.Console, runs chan<- *keeper) {
	defer close(runs)
	var current *keeper
	detached := true
	for line, err := orders.ReadString('\n'); err == nil; line, err = orders.ReadString('\n') {
		var stop job.Stop
		verb, rest, _ := strings.Cut(line, " ")
		number, text, _ := strings.Cut(rest, " ")
		switch n, _ := strconv.ParseInt(strings.TrimSpace(number), 10, 64); verb {
		case "signal":
			current.Tell(job.Signal{Signal: syscall.Signal(n)})
		case "stop":
			_, _ = fmt.Sscanf(rest, "%d %d %t %q", &stop.Cause, &stop.Code, &stop.Now, &stop.Reason) // the sweeper is this same program
			current.Tell(stop)
		default:
			number, text, _ = strings.Cut(text, " ")
			at, _ := strconv.ParseInt(number, 10, 64)
			spec, err := job.DecodeSpec([]byte(text))
			if err != nil {
				return
			}
			current, detached = newKeeper(q, spec, job.Run, console), spec.Detached
			current.Key, current.sweepAt, current.log = state.NewKey(spec.ID, n), state.Time(at), new(taskLog)
			runs <- current
		}
	}
	if !detached {
		current.Tell(job.Signal{Signal: syscall.SIGTERM}) // killing a foreground gpurun stops its work
	}
}

var (
	errSweepGone = errors.New("its sweep is no longer in the queue")
	errSweepOver = errors.New("its sweep has been cancelled, or restored with this run still to come")
)

// joinSweep takes over the sweep's offer. The sweep is missing for a moment when the state has been lost.
func (k *keeper) joinSweep(misses int) {
	info := k.Spec.Info().Pack()
	member, err := k.queue.Join(0, k.serve, func(tx *queue.Tx) (*state.Job, error) {
		sweep := tx.Job(k.Key.Sweep())
		if sweep == nil || sweep.Sweep == nil {
			return nil, errSweepGone
		}
		if sweep.At != k.sweepAt || sweep.Cancelled != "" {
			return nil, errSweepOver
		}
		entry := &state.Job{Key: k.Key, UID: os.Geteuid(), At: sweep.At, Need: sweep.Need, Info: info}
		k.Spec.MemoryMiB = sweep.MemoryMiB // -m auto may have changed it since
		tx.StartRun(sweep, entry, tx.Now)
		return entry, nil
	})
	if errors.Is(err, errSweepGone) {
		misses++
	}
	switch h, copyTo := k.home, k.Spec.LogFile(k.Key); {
	case err == nil:
		k.settleIn(member)
		k.log.do(func() { _ = k.log.open(h, copyTo) }) // with no home the run goes on all the same
	case errors.Is(err, errSweepOver):
		k.Send(job.Stop{Outcome: job.Cancel("with its sweep")})
	case misses > 50:
		k.refuse(err)
	default:
		k.After(200*time.Millisecond, func() { k.joinSweep(misses) })
	}
}
