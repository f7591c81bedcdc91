package cli

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/sched"
	"gpurun/internal/text/display"
)

// markDrained returns the GPUs, and the jobs that hold any of them.
func (c *call) markDrained(action string, words []string) (gpus []*state.GPU, holders []*state.Job, err error) {
	drain := *c.newDrain()
	var undermined []*sched.Prospect
	_, err = c.update(true, func(tx *queue.Tx) (err error) {
		before := sched.Prospects(tx.State, tx.Now)
		gpus, err = c.findGPUs(tx.State, action, words)
		for _, g := range gpus {
			if g.Drain == nil || drain.Reason != "" && !g.Drain.Vacate && mayTouch(g.Drain.UID) {
				g.Drain = new(drain)
			}
			g.Drain.Vacate = g.Drain.Vacate || action == "vacate"
			for _, j := range tx.Claimants(g) {
				if j.Holds() && tx.Job(j.Parent) == nil && !slices.Contains(holders, j) {
					holders = append(holders, j)
				}
			}
		}
		undermined = sched.Undermined(before, sched.Prospects(tx.State, tx.Now))
		return err
	})
	if err == nil {
		names := display.List(state.Names(gpus))
		c.tell("nothing more starts on GPU %s until gpurun --release %[1]s", names)
		c.warnOfBookings(undermined)
	}
	return gpus, holders, err
}

func (c *call) drainLater(words []string) error {
	var gpus []*state.GPU
	var undermined []*sched.Prospect
	appointment := &state.Appointment{From: c.at.UnixMilli(), Drain: c.newDrain()}
	_, err := c.update(true, func(tx *queue.Tx) (err error) {
		gpus, err = c.findGPUs(tx.State, "drain", words)
		if err != nil {
			return err
		}
		for _, g := range gpus {
			appointment.GPUs = append(appointment.GPUs, g.Key())
		}
		before := sched.Prospects(tx.State, tx.Now)
		if err := tx.Arrange(appointment); err != nil {
			return err
		}
		undermined = sched.Undermined(before, sched.Prospects(tx.State, tx.Now))
		return tx.SaveCalendar()
	})
	if err != nil {
		return err
	}
	c.tell("from %s nothing more starts on GPU %s; call it off with gpurun --release %[2]s",
		display.Moment(c.at, time.Now()), display.List(state.Names(gpus)))
	c.warnOfBookings(undermined)
	return nil
}

// warnOfBookings names the bookings that a change has left short of GPUs.
func (c *call) warnOfBookings(undermined []*sched.Prospect) {
	const named = 5
	for _, prospect := range undermined[:min(len(undermined), named)] {
		booking := prospect.Booking
		c.say(fmt.Sprintf("warning: booking %s of %s now %s", booking.Key, display.User(booking.UID),
			prospect.Trouble()))
	}
	if more := len(undermined) - named; more > 0 {
		c.say("warning: this also leaves " + display.Count(more, "more booking") + " short; see gpurun --status")
	}
}

func (c *call) newDrain() *state.Drain {
	uid := os.Geteuid()
	return &state.Drain{UID: uid, User: display.User(uid), Reason: display.Cut(display.Text(c.spec.Name), 200)}
}

func (c *call) drain(words []string) error {
	if err := c.checkAt(); err != nil {
		return err
	}
	if time.Until(c.at) > 0 {
		return c.drainLater(words)
	}
	_, holders, err := c.markDrained("drain", words)
	for _, j := range holders {
		c.tell("job %s of %s is running there, and is not stopped", j.Key, display.User(j.UID))
	}
	return err
}

func (c *call) vacate(words []string) error {
	gpus, holders, err := c.markDrained("vacate", words)
	if err != nil {
		return err
	}
	// Each may take minutes to offload.
	replies, failures := make([]string, len(holders)), make([]error, len(holders))
	var asked sync.WaitGroup
	for i, j := range holders {
		switch {
		case j.Reserve:
			failures[i] = fmt.Errorf("it is a reservation of %s; see gpurun --cancel", display.User(j.UID))
		case !mayTouch(j.UID) && !j.Preemptible:
			failures[i] = fmt.Errorf("it belongs to %s and is not pre-emptible; ask them, or root", display.User(j.UID))
		default:
			asked.Go(func() {
				replies[i], failures[i] = c.jobs.Local.Vacate(j.Key)
			})
		}
	}
	asked.Wait()
	for i, j := range holders {
		if failures[i] != nil {
			c.fail(fmt.Errorf("job %s is not cleared: %w", j.Key, failures[i]))
		} else {
			c.tell("%s", replies[i])
		}
	}
	for _, g := range gpus {
		if len(g.Outsiders()) > 0 || g.Legacy != nil {
			c.tell("GPU %s also has a process that is not gpurun's, which stays; see gpurun --status", g.Name())
		}
	}
	return nil
}
