package local

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/text/display"
	"gpurun/internal/user/config"
	"gpurun/internal/user/notify"
)

const (
	noticedWait  = time.Second      // a shorter wait is not worth a notice
	deliveryTime = 10 * time.Second // for one notice
	headStart    = 2 * time.Second  // that the notice of a start keeps on that of the end
)

// deliveries counts the notices under way. Of the jobs that one process keeps,
// at most one notifies.
var deliveries sync.WaitGroup

func (k *keeper) notifyStart(waited time.Duration) {
	if !k.Spec.Notify || waited < noticedWait {
		return
	}
	record := queue.LineOf(k.member.State, k.member.Job, notify.Running, "")
	record.Started, record.Ended, record.Attempts = time.Now(), time.Time{}, k.Spec.Attempts+1
	text := fmt.Sprintf("job %s has started", k.Key)
	if len(record.GPUs) > 0 {
		text += " on GPU " + display.List(record.GPUs)
	}
	k.deliver(context.Background(), record, text+", after a wait of "+display.Duration(waited))
}

// notifyWarning passes on a warning that the job is about to be stopped.
func (k *keeper) notifyWarning(text string) {
	if k.Spec.Notify {
		record := queue.LineOf(k.member.State, k.member.Job, notify.Running, text)
		record.Ended, record.Attempts = time.Time{}, k.Spec.Attempts
		k.deliver(context.Background(), record, text)
	}
}

// notifyEnd runs after the GPUs have been given back. A signal cuts it short.
func (k *keeper) notifyEnd(record history.Line) {
	if !k.Spec.Notify {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if k.awaitDeliveries(headStart) {
		k.deliver(ctx, record, job.ClosingLine(record)+changedNote(record)+k.cutNote())
		k.awaitDeliveries(deliveryTime + time.Second)
	}
}

func (k *keeper) deliver(ctx context.Context, record history.Line, text string) {
	// A notice may go to a channel that others read.
	record, text = k.Spec.Public(record), k.Spec.Public(history.Line{Reason: text}).Reason
	// Only a line that is said reaches the terminal while no task runs.
	console, ringing := k.Console, fmt.Sprintf("job %s: %s\a", k.Key, strings.ReplaceAll(record.State, "_", " "))
	notice := notify.Notice{Job: record, Text: text, Env: k.Spec.Env.OutsideJob(), Bell: func() bool {
		if !console.OnTerminal() {
			return false
		}
		console.Say(ringing)
		return true
	}}
	deliveries.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, deliveryTime)
		defer cancel()
		// Read now, so that a week-long job follows a webhook that has changed.
		personal, err := config.LoadPersonal()
		if err != nil {
			console.Say("warning: " + err.Error())
		}
		for _, err := range notify.Send(ctx, personal.Notify, notice) {
			console.Say("warning: " + err.Error())
		}
	})
}

// awaitDeliveries returns false if the user wants this process gone.
func (k *keeper) awaitDeliveries(limit time.Duration) bool {
	done := make(chan struct{})
	go func() {
		deliveries.Wait()
		close(done)
	}()
	for timeout := time.After(limit); ; {
		select {
		case <-done:
			return true
		case <-timeout:
			return true
		case sig := <-k.Console.Signals():
			if _, ends := job.Signalled(sig.(syscall.Signal)); ends {
				return false
			}
		}
	}
}
