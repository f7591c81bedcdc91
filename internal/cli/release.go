package cli

import (
	"fmt"
	"os"
	"slices"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/sched"
	"gpurun/internal/text/display"
)

// releasable finds the GPUs, unless releasing one would take from somebody else.
func (c *call) releasable(s *state.State, words []string) ([]*state.GPU, error) {
	gpus, err := c.findGPUs(s, "release", words)
	if err != nil || c.yes {
		return gpus, err
	}
	for _, g := range gpus {
		var what string
		if g.Legacy != nil && g.Legacy.User != "" && !isRoot() && g.Legacy.User != display.User(os.Geteuid()) {
			what = "held by " + display.Text(g.Legacy.User) + " through the older scheduler"
		}
		for _, j := range sched.Releasable(s, g) {
			if !mayTouch(j.UID) {
				what = fmt.Sprintf("held by job %s of %s", j.Key, display.User(j.UID))
			}
		}
		for _, a := range comingDrains(s, g) {
			if !mayTouch(a.Drain.UID) {
				what = "to be drained by " + display.User(a.Drain.UID)
			}
		}
		if g.Drain != nil && !mayTouch(g.Drain.UID) {
			what = "drained by " + display.User(g.Drain.UID)
		}
		if what != "" {
			return nil, fmt.Errorf("GPU %s is %s; ask them, or add --yes to release it all the same", g.Name(), what)
		}
	}
	return gpus, nil
}

func comingDrains(s *state.State, g *state.GPU) []*state.Appointment {
	return slices.DeleteFunc(slices.Clone(s.Appointments()), func(a *state.Appointment) bool {
		return a.Drain == nil || !slices.Contains(a.GPUs, g.Key())
	})
}

func (c *call) release(words []string) error {
	var done []string
	_, err := c.update(true, func(tx *queue.Tx) error {
		gpus, err := c.releasable(tx.State, words)
		for _, g := range gpus {
			done = append(done, releaseGPU(tx, g)...)
		}
		if len(tx.Missing) > 0 && (c.yes || isRoot()) {
			done = append(done, "no longer waiting for job "+listKeys(tx.Missing)+" to say which GPUs it holds")
			tx.Missing = nil
		}
		if tx.Quiet > tx.Now && c.yes {
			done = append(done, "new jobs no longer wait for those that were running when the queue was lost")
			tx.Quiet = 0
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, line := range done {
		c.tell("%s", line)
	}
	return nil
}

func releaseGPU(tx *queue.Tx, g *state.GPU) (done []string) {
	who := display.LocalUser(os.Geteuid())
	did := func(what string) { done = append(done, "GPU "+g.Name()+": "+what) }
	// Whoever calls off a drain does not mean to give the GPU's jobs away.
	if coming := comingDrains(tx.State, g); len(coming) > 0 {
		for _, a := range coming {
			a.GPUs = slices.DeleteFunc(a.GPUs, func(key string) bool { return key == g.Key() })
		}
		did("the drain that was to come is called off")
		if err := tx.SaveCalendar(); err != nil {
			did("that could not be saved, so a reboot would bring the drain back: " + err.Error())
		}
		return done
	}
	for _, j := range sched.Releasable(tx.State, g) {
		whose := fmt.Sprintf("job %s of %s", j.Key, display.User(j.UID))
		if j.Phase == state.Reserved && len(j.GPUs) == 1 {
			tx.End(j, queue.LineOf(tx.State, j, history.Cancelled, "by "+who+", with --release"))
		}
		j.ReleasedBy = who
		if j.Booked {
			j.Num-- // or it would take another
		}
		j.GPUs, g.Freed = slices.DeleteFunc(j.GPUs, func(key string) bool { return key == g.Key() }), tx.Now
		tx.Ring(j.Key)
		if j.Reserve {
			did("dropped the reservation, " + whose)
		} else {
			did("dropped the claim of " + whose + ", which is not stopped")
		}
	}
	if g.Drain != nil {
		did("no longer drained by " + display.User(g.Drain.UID))
		for _, j := range tx.Claimants(g) {
			did(fmt.Sprintf("job %s of %s still holds it; a second --release would take it from that job", j.Key,
				display.User(j.UID)))
		}
		g.Drain = nil
	}
	if g.Legacy != nil {
		did("dropped the older scheduler's claim for " + display.Text(g.Legacy.User))
		tx.ReleaseLegacy(g)
	}
	if done == nil {
		did("had no claim, reservation or drain")
	}
	return done
}
