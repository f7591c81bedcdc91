package local

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/view/display"
)

// What a keeper can be asked through its doorbell.
const (
	VerbCancel = "cancel" // to a sweep, with the number of a run that has not started: only that
	VerbAmend  = "amend"  // with priority=N, limit=NANOSECONDS or both
	VerbPause  = "pause"
	VerbResume = "resume"
	VerbLend   = "lend"
	VerbVacate = "vacate"
)

// PausePatience is longer than any way of pausing or resuming may take.
const PausePatience = 15 * time.Minute

// allowed answers a request that the keeper is not to obey. It obeys its own
// user and root, and others only in what the job opted in to.
func (j *job) allowed(request queue.Request) bool {
	if request.UID == os.Geteuid() || request.UID == 0 || request.Verb == VerbVacate && j.spec.Preemptible {
		return true
	}
	request.Reply("", NotYours(&state.Job{Key: j.key(), UID: os.Geteuid()}))
	return false
}

func cancelledBy(request queue.Request) *ending { return cancelled("by " + display.User(request.UID)) }

func (j *job) serveWaiting(request queue.Request) *ending {
	if !j.allowed(request) {
		return nil
	}
	switch request.Verb {
	case VerbCancel:
		request.Reply("", nil)
		return cancelledBy(request)
	case VerbAmend:
		request.Reply("", j.amend(request))
	case VerbLend, VerbVacate:
		request.Reply(fmt.Sprintf("job %s is not running", j.key()), nil)
	case VerbPause, VerbResume:
		request.Reply("", fmt.Errorf("job %s is waiting, not running", j.key()))
	default:
		request.Reply("", errOlderKeeper)
	}
	return nil
}

var errOlderKeeper = errors.New("the job was started with an older gpurun, which cannot do that")

func (j *job) amend(request queue.Request) error {
	priority, limit := j.spec.Priority, j.spec.Limit
	for setting := range strings.FieldsSeq(request.Argument) {
		name, text, _ := strings.Cut(setting, "=")
		number, err := strconv.ParseInt(text, 10, 64)
		switch {
		case err == nil && name == "priority":
			priority = int(number)
		case err == nil && name == "limit" && number >= 0:
			limit = time.Duration(number)
		default:
			return errOlderKeeper
		}
	}
	if byAdministrator := request.UID != os.Geteuid(); limit != j.spec.Limit && !byAdministrator {
		if limit == 0 && j.spec.MaxLimit > 0 {
			return fmt.Errorf("the machine policy's max_time is %s, so the job must have a time limit", display.Duration(j.spec.MaxLimit))
		}
		if err := j.spec.checkLimit(limit); err != nil {
			return err
		}
	}
	j.spec.Priority, j.spec.Limit = priority, limit
	j.member.Change(func(_ *queue.Tx, entry *state.Job) {
		if entry.Priority != priority {
			entry.NextSince = 0
		}
		entry.Priority, entry.Limit = priority, limit
	})
	j.saveInBackground()
	return nil
}

func (s *Spec) checkLimit(limit time.Duration) error {
	if s.MaxLimit > 0 && limit > s.MaxLimit {
		return fmt.Errorf("%s is longer than the machine policy's max_time; ask for %s or less", display.Duration(limit), display.Duration(s.MaxLimit))
	}
	return nil
}
