package job

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/text/display"
)

// Phase is where a job is in its life.
type Phase int

// The phases. A job has a task from Running to Stopping.
const (
	Waiting  Phase = iota
	Starting       // it has GPUs
	Running
	Paused
	Stopping
	Settling // its task is gone, and the verdict is open
	Ended
	Stranded
)

// HasTask reports whether the job has processes.
func (p Phase) HasTask() bool { return p >= Running && p <= Stopping }

// Kind says what a job's task is.
type Kind int

// The kinds.
const (
	Plain  Kind = iota
	Kernel      // of Jupyter, to which SIGINT is an everyday request
	Run         // of a sweep, whose keeper meets the user
	Sweep       // its task is its runs, each with a time limit and retries of its own
	Remote      // its task stands for one in Slurm, which keeps the time
)

// Machine is one job's life. All that happens to the job enters through Step,
// and all that must be done about it comes out as effects.
//
// An event only changes facts. advance then moves between the phases, and the
// rest of Step brings the task, the terminal and the askers in line with them.
type Machine struct {
	Key  state.Key
	Kind Kind
	Spec Spec

	Phase   Phase
	Pauses  Pauses
	Outcome Outcome // of this attempt so far, and in the end of the job. Its cause only rises
	Try     int     // counts the times that it has been given GPUs
	AtFront bool    // it waits again through no fault of its own
	Delay   Delay   // before it may start again
	Started time.Time
	Remarks []string // for its record: what gpurun has killed, and the like

	counted  time.Duration // against its time limit
	setbacks int           // quick failures, or starts that failed, in a row
	attempt
}

// attempt is what is forgotten when a job waits again.
type attempt struct {
	offered, prepared bool
	launched          bool
	adopted           bool // its task was gone when this keeper came
	gone              *Gone
	expired           bool // its time is up, whatever cause has since come on top
	bounded           bool
	pausing
	ladder ladder

	since                        time.Time     // when its clock last started; zero while that stands
	warnedOf                     time.Duration // the time limit
	killAt, releaseAt, verdictAt time.Time
	asked                        time.Time
}

// NewMachine is a job that has just joined the queue.
func NewMachine(key state.Key, kind Kind, spec *Spec) Machine {
	m := Machine{Key: key, Kind: kind, Spec: *spec}
	if spec.PausedByUser {
		m.Pauses = ByUser
	}
	return m
}

// A step is a Machine while it takes an event.
type step struct {
	Machine
	now     time.Time
	effects []Effect
	last    []Effect // what is to come after Publish, so that whoever hears can see the change
}

// Step takes an event that happens now.
func (m Machine) Step(now time.Time, e Event) (Machine, []Effect) {
	s := &step{Machine: m, now: now}
	s.askers = slices.Clone(s.askers)
	s.take(e)
	s.keepTime()
	s.moveMemory()
	for s.advance() {
		s.moveMemory()
	}
	s.stand()
	s.answer()
	if s.facts() != m.facts() {
		s.effects = append([]Effect{Record}, s.effects...) // the record is written before the act
	}
	switch {
	case m.Phase >= Ended:
	case s.Phase >= Ended:
		s.last = append(s.last, Leave)
	case s.Public() != m.Public():
		s.do(Publish)
	}
	return s.Machine, append(s.effects, s.last...)
}

// advance makes the transition that is due, if one is. They are all here.
func (s *step) advance() bool {
	stopped := s.Outcome.Cause != Exited
	switch p := s.Phase; {
	case p <= Starting && stopped:
		s.conclude()

	case p == Waiting && s.offered:
		s.Phase = Starting
		s.Try++
		s.do(Prepare)

	case p == Starting && s.Pauses != 0:
		s.rejoin(true, Delay{})

	case p == Starting && s.prepared:
		s.Phase = Running
		s.launch()

	case p.HasTask() && s.gone != nil:
		s.Phase = Settling
		s.settle()

	case (p == Running || p == Paused) && stopped:
		s.Phase = Stopping
		s.ask()

	case p == Running && s.taskPauses() != 0 && !s.moving:
		s.Phase = Paused
		s.stopClock()

	case p == Paused && s.taskPauses() == 0 && !s.moving && s.Memory == OnGPU:
		s.Phase, s.since = Running, s.now

	case p == Settling && (stopped || !s.now.Before(s.verdictAt)):
		s.conclude()

	default:
		return false
	}
	return true
}

