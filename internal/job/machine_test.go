package job

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A world is all that surrounds a machine. It carries out the effects, and
// notes each promise that is broken.
type world struct {
	Machine
	now    time.Time
	tamper func(*world, Event, []Effect) []Effect // plants a fault
	broken []string
	trail  []string

	alive, frozen, moving, asked, killed bool
	memory                               Memory
	preparing                            []int
	cancelled, succeeded                 bool
	recorded                             Standing
	paused, lent                         bool // as those who asked were last told
	launches, requeues, leaves           int
	requests                             []*request
}

type request struct {
	answers int
	granted func()
}

func (r *request) Reply(_ string, refusal error) {
	if r.answers++; refusal == nil && r.granted != nil {
		r.granted()
	}
}

func (w *world) request(granted func()) *request {
	w.requests = append(w.requests, &request{granted: granted})
	return w.requests[len(w.requests)-1]
}

func (w *world) expect(ok bool, promise string) {
	if !ok && !slices.Contains(w.broken, promise) {
		w.broken = append(w.broken, promise)
	}
}

const (
	neverAgain = "a cancelled job never starts again"
	onceOnly   = "a job runs no more often than it may"
	onRecord   = "a start is on record before it happens"
	oneStop    = "one stop an attempt"
	heldStill  = "no task moves while it is held"
	oneAnswer  = "every request gets one answer"
	causeRises = "the cause only rises"
	endsInTime = "a cancelled job ends within its grace period"
)

func (w *world) send(event Event) {
	before := w.Machine
	var effects []Effect
	if w.Machine, effects = w.Step(w.now, event); w.tamper != nil {
		effects = w.tamper(w, event, effects)
	}
	w.trail = append(w.trail, fmt.Sprintf("%T%+[1]v -> phase %d, holds %d, %v", event, w.Phase, w.Pauses, effects))
	for _, effect := range effects {
		w.carryOut(effect)
	}
	if before.Phase.HasTask() && w.Phase.HasTask() {
		w.expect(w.Outcome.Cause >= before.Outcome.Cause, causeRises)
	}
	if w.Phase == Waiting {
		w.lent = false
	}
	// Only a task that is to save its work, or to move its memory, runs while it is held.
	if still := w.frozen || w.moving || w.memory != OnGPU && !w.lent; w.alive && !w.asked &&
		(w.paused || w.lent || w.Pauses != 0) {
		w.expect(still, heldStill)
	}
	if w.cancelled && w.Phase < Ended {
		w.expect(w.recorded.Outcome.Cause.Final(), neverAgain)
	}
}

func (w *world) carryOut(effect Effect) {
	if answer, ok := effect.(Answer); ok {
		answer.To.Reply(answer.Words, answer.Refusal)
	}
	switch effect {
	case Prepare:
		w.preparing = append(w.preparing, w.Try)
	case Launch:
		w.expect(!w.cancelled, neverAgain)
		w.expect(!w.alive && !w.succeeded && w.launches <= w.Spec.Retry+w.requeues, onceOnly)
		w.expect(!w.paused, heldStill)
		w.expect(w.recorded.Stage == Started && w.recorded.Attempts == w.Spec.Attempts, onRecord)
		w.alive, w.frozen, w.moving, w.asked, w.killed, w.memory = true, false, false, false, false, OnGPU
		w.launches++
	case Ask:
		w.expect(w.alive && !w.asked, oneStop)
		w.asked, w.frozen = true, false
	case Kill:
		w.killed = true
	case Freeze, Thaw:
		w.frozen = effect == Freeze
	case Offload, Reload:
		w.expect(effect == Offload || !w.lent, heldStill)
		w.moving = true
	case Record:
		w.recorded = w.Standing(w.now)
	case Leave:
		w.leaves++
		w.expect(w.leaves == 1 && !w.alive, onceOnly)
		w.expect(!w.cancelled || w.Phase == Ended, neverAgain)
	}
}

func (w *world) exit(code int) {
	if w.alive {
		w.alive, w.succeeded = false, code == 0 && !w.asked
		if w.asked && w.Outcome.Cause == Preempted {
			w.requeues++
		}
		w.send(Gone{Outcome: Outcome{Code: code}, Stopped: w.asked})
	}
}

func (w *world) pass(while time.Duration) {
	end := w.now.Add(while)
	for ticks := 0; !w.Due().IsZero() && !w.Due().After(end) && ticks < 20; ticks++ {
		if w.Due().After(w.now) {
			w.now = w.Due()
		}
		w.send(Tick{})
	}
	w.now = end
}

