package local

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/view/display"
)

var errOlderKeeper = errors.New("the job was started with an older gpurun, which cannot do that")

// serve has a goroutine of its own, in which looking up a user holds up nothing else.
func (k *keeper) serve(request queue.Request) {
	var by string
	if request.Verb == job.VerbCancel || request.Verb == job.VerbSkip || request.Verb == job.VerbHurry {
		by = "by " + display.User(request.UID)
	}
	if !k.Post(func() { k.interpret(request, by) }) {
		k.answerLate(request)
	}
}

// answerLate says nothing for a stranded job, which has not ended: the asker must deal with it as one without a keeper.
func (k *keeper) answerLate(request queue.Request) {
	if k.Phase == job.Stranded {
		request.HangUp()
	} else {
		request.Reply("it has ended", nil)
	}
}

// interpret obeys the keeper's own user and root, and others only in what the job opted in to.
func (k *keeper) interpret(request queue.Request, by string) {
	amend, err := parseAmend(request.Argument)
	byRoot := request.UID != os.Geteuid()
	switch verb := request.Verb; {
	case request.UID != os.Geteuid() && request.UID != 0 && (verb != job.VerbVacate || !k.Spec.Preemptible):
		request.Reply("", NotYours(&state.Job{Key: k.Key, UID: os.Geteuid()}))
	case k.Phase >= job.Ended:
		k.answerLate(request)
	case verb == job.VerbCancel && request.Argument != "" && k.sweep != nil:
		request.Reply("", k.sweep.cancelRun(request.Argument, job.Cancel(by)))
	case verb == job.VerbSkip && k.sweep != nil:
		request.Reply(k.sweep.skip(request.Argument, job.Cancel(by)))
	case verb == job.VerbCancel:
		k.Send(job.Stop{Outcome: job.Cancel(by), Asker: request})
	case verb == job.VerbHurry:
		grace, _ := strconv.ParseInt(request.Argument, 10, 64)
		k.Send(job.Stop{Outcome: job.Cancel(by), Now: grace <= 0, Within: time.Duration(grace), Asker: request})
	case verb == job.VerbAmend && err == nil:
		amend.ByRoot, amend.Asker = byRoot, request
		k.Send(amend)
	case verb == job.VerbAttach || verb == job.VerbInterrupt:
		k.host(request)
	case verb == job.VerbPause:
		k.Send(job.Pause{Asker: request, ByRoot: byRoot})
	case verb == job.VerbResume:
		k.Send(job.Resume{Asker: request, ByRoot: byRoot})
	case verb == job.VerbLend:
		k.Send(job.Yield{Why: "for a borrower", Resumable: k.resumable(), Asker: request})
	case verb == job.VerbVacate:
		k.Send(job.Yield{Why: "while its GPUs are vacated", Insist: k.Spec.Preemptible, Resumable: k.resumable(), Asker: request})
	default:
		request.Reply("", errOlderKeeper)
	}
}

// resumable says whether the job can be stopped and started again. One that
// could not be given its input again is better frozen.
func (k *keeper) resumable() bool {
	return k.Spec.Preemptible || (k.log != nil || k.given != nil || k.Spec.Input == job.Input{}) && k.home.resumable(k.home.run)
}

func parseAmend(argument string) (amend job.Amend, err error) {
	for setting := range strings.FieldsSeq(argument) {
		name, text, _ := strings.Cut(setting, "=")
		number, err := strconv.ParseInt(text, 10, 64)
		switch {
		case err == nil && name == "priority":
			amend.Priority = new(int(number))
		case err == nil && name == "limit" && number >= 0:
			amend.Limit = new(time.Duration(number))
		case err == nil && name == "max_parallel" && number > 0:
			amend.MaxParallel = new(int(number))
		default:
			return amend, errOlderKeeper
		}
	}
	return amend, nil
}
