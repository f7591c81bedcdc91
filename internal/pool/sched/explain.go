package sched

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"gpurun/internal/pool/state"
)

// Outlook explains a state to the people who wait.
type Outlook struct {
	Waits map[state.Key]Wait
	Kept  map[string]state.Key // free GPUs, and the job that each is kept for
}

// Wait is one job's standing.
type Wait struct {
	Place    int // in line, from 1
	Reason   string
	Starting bool // it has its GPUs, but for a word from the driver
	Imminent bool // that, or it waits only for a job to give way or for a moment's trouble
}

// AboutToStart is the reason of a job that is Starting.
const AboutToStart = "about to start"

// Explain gives every waiting job its place and the reason why it waits.
func Explain(s *state.State, now state.Time) Outlook {
	p := newPlanner(s, now)
	outlook := Outlook{Waits: make(map[state.Key]Wait, len(p.waiting)), Kept: map[string]state.Key{}}
	var order []*state.Job
	p.order = func(j *state.Job) { order = append(order, j) }
	p.run()
	if p.Keeping {
		order = slices.Insert(order, 0, p.Head)
	}

	briefly := s.LegacyBusy != 0 && now.Sub(s.LegacyBusy) < 2*time.Second
	var ahead *state.Job
	for _, j := range slices.Concat(order, p.waiting, p.Lapsed) {
		if _, done := outlook.Waits[j.Key]; done {
			continue
		}
		reason := p.obstacle(j)
		if reason == "" {
			reason = p.competition(j, ahead)
			if ahead == nil && !p.inside(j) {
				ahead = j
			}
		}
		outlook.Waits[j.Key] = Wait{
			Place: len(outlook.Waits) + 1, Reason: reason, Starting: p.granted[j] > 0,
			Imminent: p.granted[j] > 0 || p.beingCleared(j) || len(j.Over) > 0 || briefly,
		}
	}
	for _, slot := range p.slots {
		if slot.promised != nil {
			outlook.Kept[slot.key] = slot.promised.Key
		} else if p.Keeping && p.barrier(p.Head, slot) == open {
			outlook.Kept[slot.key] = p.Head.Key
		}
	}
	return outlook
}

// Wanted reports whether an ordinary job waits only for its turn, and could use
// one of the holder's GPUs if the holder were gone.
func Wanted(s *state.State, now state.Time, holder state.Key) bool {
	s = s.Clone()
	j := s.Job(holder)
	if j == nil {
		return false
	}
	gpus := j.GPUs
	s.Remove(j, now)
	p := newPlanner(s, now)
	return slices.ContainsFunc(p.waiting, func(other *state.Job) bool {
		return other.Num > 0 && !other.Preemptible && !p.inside(other) && other.Key != holder.Sweep() && p.obstacle(other) == "" &&
			slices.ContainsFunc(p.slotsOf(gpus), func(s *slot) bool { return p.barrier(other, s) == open })
	})
}

// obstacle names what the job waits for, unless that is just its turn.
func (p *planner) obstacle(j *state.Job) string {
	switch {
	case j.Doomed != "":
		return j.Doomed
	case j.Held:
		return "it is paused until --resume; it keeps its place"
	case j.Away || slices.Contains(p.Lapsed, j):
		return "it is stopped or does not answer; it keeps its place"
	case len(j.After) > 0:
		return "after " + jobList(j.After) + " has succeeded"
	case len(j.AfterAny) > 0:
		return "after " + jobList(j.AfterAny) + " has ended"
	case j.Sweep != nil && j.Sweep.Left == 0:
		return "all its runs have started"
	case p.granted[j] > 0:
		return AboutToStart
	case p.lending(j):
		return "its GPUs are borrowed"
	case !p.ready(j):
		return fmt.Sprintf("at its limit of %d running at once", parallelLimit(j))
	case len(p.state.Missing) > 0:
		return "the state was lost, and " + jobList(p.state.Missing) + " has not said which GPUs it holds"
	case p.state.LegacyBusy != 0:
		return "the older scheduler's file is locked"
	case p.blind():
		return "the state was lost, and running jobs are putting themselves back"
	case len(p.slots) == 0 && p.state.DriverError != "":
		return p.state.DriverError
	case !p.fitsWithout(j, everyJob):
		return cmp.Or(p.barriers(j), "the pool no longer has the GPUs that it needs")
	case p.overLimit(j):
		return fmt.Sprintf("its user holds %d of the %d GPUs that one may hold", p.held[j.UID], p.state.MaxPerUser)
	case len(j.Over) > 0:
		return "job " + string(j.Lender()) + " is giving way"
	case p.beingCleared(j):
		return "pre-emptible jobs are giving way"
	}
	return ""
}