func (w *world) cancel() {
	w.cancelled = w.cancelled || w.Phase < Ended
	w.send(Stop{Outcome: Cancel("by alice"), Asker: w.request(nil)})
}

// happenings are all that the world can do. pick chooses among so many.
var happenings = []func(w *world, pick func(int) int){
	func(w *world, _ func(int) int) { w.send(Offered{}) },
	func(w *world, _ func(int) int) {
		if w.send(Offered{}); len(w.preparing) > 0 {
			try := w.preparing[0]
			w.preparing = w.preparing[1:]
			w.send(Prepared{Try: try})
		}
	},
	func(w *world, _ func(int) int) {
		w.send(Offered{})
		w.send(Prepared{Try: w.Try})
	},
	func(w *world, pick func(int) int) { w.exit([]int{0, 1, 143}[pick(3)]) },
	func(w *world, pick func(int) int) {
		w.pass([]time.Duration{time.Millisecond, 4 * time.Second, time.Hour}[pick(3)])
	},
	func(w *world, pick func(int) int) {
		if pick(3) == 0 {
			w.cancel()
		}
	},
	func(w *world, pick func(int) int) {
		w.send(Signal{Signal: []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGTSTP, syscall.SIGCONT,
			syscall.SIGUSR1}[pick(5)]})
	},
	func(w *world, _ func(int) int) {
		w.send(Pause{Asker: w.request(func() { w.paused = w.Phase < Stopping || w.Pauses&ByUser != 0 })})
	},
	func(w *world, _ func(int) int) {
		before := w.Pauses
		if w.Pauses&ByYield == 0 {
			w.paused = false
		}
		w.send(Resume{Asker: w.request(nil)})
		w.expect(before&ByYield == 0 || w.Pauses == before, heldStill) // a refusal changes nothing
	},
	func(w *world, pick func(int) int) {
		w.send(Yield{Insist: pick(2) == 0, Resumable: pick(2) == 0, Asker: w.request(func() {
			w.lent = w.lent || w.Public().Yielded
		})})
	},
	func(w *world, _ func(int) int) {
		w.lent = false
		w.send(Vacant{})
	},
	func(w *world, pick func(int) int) {
		if !w.moving || !w.alive {
			return
		}
		moved := Moved{Memory: w.memory, Err: errors.New("it failed")}
		if pick(4) > 0 {
			if moved = (Moved{}); w.memory == OnGPU {
				moved.Memory = Memory(pick(3))
			}
		}
		w.moving, w.memory = false, moved.Memory
		w.send(moved)
	},
	func(w *world, pick func(int) int) {
		w.send(Amend{Limit: new(time.Duration(pick(3)) * time.Minute), Asker: w.request(nil)})
	},
}

// play lets anything happen in any order, then cancels the job.
func play(pick func(int) int, tamper func(*world, Event, []Effect) []Effect) *world {
	spec := NewSpec()
	spec.Detached, spec.Retry, spec.Limit = pick(2) == 0, pick(3), time.Duration(pick(2))*time.Minute
	w := &world{Machine: NewMachine("1", Plain, spec), now: time.Unix(1e9, 0), tamper: tamper}
	for range pick(60) {
		happenings[pick(len(happenings))](w, pick)
	}
	w.cancel()
	if w.pass(spec.GraceFor(Cancelled)); w.killed {
		w.exit(137)
	}
	w.expect(w.Phase >= Ended && w.leaves == 1, endsInTime)
	w.expect(!slices.ContainsFunc(w.requests, func(r *request) bool { return r.answers != 1 }), oneAnswer)
	return w
}

func seeded(seed uint64) func(int) int { return rand.New(rand.NewPCG(seed, 0)).IntN }

func TestPromisesHoldInAnyOrderOfEvents(t *testing.T) {
	for seed := range uint64(20_000) {
		if w := play(seeded(seed), nil); w.broken != nil {
			t.Fatalf("seed %d breaks %q:\n%s", seed, w.broken, strings.Join(w.trail, "\n"))
		}
	}
}

