package local

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/task/supervise"
)

// A sweeper writes a runner "run K SPEC" or "signal N", a line each. For each
// run it gets back "STATE CODE".

// withSweep is the signal by which a sweeper cancels a run. SIGTERM would look like a shutdown.
const withSweep = syscall.SIGABRT

// runner is a sweeper's hold on one of its runners.
type runner struct {
	orders    io.WriteCloser
	run       int64 // 0 while it is idle
	idleSince time.Time
}

type report struct {
	runner *runner
	run    int64
	state  string
	code   int
	died   bool
}

// A runner that is gone is reported by its reader, so writes need no check.
func (r *runner) give(run int64, spec *Spec) {
	r.run = run
	fmt.Fprintf(r.orders, "run %d %s", run, spec.Encode())
}

func (r *runner) signal(sig syscall.Signal) {
	if r.run != 0 {
		fmt.Fprintf(r.orders, "signal %d\n", int(sig))
	}
}

func (s *sweeper) idleRunner() (*runner, error) {
	if i := slices.IndexFunc(s.runners, func(r *runner) bool { return r.run == 0 }); i >= 0 {
		return s.runners[i], nil
	}
	cmd, orders, answers, err := startChild(runnerName, nil)
	if err != nil {
		return nil, err
	}
	r := &runner{orders: orders}
	s.runners = append(s.runners, r)
	go func() {
		for {
			heard := report{runner: r}
			if _, err := fmt.Fscanln(answers, &heard.state, &heard.code); err != nil {
				_ = cmd.Wait() // that it is gone is all that matters
				s.reports <- report{runner: r, state: history.Lost, code: ExitRefused, died: true}
				return
			}
			s.reports <- heard
		}
	}()
	return r, nil
}

// retireIdle lets runners go, so that a sweep that waits is one process.
func (s *sweeper) retireIdle(after time.Duration) {
	s.runners = slices.DeleteFunc(s.runners, func(r *runner) bool {
		return r.run == 0 && time.Since(r.idleSince) >= after && r.orders.Close() == nil
	})
}

// An order is one run, with the signals that are meant for it.
type order struct {
	run     int64
	spec    *Spec
	signals chan os.Signal
}

func serveRuns() {
	input, answers := becomeChild(runnerName)
	words := new(logWriter)
	console, err := supervise.OpenConsole(supervise.Options{Prefix: Prefix, Words: words})
	if err != nil {
		return
	}
	base, err := newJob(NewSpec(), console)
	if err != nil {
		return
	}
	orders := make(chan order)
	go readOrders(input, console, orders)
	for order := range orders {
		j := *base
		j.spec, j.signals = order.spec, order.signals
		end := j.keepRun(order.run, words)
		base.dir, base.helperDir = j.dir, j.helperDir
		fmt.Fprintln(answers, end.state, end.code)
	}
}

func readOrders(input *bufio.Reader, console *supervise.Console, orders chan<- order) {
	lines := make(chan string)
	go func() {
		defer close(lines)
		for line, err := input.ReadString('\n'); err == nil; line, err = input.ReadString('\n') {
			lines <- line
		}
	}()
	var current order
	pass := func(sig os.Signal) {
		select {
		case current.signals <- sig:
		default:
		}
	}
	for {
		select {
		case sig := <-console.Signals():
			pass(sig)
		case line, open := <-lines:
			var number int64
			var verb string
			_, _ = fmt.Sscan(line, &verb, &number) // an empty line matches no verb
			switch {
			case !open:
				if current.spec != nil && !current.spec.Detached {
					pass(syscall.SIGTERM) // killing a foreground gpurun stops its work
				}
				lines = nil // the run that is under way still hears its signals
				close(orders)
			case verb == "signal":
				pass(syscall.Signal(number))
			default:
				spec, err := DecodeSpec([]byte(line[strings.IndexByte(line, '{'):]))
				if err != nil {
					close(orders)
					return
				}
				current = order{run: number, spec: spec, signals: make(chan os.Signal, 16)}
				orders <- current
			}
		}
	}
}

var errSweepGone = errors.New("its sweep is no longer in the queue")

// keepRun is Run for one run of a sweep.
func (j *job) keepRun(run int64, words *logWriter) *ending {
	info := j.spec.Info().Pack()
	var err error
	// The sweep is missing for a moment when the state has been lost.
	for misses := 0; j.member == nil; {
		j.member, err = j.queue.Join(0, func(tx *queue.Tx) (*state.Job, error) {
			sweep := tx.Job(state.NewKey(j.spec.ID, 0))
			if sweep == nil || sweep.Sweep == nil {
				return nil, errSweepGone
			}
			entry := &state.Job{Key: state.NewKey(j.spec.ID, run), UID: os.Geteuid(), At: sweep.At, Need: sweep.Need, Info: info}
			tx.StartRun(sweep, entry)
			return entry, nil
		})
		if err == nil {
			break
		}
		if errors.Is(err, errSweepGone) {
			misses++
		}
		if end := j.pendingExit(); end != nil {
			return end
		}
		if misses > 50 {
			return refused(err)
		}
		time.Sleep(200 * time.Millisecond)
	}
	if err := words.open(j); err != nil {
		// With no home the run goes on all the same, and its output is dropped.
		words.path = ""
		_ = errors.Join(unix.Dup2(0, 1), unix.Dup2(0, 2))
	}
	defer j.copyLog(words)()
	return j.live()
}