// conclude leads to Waiting, Ended or Stranded.
func (s *step) conclude() {
	o, spec := s.Outcome, s.Spec
	if s.Kind == Sweep {
		spec.Retry = 0
	}
	if s.expired && (o.Cause == Shutdown || o.Cause == Lost) && Next(timedOut, &spec) == Finish {
		o, s.Outcome = timedOut, timedOut // a restore must not give it new time
	}
	if s.adopted && !spec.Detached && Next(o, &spec) != Finish {
		o, s.Outcome = abandoned, abandoned // nothing can start it again
	}
	o.Spent = false
	if s.gone != nil && s.gone.Spent && Next(o, &spec) != Finish {
		o.Spent = true
		s.warn("job %s is not run again, since it may have read its input from a pipe, which cannot be read twice; "+
			"give it a file, or </dev/null", s.Key)
	}
	verdict := Next(o, &spec)
	if s.gone != nil && s.gone.Unsaved != "" && (verdict != Finish || spec.Quiet) {
		s.warn("%s", s.gone.Unsaved) // no closing line will
	}
	switch verdict {
	case Finish:
		s.Phase = Ended
	case Strand:
		s.Phase = Stranded
	case Requeue:
		if o.Unstarted {
			s.unlaunch()
			return
		}
		if o.Cramped {
			s.warn("job %s ran out of GPU memory in its share of %s, and runs again on a whole GPU", s.Key,
				display.MiB(s.Spec.MemoryMiB))
			s.Spec.MemoryMiB, s.counted = 0, 0
		} else if o.Misplaced {
			s.warn("job %s failed at once (%s), unlike the runs on other GPUs, so it runs again on one of those",
				s.Key, o.Class)
			s.counted = 0
		} else if o.Cause == Preempted {
			s.note("job %s has given way, and waits to run again", s.Key)
		}
		s.rejoin(true, Delay{})
	case Retry:
		delay, when := s.retryDelay(s.counted), ""
		if delay.Length > 0 {
			when = ", in " + display.Duration(delay.Length)
		}
		s.Spec.Retried++
		if o.Cause == Lost && !s.expired {
			s.rejoin(true, delay) // with what was left of its time
			return
		}
		s.counted = 0
		s.note("job %s failed with exit code %d; retry %d of %d%s", s.Key, o.Code, s.Spec.Retried, s.Spec.Retry, when)
		s.rejoin(false, delay)
	}
}

// unlaunch takes back an attempt in which nothing ran.
func (s *step) unlaunch() {
	s.Spec.Attempts--
	if s.Spec.Attempts == 0 {
		s.Started, s.Spec.Ran, s.counted = time.Time{}, 0, 0
	}
	delay := s.startDelay()
	s.warn("job %s waits again: %s", s.Key, delay.Why)
	s.rejoin(true, delay)
}

// remark adds to the job's record. Of a job that is retried for ever, the latest few will do.
func (s *step) remark(words string) {
	const kept = 4
	if words != "" && !slices.Contains(s.Remarks, words) {
		s.Remarks = append(slices.Clone(s.Remarks[max(0, len(s.Remarks)-kept+1):]), words)
	}
}

// Reason says why the job has ended as it has, with the remarks.
func (m *Machine) Reason() string {
	return strings.TrimPrefix(strings.Join(append([]string{m.Outcome.Reason}, m.Remarks...), "; "), "; ")
}

func (s *step) rejoin(front bool, delay Delay) {
	s.Phase, s.AtFront, s.Delay, s.Outcome, s.Pauses = Waiting, front, delay, Outcome{}, s.Pauses&^ByYield
	s.attempt = attempt{pausing: pausing{askers: s.askers, suspended: s.suspended}}
	s.do(Rejoin)
}

func (s *step) launch() {
	s.Spec.Attempts++
	s.launched, s.since, s.ladder.started = true, s.now, s.now
	if s.Started.IsZero() {
		s.Started = s.now
	}
	s.do(Launch)
}

func (s *step) take(event Event) {
	switch e := event.(type) {
	case KeeperLost:
		s.adopt(e)
	case Offered:
		s.offered = s.offered || s.Phase == Waiting
	case Prepared:
		s.prepared = s.prepared || s.Phase == Starting && e.Try == s.Try
	case Gone:
		if s.Phase.HasTask() {
			s.gone = &e
		}
	case Stop:
		s.stop(e)
	case Signal:
		s.signal(e)
	case Remark:
		s.remark(e.Words)
	case Continued:
		s.lift(ByCtrlZ)
	case Pause:
		s.pause(e)
	case Resume:
		s.resume(e)
	case Yield:
		s.yield(e)
	case Vacant:
		s.vacant()
	case Moved:
		s.moved(e)
	case Amend:
		s.reply(e.Asker, "", s.amend(e))
	}
}

// Public is what the queue is told of a job.
type Public struct {
	Phase     state.Phase
	Note      string
	Pauses    Pauses
	Yielded   bool
	Offloaded bool
	Cancelled string
	Priority  int
	Limit     time.Duration
}

// Public describes the job to the queue.
func (m *Machine) Public() Public {
	p := Public{
		Pauses: m.Pauses, Yielded: m.yielded, Offloaded: m.Memory != OnGPU, Priority: m.Spec.Priority, Limit: m.Spec.Limit,
	}
	switch m.Phase {
	case Waiting:
	case Paused:
		p.Phase, p.Note = state.Paused, m.pauseNote()
	case Stopping:
		p.Phase, p.Note = state.Stopping, m.Outcome.Reason
	default:
		p.Phase = state.Running
	}
	if m.Outcome.Cause.Final() {
		p.Cancelled = m.Outcome.Reason
	}
	return p
}

func (s *step) do(effect Effect) { s.effects = append(s.effects, effect) }

func (s *step) note(format string, args ...any) { s.do(Say{Line: fmt.Sprintf(format, args...)}) }

func (s *step) warn(format string, args ...any) { s.do(Say{fmt.Sprintf(format, args...), true}) }

func (s *step) reply(to Asker, words string, refusal error) {
	if to != nil {
		s.last = append(s.last, Answer{to, words, refusal})
	}
}