func TestEachPromiseCanFail(t *testing.T) {
	without := func(order Order) func(*world, Event, []Effect) []Effect {
		return func(_ *world, _ Event, effects []Effect) []Effect {
			return slices.DeleteFunc(effects, func(e Effect) bool { return e == Effect(order) })
		}
	}
	for promise, tamper := range map[string]func(*world, Event, []Effect) []Effect{
		neverAgain: func(w *world, _ Event, effects []Effect) []Effect {
			if w.Phase == Stopping && w.Spec.Retry > 0 {
				w.Outcome.Cause = TimedOut // a later cause replaces the cancellation
			}
			return effects
		},
		onceOnly: func(w *world, _ Event, effects []Effect) []Effect {
			w.Spec.Retried = 0
			return effects
		},
		oneStop: func(w *world, event Event, effects []Effect) []Effect {
			if _, stop := event.(Stop); stop && w.Phase == Stopping {
				effects = append(effects, Ask)
			}
			return effects
		},
		heldStill:  without(Freeze),
		endsInTime: without(Kill),
		onRecord:   without(Record),
		oneAnswer: func(w *world, _ Event, effects []Effect) []Effect {
			w.askers = nil // those who have to wait are forgotten
			return effects
		},
		causeRises: func(w *world, event Event, effects []Effect) []Effect {
			if _, yield := event.(Yield); yield && w.Phase == Stopping {
				w.Outcome.Cause = Preempted
			}
			return effects
		},
	} {
		caught := false
		for seed := uint64(0); seed < 5000 && !caught; seed++ {
			caught = slices.Contains(play(seeded(seed), tamper).broken, promise)
		}
		if !caught {
			t.Errorf("a planted fault does not break %q", promise)
		}
	}
}

func TestNext(t *testing.T) {
	for name, test := range map[string]struct {
		Outcome
		detached bool
		retries  int
		want     Verdict
	}{
		"success":                   {Outcome{}, true, 1, Finish},
		"failure":                   {Outcome{Code: 1}, true, 0, Finish},
		"failure with a retry":      {Outcome{Code: 1}, true, 1, Retry},
		"its pipe is used up":       {Outcome{Code: 1, Spent: true}, false, 1, Finish},
		"out of time":               {timedOut, true, 1, Retry},
		"pre-empted":                {Outcome{Cause: Preempted}, false, 0, Requeue},
		"a crash":                   {Outcome{Cause: Lost}, true, 0, Finish},
		"a crash with a retry":      {Outcome{Cause: Lost}, true, 1, Retry},
		"a crash before it started": {Outcome{Cause: Lost, Resumable: true}, true, 1, Requeue},
		"a shutdown":                {Outcome{Cause: Shutdown}, true, 1, Strand},
		"SIGTERM in the foreground": {Outcome{Cause: Shutdown}, false, 1, Finish},
		"cancelled":                 {Cancel("by alice"), true, 1, Finish},
	} {
		if got := Next(test.Outcome, &Spec{Request: Request{Detached: test.detached, Retry: test.retries}}); got != test.want {
			t.Errorf("%s: got verdict %d, want %d", name, got, test.want)
		}
	}
}

// Ctrl-C sets no deadline of its own, and must take no other away.
func TestAnInterruptedJobKeepsItsDeadlines(t *testing.T) {
	for name, test := range map[string]struct {
		kind  Kind
		limit time.Duration
		then  Event
	}{
		"its time limit":    {Plain, time.Minute, Tick{}},
		"an eviction":       {Plain, 0, Yield{Insist: true, Resumable: true}},
		"a sweep's cancel":  {Sweep, 0, Stop{Outcome: Cancel("by alice")}},
		"a sweep's SIGTERM": {Sweep, 0, Signal{Signal: syscall.SIGTERM}},
	} {
		spec := NewSpec()
		spec.Limit = test.limit
		w := &world{Machine: NewMachine("1", test.kind, spec), now: time.Unix(1e9, 0)}
		for _, event := range []Event{
			Offered{}, Prepared{Try: 1}, Signal{Signal: syscall.SIGINT}, Signal{Signal: syscall.SIGINT},
		} {
			w.send(event)
		}
		if w.pass(50 * time.Second); w.killed {
			t.Errorf("%s: it is killed for Ctrl-C alone", name)
		}
		w.send(test.then)
		if w.pass(6 * time.Minute); !w.killed || w.Outcome.Cause != Interrupted {
			t.Errorf("%s: killed %v, cause %d", name, w.killed, w.Outcome.Cause)
		}
	}
}

