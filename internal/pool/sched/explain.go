package sched

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/text/display"
)

// Outlook explains a state to the people who wait.
type Outlook struct {
	Waits  map[state.Key]Wait
	Kept   map[string]state.Key // free GPUs, and the job that each is kept for
	Future                      // from Foresee

	turns map[state.Key]turn // from Foresee. Every waiter would pay for them
}

// A turn is a job as it stood when the plan came to it.
type turn struct {
	job  *state.Job
	kept bool
	cost float64
	account
}

// Wait is one job's standing.
type Wait struct {
	Place    int // in line, from 1
	Reason   string
	Starting bool // it has its GPUs, but for a word from the driver
	Imminent bool // that, or it waits only for a job to give way or for a moment's trouble

	behind state.Key
}

// AboutToStart is the reason of a job that is Starting.
const AboutToStart = "about to start"

// Explain gives every waiting job its place and the reason why it waits.
func Explain(s *state.State, now state.Time) Outlook { return explain(s, now, Future{}) }

// Foresee is Explain with start times, and with places that agree with them.
func Foresee(s *state.State, now state.Time) Outlook { return explain(s, now, foretell(s, now)) }

func explain(s *state.State, now state.Time, future Future) Outlook {
	p, starts := newPlanner(s, now), future.Starts
	outlook := Outlook{
		Waits: make(map[state.Key]Wait, len(p.waiting)), Kept: map[string]state.Key{}, Future: future,
		turns: map[state.Key]turn{},
	}
	var order []*state.Job
	p.order = func(t turn) {
		if _, done := outlook.Waits[t.job.Key]; done {
			return
		}
		order, outlook.Waits[t.job.Key] = append(order, t.job), Wait{}
		if starts != nil {
			outlook.turns[t.job.Key] = t
		}
	}
	p.run()
	for _, j := range slices.Concat(p.waiting, p.Lapsed) {
		if _, inLine := outlook.Waits[j.Key]; !inLine {
			order = append(order, j)
		}
	}
	sortByStart(order, starts)

	briefly := s.LegacyBusy != 0 && now.Sub(s.LegacyBusy) < 2*time.Second
	place := func(j *state.Job) int { return outlook.Waits[j.Key].Place }
	firstFor := map[*slot]*state.Job{} // of those that wait only for their turn
	for i, j := range order {
		wait := Wait{
			Place: i + 1, Reason: p.obstacle(j), Starting: p.granted[j] > 0,
			Imminent: p.granted[j] > 0 || p.beingCleared(j) || len(j.Over) > 0 || briefly,
		}
		if wait.Reason == "" {
			var ahead *state.Job
			for _, s := range p.slots {
				switch first := firstFor[s]; {
				case p.inside(j) || j.Num == 0 || p.barrier(j, s) != open:
				case first == nil:
					firstFor[s] = j
				case ahead == nil || first != ahead && place(first) < place(ahead):
					ahead, wait.behind = first, first.Key
				}
			}
			wait.Reason = p.competition(j, ahead)
		}
		outlook.Waits[j.Key] = wait
	}
	for _, slot := range p.slots {
		if slot.promised != nil {
			outlook.Kept[slot.key] = slot.promised.Key
		} else if p.Keeping && !slot.spare && p.barrier(p.Head, slot) == open {
			outlook.Kept[slot.key] = p.Head.Key
		}
	}
	return outlook
}

// sortByStart has the jobs with a start time trade places, and leaves the rest where they are.
func sortByStart(order []*state.Job, starts map[state.Key]state.Time) {
	foretold := slices.DeleteFunc(slices.Clone(order), func(j *state.Job) bool { return starts[j.Key] == 0 })
	slices.SortStableFunc(foretold, func(a, b *state.Job) int { return cmp.Compare(starts[a.Key], starts[b.Key]) })
	for i, j := range order {
		if starts[j.Key] != 0 {
			order[i], foretold = foretold[0], foretold[1:]
		}
	}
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
		competes := other.Num > 0 && !other.Preemptible && !p.inside(other) && other.Key != holder.Sweep()
		return competes && p.obstacle(other) == "" &&
			slices.ContainsFunc(p.slotsOf(gpus), func(s *slot) bool { return p.barrier(other, s) == open })
	})
}

// obstacle names what the job waits for, unless that is just its turn.
func (p *planner) obstacle(j *state.Job) string {
	switch {
	case j.DependencyFailed != "":
		return j.DependencyFailed
	case j.PausedByUser:
		return "it is paused until --resume; it keeps its place"
	case j.Away || slices.Contains(p.Lapsed, j):
		return "its gpurun is suspended or does not answer; it keeps its place"
	case j.NotBefore > p.now && j.StartAt != 0 && j.Note == "":
		at := time.UnixMilli(j.StartAt)
		return "it is to start no sooner than " + display.Clock(at, at.Add(p.now.Sub(j.NotBefore)))
	case j.NotBefore > p.now:
		return cmp.Or(j.Note, "it is not to start yet")
	case len(j.After) > 0:
		return "after " + jobList(j.After) + " has succeeded"
	case len(j.AfterAny) > 0:
		return "after " + jobList(j.AfterAny) + " has ended"
	case j.Sweep != nil && j.Sweep.Left == 0:
		return "all its runs have started"
	case p.granted[j] > 0:
		return AboutToStart
	case p.lending(j):
		return "another job is borrowing its GPUs"
	case !p.ready(j):
		return "it is at its limit of " + display.Count(parallelLimit(j), "run") + " at once"
	case len(p.state.Missing) > 0:
		return "the state was lost, and " + jobList(p.state.Missing) + " has not said which GPUs it holds"
	case p.state.LegacyBusy != 0:
		return "the older scheduler's file is locked"
	case p.blind():
		return "the queue's file was lost, and gpurun is finding out which jobs are running"
	case len(p.slots) == 0 && p.state.DriverError != "":
		return p.state.DriverError
	case p.lacks(j, everyJob) != nil:
		return p.hostObstacle(j)
	case !p.fitsWithout(j, everyJob):
		return cmp.Or(p.barriers(j), "the pool no longer has the GPUs that it needs")
	case p.overLimit(j) || p.behindOwn(j):
		return p.limitObstacle(j)
	case len(j.Over) > 0:
		return "job " + string(j.Lender()) + " is giving way"
	case p.beingCleared(j):
		return "pre-emptible jobs are giving way"
	}
	return ""
}

