package container

import (
	"cmp"
	"slices"
	"syscall"
	"time"
)

// End is how a task's containers have ended.
type End struct {
	Code    int    // of the first that has failed, of those whose clients did not tell
	Name    string // of that one, or else of one that outlived the command
	Unseen  bool   // an exit code is missing
	Stopped bool   // one was still running when it was asked to stop
	Unsaved string // which program had no way to save then
}

// Await is for when the task's own processes have gone. It returns when its containers have too.
// After a command that has failed they have the grace period to finish, as any leftovers do.
func (s *Set) Await(failed bool) End {
	s.wish(func(w *wishes) { w.commandEnded = time.Now() })
	if failed {
		defer time.AfterFunc(s.task.Grace, func() { s.Ask(cmp.Or(s.task.StopSignal, syscall.SIGTERM)) }).Stop()
		defer time.AfterFunc(2*s.task.Grace, s.Kill).Stop()
	}
	end := <-s.over
	if end.Unseen && !failed && !end.Stopped {
		s.task.Warn("the engine has not told how the job's container ended")
	}
	return end
}

func (s *Set) end(commandEnded time.Time) End {
	end := End{Stopped: s.stopped}
	alone := s.direct.creates() && s.direct.detaches()
	if len(s.all) == 0 {
		end.Unseen = alone
		return end
	}
	latest := slices.MaxFunc(s.all, func(a, b *container) int { return a.started().Compare(b.started()) })
	for _, c := range s.all {
		if c.request != nil {
			end.Unsaved = cmp.Or(end.Unsaved, c.request.Unsaved())
		}
		// How one has ended in the middle of a script is the script's business, and so is a `docker stop` at its end.
		last := c == latest && c.Config.Labels[detachedLabel] != ""
		dismissed := !alone && c.ended.Sub(commandEnded) < 2*time.Second && slices.Contains([]int{130, 137, 143}, c.code)
		switch {
		case !c.outlived && !last || dismissed:
		case c.code == unknown:
			end.Unseen = end.Unseen || c.outlived || alone
		case c.code != 0 && end.Code == 0:
			end.Code, end.Name = c.code, c.String()
		}
		if c.outlived {
			end.Name = cmp.Or(end.Name, c.String())
		}
	}
	return end
}