// A shutdown signals the task and its keeper in either order, and the keeper may hear just before it sees the end.
func TestSIGTERMAfterTheCommandHasExited(t *testing.T) {
	for name, test := range map[string]struct {
		request Request
		gone    Gone
		phase   Phase
		cause   Cause
	}{
		"it died of the signal": {Request{Detached: true}, Gone{Outcome: Outcome{Code: 143}}, Stranded, Shutdown},
		"so did what it left": {
			Request{Detached: true}, Gone{Outcome: Outcome{Code: 143}, Left: "curl"}, Stranded, Shutdown,
		},
		"it saved, and returned 0": {Request{Detached: true}, Gone{}, Stranded, Shutdown},
		"only an upload was left":  {Request{Detached: true}, Gone{Left: "curl"}, Ended, Exited},
		"it failed, with a retry left": {
			Request{Detached: true, Retry: 1}, Gone{Outcome: Outcome{Code: 1}, Left: "curl"}, Stranded, Shutdown,
		},
		"the same in the foreground": {Request{Retry: 1}, Gone{Outcome: Outcome{Code: 1}, Left: "curl"}, Ended, Shutdown},
		"it failed for good":         {Request{}, Gone{Outcome: Outcome{Code: 1}, Left: "curl"}, Ended, Exited},
	} {
		spec := NewSpec()
		spec.Detached, spec.Retry = test.request.Detached, test.request.Retry
		w := &world{Machine: NewMachine("1", Plain, spec), now: time.Unix(1e9, 0)}
		for _, event := range []Event{Offered{}, Prepared{Try: 1}, Signal{Signal: syscall.SIGTERM}, test.gone} {
			w.send(event)
		}
		if w.pass(time.Minute); w.Phase != test.phase || w.Outcome.Cause != test.cause {
			t.Errorf("%s: got phase %d and cause %d, want %d and %d", name, w.Phase, w.Outcome.Cause, test.phase, test.cause)
		}
	}
}

func TestQuickFailuresWaitLongerEachTime(t *testing.T) {
	spec := NewSpec()
	spec.Retry = 100
	w := &world{Machine: NewMachine("1", Plain, spec), now: time.Unix(1e9, 0)}
	delayAfter := func(lasted time.Duration) time.Duration {
		w.send(Offered{})
		w.send(Prepared{Try: w.Try})
		w.pass(lasted)
		w.exit(1)
		return w.Delay.Length
	}
	var got []time.Duration
	for range 12 {
		got = append(got, delayAfter(time.Second)/time.Second)
	}
	if want := []time.Duration{0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300}; !slices.Equal(got, want) {
		t.Errorf("got %d seconds, want %d", got, want)
	}
	if afterWork, next := delayAfter(time.Hour), delayAfter(time.Second); afterWork+next != 0 {
		t.Errorf("an attempt that got to work is followed by delays of %v and %v", afterWork, next)
	}
}

func TestATaskThatCouldNotStartHasNotFailed(t *testing.T) {
	w := &world{Machine: NewMachine("1", Run, NewSpec()), now: time.Unix(1e9, 0)}
	for _, event := range []Event{Offered{}, Prepared{Try: 1}, Gone{Outcome: Outcome{Code: ExitRefused, Unstarted: true}}} {
		w.send(event)
	}
	if w.Phase != Waiting || w.Spec.Attempts != 0 || !w.Started.IsZero() || w.Delay.Length == 0 {
		t.Errorf("got phase %d, %d attempts, a start at %v and a delay of %v", w.Phase, w.Spec.Attempts, w.Started,
			w.Delay.Length)
	}
}

func TestGraceAtTheTimeLimit(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*Spec)
		want   time.Duration
	}{
		"by default":          {func(*Spec) {}, 300 * time.Second},
		"under max_grace":     {func(s *Spec) { s.MaxGrace = time.Minute }, time.Minute},
		"with --grace":        {func(s *Spec) { s.Grace = 5 * time.Second }, 5 * time.Second},
		"stored by a release": {func(s *Spec) { s.OldRules = true }, 30 * time.Second},
	} {
		spec := NewSpec()
		spec.Limit = time.Hour
		test.change(spec)
		w := &world{Machine: NewMachine("1", Plain, spec), now: time.Unix(1e9, 0)}
		w.send(Offered{})
		w.send(Prepared{Try: 1})
		w.pass(time.Hour + test.want - time.Millisecond)
		early := w.killed
		w.pass(time.Millisecond)
		if early || !w.killed || !strings.Contains(w.Reason(), "killed") {
			t.Errorf("%s: killed early %v, in time %v, with the reason %q", name, early, w.killed, w.Reason())
		}
	}
}