func (p *planner) limitObstacle(j *state.Job) string {
	a := p.account(j.UID)
	limit := display.Count(a.limit, "GPU")
	switch {
	case j.Num > a.limit:
		return fmt.Sprintf("it can never start: it asks for %d GPUs, and the machine policy now allows its user %d",
			j.Num, a.limit)
	case !p.overLimit(j):
		return "behind its user's job " + string(a.overdue.Key) + "; the two would pass their limit of " + limit
	}
	words := fmt.Sprintf("its user may hold %s, and has %d", limit, a.held)
	if a.outside > 0 {
		words += fmt.Sprintf(", counting %d outside gpurun", a.outside)
	}
	return words
}

func (p *planner) beingCleared(j *state.Job) bool { return slices.Contains(p.cleared, j) }

func (p *planner) competition(j, ahead *state.Job) string {
	free, kept := 0, false
	for _, s := range p.slots {
		if p.barrier(j, s) == open && p.hasRoom(j, s, nil) {
			free++
			kept = kept || p.keptFrom(j, s)
		}
	}
	if host := p.hostObstacle(j); host != "" && free >= j.Num {
		return host
	}
	supply := p.supply(j, free)
	switch {
	case p.nested(j):
		return "inside job " + string(j.Parent) + ", it " + supply
	case kept:
		return "behind job " + string(p.Head.Key) + ", for which the free GPUs are kept"
	case ahead != nil:
		return "behind job " + string(ahead.Key)
	}
	if barriers := p.barriers(j); barriers != "" {
		supply += "; " + barriers
	}
	return "next; " + supply
}

// supply sets what the job needs against the number of GPUs that have room for it.
func (p *planner) supply(j *state.Job, free int) string {
	count, is, has := strconv.Itoa(min(free, j.Num)), "are", "have"
	if free == 0 {
		count = "none"
	}
	if min(free, j.Num) <= 1 {
		is, has = "is", "has"
	}
	words := "needs " + display.Count(j.Num, "GPU") + ", and " + count
	named := p.forcedAndBusy(j)
	if !j.Shares() {
		return cmp.Or(named, words+" "+is+" free")
	}
	heldExclusively := func(s *slot) bool { return s.Exclusive && len(s.jobs) > 0 && j.Allows(s.GPU) }
	if i := slices.IndexFunc(p.slots, heldExclusively); i >= 0 {
		words = cmp.Or(named, words+" "+is+" free") + "; GPU " + p.slots[i].Name() +
			" is in exclusive-process mode, so only one user's --mps jobs can share it"
	} else {
		words = cmp.Or(named, words+" "+has+" enough free memory")
	}
	if slices.ContainsFunc(p.slots, func(s *slot) bool { return j.Allows(s.GPU) && keptApart(j, s) }) {
		words += "; a share that -m auto has chosen is never put beside another user's job"
	}
	return words
}

// forcedAndBusy names the GPUs that the job insists on and that have no room, or is "".
func (p *planner) forcedAndBusy(j *state.Job) string {
	var busy []string
	var holders []state.Key
	for _, s := range p.slotsOf(j.Force) {
		if p.hasRoom(j, s, nil) {
			continue
		}
		busy = append(busy, s.Name())
		for _, holder := range s.jobs {
			if !slices.Contains(holders, holder.Key) {
				holders = append(holders, holder.Key)
			}
		}
	}
	if len(holders) == 0 {
		return ""
	}
	what := "GPU "
	if j.Shares() {
		what = "room on GPU "
	}
	return "needs " + what + strings.Join(busy, ",") + ", held by " + jobList(holders)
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
		if gpus := names[cause]; len(gpus) == 1 {
			parts = append(parts, "GPU "+gpus[0]+" is "+cause)
		} else {
			parts = append(parts, "GPUs "+display.List(gpus)+" are "+cause)
		}
	}
	if len(causes) > shown {
		parts = append(parts, "and more")
	}
	return strings.Join(parts, "; ")
}

// describe completes "GPU 0 is".
func (p *planner) describe(j *state.Job, s *slot) string {
	switch p.barrier(j, s) {
	case booked:
		a := p.bookedAgainst(j, s)
		from := time.UnixMilli(a.From)
		return "booked as job " + string(a.Booking.Key) + " from " + display.Clock(from, from.Add(p.now.Sub(a.Begin))) +
			"; to start before that, give a -t that ends by then, or --preemptible"
	case faulty:
		return "bad: " + s.Fault
	case drained:
		return s.Drain.Words()
	case legacy:
		return "held through the older scheduler" + by(s.Legacy)
	case outside:
		if outsiders := s.Outsiders(); len(outsiders) > 0 {
			return "in use outside gpurun" + by(outsiders[0])
		}
		return "in use outside gpurun by an unknown process"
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
