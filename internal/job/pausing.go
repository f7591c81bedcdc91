package job

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"gpurun/internal/text/display"
)

// Holds is why a job is not to run. It goes on when none is left.
type Holds int

// The holds. The first two last through a requeue.
const (
	ByCtrlZ Holds = 1 << iota
	ByUser
	ByYield // until nobody else wants its GPUs
)

// Memory is where a task's GPU memory is.
type Memory int

// The places.
const (
	OnGPU        Memory = iota
	Offloaded           // by the task itself
	Checkpointed        // by cuda-checkpoint
)

// pausing is what has been done to a task for its holds.
type pausing struct {
	Memory    Memory
	moving    bool  // an Offload or a Reload is under way
	tried     bool  // to offload, since it was last free to run
	fresh     Holds // those for which it is being offloaded
	failure   error // of the last move
	frozen    bool
	suspended bool

	yielding        Yield
	yielded         bool // others may use its GPUs
	yieldBy, roomBy time.Time
	askers          []waiting
}

// waiting is a request that is answered once the task has come to rest.
type waiting struct {
	asker Asker
	hold  Holds // 0 for --resume
}

// taskHolds is the holds that stop a task. A sweep that is paused only starts no more runs.
func (m *Machine) taskHolds() Holds {
	if m.Kind == Sweep {
		return m.Holds &^ ByUser
	}
	return m.Holds
}

func (s *step) ctrlZ() {
	if s.Phase >= Settling {
		return
	}
	s.Holds |= ByCtrlZ
	s.frozen = s.frozen || s.moving // the terminal may have stopped it, and it must finish first
}

func (s *step) hold(hold Holds, asker Asker) {
	s.askers = append(s.askers, waiting{asker, hold})
	if s.Phase < Stopping {
		s.fresh |= hold &^ s.Holds
		s.Holds |= hold
	}
}

func (s *step) pause(e Pause) {
	if e.ByRoot && s.Phase < Stopping {
		s.Spec.Decrees |= DecreedPause
		s.do(Save)
	}
	if s.Holds&ByUser != 0 && !s.moving {
		s.reply(e.Asker, fmt.Sprintf("job %s is paused already", s.Key), nil)
		return
	}
	s.hold(ByUser, e.Asker)
	s.saveHold()
}

// saveHold lets --pause last through a reboot.
func (s *step) saveHold() {
	if held := s.Holds&ByUser != 0; held != s.Spec.Held {
		s.Spec.Held = held
		if !held {
			s.Spec.Decrees &^= DecreedPause
		}
		s.do(Save)
	}
}

func (s *step) yield(e Yield) {
	if s.Phase == Waiting || s.Kind == Sweep {
		s.reply(e.Asker, fmt.Sprintf("job %s is not running", s.Key), nil)
		return
	}
	if s.Phase == Stopping && e.Insist {
		s.killBy(s.now.Add(s.Spec.GraceFor(Preempted))) // after Ctrl-C it had no deadline
	}
	if s.Phase < Stopping {
		s.yielding = e
		if e.Insist && e.Resumable && !s.yielded && s.yieldBy.IsZero() {
			s.yieldBy = s.now.Add(max(s.Spec.GraceFor(Preempted), time.Second))
		}
	}
	s.hold(ByYield, e.Asker)
}

func (s *step) resume(e Resume) {
	switch {
	case s.Holds&ByYield != 0:
		s.reply(e.Asker, "", fmt.Errorf("job %s has given way to other work, and goes on by itself when its GPUs are free", s.Key))
	case s.Holds&ByUser != 0 && s.Spec.Decrees&DecreedPause != 0 && !e.ByRoot:
		s.reply(e.Asker, "", fmt.Errorf("root has paused job %s; ask root to resume it, or cancel it", s.Key))
	case s.Holds == 0 && s.Phase != Paused:
		s.reply(e.Asker, fmt.Sprintf("job %s is not paused", s.Key), nil)
	default:
		s.askers = append(s.askers, waiting{asker: e.Asker})
		s.lift(ByUser | ByCtrlZ)
		s.saveHold()
	}
}

// lift has the queue find room for a checkpoint before it is put back: a restore
// that runs out of GPU memory can leave the process stuck for good.
func (s *step) lift(holds Holds) {
	held := s.Holds != 0
	s.Holds &^= holds
	if held && s.Holds == 0 && s.Memory == Checkpointed && s.Phase == Paused && !s.moving {
		s.Holds, s.yielding, s.roomBy = ByYield, Yield{Why: "until its GPUs have room"}, s.now.Add(5*time.Second)
	}
}

func (s *step) vacant() {
	if s.yielded {
		s.Holds, s.yielded, s.roomBy = s.Holds&^ByYield, false, time.Time{}
	}
}

func (s *step) moved(e Moved) {
	if !s.moving {
		return
	}
	reloading := s.Memory != OnGPU
	s.moving, s.Memory, s.failure = false, e.Memory, e.Err
	switch {
	case e.Err == nil:
	case reloading:
		s.Holds |= ByUser
		s.failure = fmt.Errorf("job %s could not be resumed (%w); try again with gpurun --resume %[1]s", s.Key, e.Err)
		s.warn("%v", s.failure)
	case s.Holds&ByYield == 0 || !s.yielding.Insist:
		s.Holds, s.tried = s.Holds&^s.fresh, false // the request is refused, and the task goes on
		s.saveHold()
	}
}

