package local

import (
	"errors"
	"os"
	"syscall"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
)

// What a keeper answers to job.VerbAttach.
const (
	withTerminal = "terminal" // the connection goes on, as terminal.Console.Host
	withoutOne   = "log"
)

// Attach comes back to one of the user's own jobs. The connection is nil if the task has no terminal.
func (b *Backend) Attach(key state.Key) (*os.File, error) {
	connection, words, err := b.Queue.Call(key, job.VerbAttach, askTimeout)
	if err != nil || words != withTerminal {
		connection.Close()
		return nil, err
	}
	return connection, nil
}

// Interrupt is a Ctrl-C. The words are for the user, who will not find them in the job's output.
func (b *Backend) Interrupt(key state.Key) (words string, err error) {
	return b.Queue.Ask(key, job.Action{Verb: job.VerbInterrupt}, askTimeout)
}

// host serves job.VerbAttach and job.VerbInterrupt.
func (k *keeper) host(request queue.Request) {
	switch {
	case request.UID != os.Geteuid():
		request.Reply("", errors.New("only its owner may attach to a job"))
	case request.Verb == job.VerbInterrupt:
		request.Reply(k.interrupt(), nil)
	case !k.Console.HasTerminal():
		request.Reply(withoutOne, nil)
	default:
		go func() {
			k.Console.Host(request.Accept(withTerminal), func() { k.Post(func() { k.interrupt() }) })
		}()
	}
}

// interrupt asks twice before a job leaves the queue, since Ctrl-C is how people stop watching things.
func (k *keeper) interrupt() (unseen string) {
	ctrlC := job.Signal{Signal: syscall.SIGINT}
	if !k.Phase.HasTask() && time.Since(k.warned) > 10*time.Second {
		k.warned, unseen = time.Now(), "this job is waiting; press Ctrl-C again within 10s to take it out of the queue"
		k.Console.Say(unseen)
	} else {
		_, effects := k.Step(k.Now(), ctrlC)
		for _, effect := range effects {
			if said, ok := effect.(job.Say); ok {
				unseen = said.Line
			}
		}
		k.Send(ctrlC)
	}
	if k.log != nil || k.Console.HasTerminal() {
		return ""
	}
	return unseen
}