func (p *planner) beingCleared(j *state.Job) bool {
	return slices.ContainsFunc(p.slots, func(s *slot) bool { return s.promised == j })
}

func (p *planner) competition(j, ahead *state.Job) string {
	free, kept := 0, false
	for _, s := range p.slots {
		if p.barrier(j, s) == open && p.hasRoom(j, s, nil) {
			free++
			kept = kept || p.keptFrom(j, s)
		}
	}
	supply := fmt.Sprintf("%d of %d free", min(free, j.Num), j.Num)
	if j.Shares() {
		supply = fmt.Sprintf("%d of %d with enough free memory", min(free, j.Num), j.Num)
	}
	if i := slices.IndexFunc(p.slots, func(s *slot) bool { return s.Exclusive && len(s.jobs) > 0 && j.Allows(s.GPU) }); i >= 0 && j.Shares() {
		supply = fmt.Sprintf("%d of %d free; GPU %s is in exclusive-process mode, so only one user's --mps jobs share it", min(free, j.Num), j.Num, p.slots[i].Name())
	}
	if len(j.Force) > 0 {
		var busy []string
		for _, s := range p.slotsOf(j.Force) {
			if !p.hasRoom(j, s, nil) {
				busy = append(busy, s.Name())
			}
		}
		if len(busy) > 0 {
			supply += ", needs GPU " + strings.Join(busy, ",")
		}
	}
	switch {
	case p.nested(j):
		return "inside job " + string(j.Parent) + "; " + supply
	case kept:
		return "behind " + string(p.Head.Key) + ", for which the free GPUs are kept"
	case ahead != nil:
		return "behind " + string(ahead.Key)
	}
	if barriers := p.barriers(j); barriers != "" {
		supply += "; " + barriers
	}
	return "next; " + supply
}

// barriers says what keeps the job off the GPUs that it could otherwise use.
func (p *planner) barriers(j *state.Job) string {
	var causes []string
	names := map[string][]string{}
	for _, s := range p.slots {
		if cause := p.describe(j, s); cause != "" {
			if names[cause] == nil {
				causes = append(causes, cause)
			}
			names[cause] = append(names[cause], s.Name())
		}
	}
	const shown = 3
	var parts []string
	for _, cause := range causes[:min(len(causes), shown)] {
		parts = append(parts, "GPU "+strings.Join(names[cause], ",")+" "+cause)
	}
	if len(causes) > shown {
		parts = append(parts, "and more")
	}
	return strings.Join(parts, "; ")
}

func (p *planner) describe(j *state.Job, s *slot) string {
	switch p.barrier(j, s) {
	case booked:
		return "is booked as job " + string(p.bookedAgainst(j, s).Booking.Key) + ", and this job would not end in time; a shorter -t or --preemptible would do"
	case faulty:
		return "is bad: " + s.Fault
	case drained:
		return "is " + s.Drain.Words()
	case legacy:
		return "is held through the older scheduler" + by(s.Legacy)
	case outside:
		if outsiders := s.Outsiders(); len(outsiders) > 0 {
			return "is in use outside gpurun" + by(outsiders[0])
		}
		return "has memory in use outside gpurun"
	}
	return ""
}

func by(p *state.Process) (words string) {
	if p.User != "" {
		words = " by " + p.User
	}
	if p.PID > 0 {
		words += " (" + strings.TrimSpace(fmt.Sprintf("%s pid %d", p.Name, p.PID)) + ")"
	}
	return words
}

func jobList(keys []state.Key) string {
	words := "job " + string(keys[0])
	if len(keys) > 1 {
		words += fmt.Sprintf(" (and %d more)", len(keys)-1)
	}
	return words
}
