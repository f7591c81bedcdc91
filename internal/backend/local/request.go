package local

import (
	"os"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/text/display"
)

// serve has a goroutine of its own, in which looking up a user holds up nothing else.
func (k *keeper) serve(request queue.Request) {
	var by string
	if request.Verb == job.VerbCancel || request.Verb == job.VerbSkip {
		by = "by " + display.User(request.UID)
	}
	k.onLoop(request, func() { k.interpret(request, by) })
}

func (k *keeper) onLoop(request queue.Request, do func()) {
	if !k.Post(do) {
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
	byRoot := request.UID != os.Geteuid()
	switch verb := request.Verb; {
	case request.UID != os.Geteuid() && request.UID != 0 && (verb != job.VerbVacate || !k.Spec.Preemptible):
		request.Reply("", NotYours(&state.Job{Key: k.Key, UID: os.Geteuid()}))
	case k.Phase >= job.Ended:
		k.answerLate(request)
	case verb == job.VerbSkip && k.sweep != nil:
		request.Reply(k.sweep.skip(request.Runs, job.Cancel(by)))
	case verb == job.VerbCancel:
		stop := job.Stop{Outcome: job.Cancel(by), Asker: request}
		if grace := request.Grace; grace != nil {
			stop.Now, stop.Within = *grace == 0, *grace
		}
		k.Send(stop)
	case verb == job.VerbAmend:
		k.Send(job.Amend{
			Priority: request.Priority, Limit: request.Limit, MaxParallel: request.MaxParallel, ByRoot: byRoot, Asker: request,
		})
	case verb == job.VerbAttach || verb == job.VerbInterrupt:
		k.host(request)
	case verb == job.VerbPause:
		k.Send(job.Pause{Asker: request, ByRoot: byRoot})
	case verb == job.VerbResume:
		k.Send(job.Resume{Asker: request, ByRoot: byRoot})
	case verb == job.VerbLend:
		k.yield(request, job.Yield{Why: "for a borrower", Asker: request})
	case verb == job.VerbVacate:
		k.yield(request, job.Yield{Why: "while its GPUs are vacated", Insist: k.Spec.Preemptible, Asker: request})
	default:
		request.Reply("", job.ErrUnknownAction)
	}
}

// yield finds out whether the job can be stopped and started again, however long
// its home takes to say. One that could not be given its input again is better frozen.
func (k *keeper) yield(request queue.Request, e job.Yield) {
	repeatable := k.log != nil || k.given != nil || k.Spec.Input == job.Input{}
	if k.Spec.Preemptible || !repeatable || !k.Phase.HasTask() {
		e.Resumable = k.Spec.Preemptible
		k.Send(e)
		return
	}
	h := k.home
	go func() {
		e.Resumable = h.Has(h.id, h.name(stopName)+resumableSuffix)
		k.onLoop(request, func() { k.Send(e) })
	}()
}
