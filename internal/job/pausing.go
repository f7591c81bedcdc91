package job

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"gpurun/internal/text/display"
)

// Pauses is why a job is not to run. It goes on when none is left.
type Pauses int

// The pauses. The first two last through a requeue.
const (
	ByCtrlZ Pauses = 1 << iota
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

// pausing is what has been done to a task for its pauses.
type pausing struct {
	Memory    Memory
	moving    bool   // an Offload or a Reload is under way
	tried     bool   // to offload, since it was last free to run
	fresh     Pauses // those for which it is being offloaded
	failure   error  // of the last move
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
	pause Pauses // 0 for --resume
}

// taskPauses is those that stop a task. A sweep that is paused only starts no more runs.
func (m *Machine) taskPauses() Pauses {
	if m.Kind == Sweep {
		return m.Pauses &^ ByUser
	}
	return m.Pauses
}

func (s *step) ctrlZ() {
	if s.Phase >= Settling {
		return
	}
	s.Pauses |= ByCtrlZ
	s.frozen = s.frozen || s.moving // the terminal may have stopped it, and it must finish first
}

func (s *step) addPause(addPause Pauses, asker Asker) {
	s.askers = append(s.askers, waiting{asker, addPause})
	if s.Phase < Stopping {
		s.fresh |= addPause &^ s.Pauses
		s.Pauses |= addPause
	}
}

func (s *step) pause(e Pause) {
	if e.ByRoot && s.Phase < Stopping {
		s.Spec.SetByRoot |= PauseByRoot
		s.do(Save)
	}
	if s.Pauses&ByUser != 0 && !s.moving {
		s.reply(e.Asker, fmt.Sprintf("job %s is paused already", s.Key), nil)
		return
	}
	s.addPause(ByUser, e.Asker)
	s.savePause()
}

// savePause lets --pause last through a reboot.
func (s *step) savePause() {
	if wasPaused := s.Pauses&ByUser != 0; wasPaused != s.Spec.PausedByUser {
		s.Spec.PausedByUser = wasPaused
		if !wasPaused {
			s.Spec.SetByRoot &^= PauseByRoot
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
	s.addPause(ByYield, e.Asker)
}

func (s *step) resume(e Resume) {
	switch {
	case s.Pauses&ByYield != 0:
		s.reply(e.Asker, "", fmt.Errorf("job %s has given way to other work, and goes on by itself when its GPUs are free",
			s.Key))
	case s.Pauses&ByUser != 0 && s.Spec.SetByRoot&PauseByRoot != 0 && !e.ByRoot:
		s.reply(e.Asker, "", fmt.Errorf("root has paused job %s; ask root to resume it, or cancel it", s.Key))
	case s.Pauses == 0 && s.Phase != Paused:
		s.reply(e.Asker, fmt.Sprintf("job %s is not paused", s.Key), nil)
	default:
		s.askers = append(s.askers, waiting{asker: e.Asker})
		s.lift(ByUser | ByCtrlZ)
		s.savePause()
	}
}

// lift has the queue find room for a checkpoint before it is put back: a restore
// that runs out of GPU memory can leave the process stuck for good.
func (s *step) lift(pauses Pauses) {
	wasPaused := s.Pauses != 0
	s.Pauses &^= pauses
	if wasPaused && s.Pauses == 0 && s.Memory == Checkpointed && s.Phase == Paused && !s.moving {
		s.Pauses, s.yielding, s.roomBy = ByYield, Yield{Why: "until its GPUs have room"}, s.now.Add(5*time.Second)
	}
}

func (s *step) vacant() {
	if s.yielded {
		s.Pauses, s.yielded, s.roomBy = s.Pauses&^ByYield, false, time.Time{}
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
		s.Pauses |= ByUser
		s.failure = fmt.Errorf("job %s could not be resumed (%w); try again with gpurun --resume %[1]s", s.Key, e.Err)
		s.warn("%v", s.failure)
	case s.Pauses&ByYield == 0 || !s.yielding.Insist:
		s.Pauses, s.tried = s.Pauses&^s.fresh, false // the request is refused, and the task goes on
		s.savePause()
	}
}

// moveMemory frees the GPUs in the gentlest way that the task offers, or fills them again.
func (s *step) moveMemory() {
	pauses, stopped := s.taskPauses(), s.Outcome.Cause != Exited
	switch {
	case !s.Phase.HasTask() || s.moving || s.gone != nil:
	case s.Memory != OnGPU && (pauses == 0 || s.Phase == Stopping && !s.yielded && s.failure == nil):
		s.move(Reload) // a task that is stopped gets it back to save with, unless the GPU is another's
	case stopped:
	case pauses&^ByCtrlZ == 0:
		s.tried = false
	case s.Memory == OnGPU && !s.tried:
		s.tried = true
		s.move(Offload)
	case pauses&ByYield == 0:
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
	ctrlZ := s.Pauses&ByCtrlZ != 0
	if s.Phase.HasTask() {
		rests := s.Phase == Paused && (s.Memory != Offloaded || s.Pauses != ByUser)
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
	case m.Pauses&ByYield != 0:
		return m.yielding.Why + "; it " + m.memoryWords()
	case m.Pauses&ByUser != 0 && m.failure != nil:
		return "it could not be resumed"
	case m.Pauses&ByUser != 0:
		return "until --resume; it " + m.memoryWords()
	case m.Pauses != 0:
		return "by Ctrl-Z"
	}
	return "it is getting its GPU memory back"
}

// answer replies to those for whom there is an answer by now.
func (s *step) answer() {
	roomless := s.passed(&s.roomBy)
	s.askers = slices.DeleteFunc(s.askers, func(w waiting) bool {
		if s.Phase < Stopping && (s.moving || w.pause == 0 && !s.roomBy.IsZero()) {
			return false
		}
		words, refusal := s.answerTo(w.pause, roomless)
		if w.asker == nil && refusal == nil {
			s.note("job %s %s", s.Key, words)
		}
		s.reply(w.asker, fmt.Sprintf("job %s %s", s.Key, words), refusal)
		return true
	})
}

func (s *step) answerTo(pause Pauses, roomless bool) (words string, refusal error) {
	switch {
	case s.Phase >= Settling:
		return "has ended", nil
	case pause == ByYield && s.Phase == Stopping && s.Outcome.Cause == Preempted:
		return fmt.Sprintf("is asked to stop %s, has %s to save its work, and will run again", s.yielding.Why,
			display.Duration(s.Spec.GraceFor(Preempted))), nil
	case pause != ByUser && s.Phase == Stopping:
		return "is stopping", nil
	case pause == ByYield && s.Phase == Waiting:
		return "had not started, and waits again", nil
	case s.Phase == Stopping && s.Pauses&ByUser == 0:
		return "", fmt.Errorf("job %s cannot be paused: it is stopping", s.Key)
	case pause != 0 && s.Pauses&pause == 0:
		return "", fmt.Errorf("job %s cannot be paused: %w", s.Key, cmp.Or(s.failure, errResumed))
	case pause == ByYield:
		return fmt.Sprintf("is paused %s: it %s", s.yielding.Why, s.memoryWords()), nil
	case pause == ByUser && s.Kind == Sweep:
		return "starts no more runs until --resume; those that have started go on", nil
	case pause == ByUser && s.Phase != Paused:
		return "does not start until --resume, and keeps its place", nil
	case pause == ByUser:
		return "is paused, and keeps its GPUs: it " + s.memoryWords(), nil
	case roomless || s.Pauses&ByYield != 0:
		return "goes on as soon as its GPUs have room; see gpurun --status", nil
	case s.Pauses&ByUser != 0:
		return "", cmp.Or(s.failure, fmt.Errorf("job %s has been paused again", s.Key))
	case s.Phase == Running:
		return "is running", nil
	}
	return "may start again", nil
}

var errResumed = errors.New("it was resumed meanwhile")