// moveMemory frees the GPUs in the gentlest way that the task offers, or fills them again.
func (s *step) moveMemory() {
	holds, stopped := s.taskHolds(), s.Outcome.Cause != Exited
	switch {
	case !s.Phase.HasTask() || s.moving || s.gone != nil:
	case s.Memory != OnGPU && (holds == 0 || s.Phase == Stopping && !s.yielded && s.failure == nil):
		s.move(Reload) // a task that is stopped gets it back to save with, unless the GPU is another's
	case stopped:
	case holds&^ByCtrlZ == 0:
		s.tried = false
	case s.Memory == OnGPU && !s.tried:
		s.tried = true
		s.move(Offload)
	case holds&ByYield == 0:
	case s.Memory == OnGPU && s.yielding.Resumable && !s.yielded:
		s.giveWay()
	default:
		s.yielded = true
	}
	if !s.moving {
		s.fresh, s.yieldBy = 0, time.Time{}
	}
}

// move thaws the task, since it does that work itself.
func (s *step) move(order Order) {
	s.freeze(false)
	s.moving = true
	s.do(order)
}

func (s *step) giveWay() {
	s.stop(Stop{Outcome: Outcome{Cause: Preempted, Code: ExitCancelled, Reason: "to give way, " + s.yielding.Why}})
}

func (s *step) freeze(frozen bool) {
	switch {
	case frozen && !s.frozen:
		s.do(Freeze)
	case s.frozen && !frozen:
		s.do(Thaw)
	}
	s.frozen = frozen
}

// stand freezes or thaws the task, and has the user's shell see the job as it is.
// A task that has offloaded for another is frozen too: were its keeper killed,
// it would otherwise take the GPU back.
func (s *step) stand() {
	ctrlZ := s.Holds&ByCtrlZ != 0
	if s.Phase.HasTask() {
		rests := s.Phase == Paused && (s.Memory != Offloaded || s.Holds != ByUser)
		s.freeze(!s.moving && (rests || ctrlZ))
	}
	switch suspended := ctrlZ && !s.moving && s.Kind != Run && s.Phase < Settling; {
	case suspended && !s.suspended:
		if s.Kind == Remote {
			s.note("job %s goes on in Slurm, and its output waits for you", s.Key)
		} else if s.Phase.HasTask() && s.Key != "" && s.Kind != Sweep {
			s.note("job %s is paused, and still holds its GPUs; fg or bg continues it", s.Key)
		}
		s.suspended, s.last = true, append(s.last, Suspend)
	case !ctrlZ && s.suspended:
		s.suspended = false
		s.do(Continue)
	}
}

func (m *Machine) memoryWords() string {
	if m.Memory == OnGPU {
		return "is frozen, which frees no GPU memory"
	}
	return "has offloaded its GPU memory"
}

func (m *Machine) pauseNote() string {
	switch {
	case m.Holds&ByYield != 0:
		return m.yielding.Why + "; it " + m.memoryWords()
	case m.Holds&ByUser != 0 && m.failure != nil:
		return "it could not be resumed"
	case m.Holds&ByUser != 0:
		return "until --resume; it " + m.memoryWords()
	case m.Holds != 0:
		return "by Ctrl-Z"
	}
	return "it is getting its GPU memory back"
}

// answer replies to those for whom there is an answer by now.
func (s *step) answer() {
	roomless := s.passed(&s.roomBy)
	s.askers = slices.DeleteFunc(s.askers, func(w waiting) bool {
		if s.Phase < Stopping && (s.moving || w.hold == 0 && !s.roomBy.IsZero()) {
			return false
		}
		words, refusal := s.answerTo(w.hold, roomless)
		if w.asker == nil && refusal == nil {
			s.note("job %s %s", s.Key, words)
		}
		s.reply(w.asker, fmt.Sprintf("job %s %s", s.Key, words), refusal)
		return true
	})
}

func (s *step) answerTo(hold Holds, roomless bool) (words string, refusal error) {
	switch {
	case s.Phase >= Settling:
		return "has ended", nil
	case hold == ByYield && s.Phase == Stopping && s.Outcome.Cause == Preempted:
		return fmt.Sprintf("is asked to stop %s, has %s to save its work, and will run again", s.yielding.Why, display.Duration(s.Spec.GraceFor(Preempted))), nil
	case hold != ByUser && s.Phase == Stopping:
		return "is stopping", nil
	case hold == ByYield && s.Phase == Waiting:
		return "had not started, and waits again", nil
	case s.Phase == Stopping && s.Holds&ByUser == 0:
		return "", fmt.Errorf("job %s cannot be paused: it is stopping", s.Key)
	case hold != 0 && s.Holds&hold == 0:
		return "", fmt.Errorf("job %s cannot be paused: %w", s.Key, cmp.Or(s.failure, errResumed))
	case hold == ByYield:
		return fmt.Sprintf("is paused %s: it %s", s.yielding.Why, s.memoryWords()), nil
	case hold == ByUser && s.Kind == Sweep:
		return "starts no more runs until --resume; those that have started go on", nil
	case hold == ByUser && s.Phase != Paused:
		return "does not start until --resume, and keeps its place", nil
	case hold == ByUser:
		return "is paused, and keeps its GPUs: it " + s.memoryWords(), nil
	case roomless || s.Holds&ByYield != 0:
		return "goes on as soon as its GPUs have room; see gpurun --status", nil
	case s.Holds&ByUser != 0:
		return "", cmp.Or(s.failure, fmt.Errorf("job %s has been paused again", s.Key))
	case s.Phase == Running:
		return "is running", nil
	}
	return "may start again", nil
}

var errResumed = errors.New("it was resumed meanwhile")
