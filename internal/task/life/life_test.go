package life

import (
	"io"
	"testing"

	"gpurun/internal/job"
	"gpurun/internal/task/terminal"
)

// Nothing else wakes this loop, so it hangs if a phase is not followed.
func TestAPhaseThatFollowingBringsAboutIsFollowedToo(t *testing.T) {
	console, err := terminal.OpenConsole(terminal.Options{Words: io.Discard})
	if err != nil {
		t.Fatal(err)
	}
	l := New(job.NewMachine("1", job.Sweep, job.NewSpec()), console)
	l.Do = func(order job.Order) {
		if order == job.Prepare {
			l.Send(job.Prepared{Try: l.Try})
		}
	}
	l.Follow = func() {
		if l.Phase == job.Waiting {
			l.Send(job.Offered{})
		} else {
			l.Send(job.Gone{Outcome: job.Outcome{Code: 3}})
		}
	}
	if l.Run(func() {}); l.Result().Code != 3 {
		t.Errorf("got %+v", l.Result())
	}
}
