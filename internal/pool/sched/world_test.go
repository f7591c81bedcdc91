package sched_test

import (
	"cmp"
	"slices"
	"time"

	"pgregory.net/rapid"

	"gpurun/internal/data/state"
	"gpurun/internal/pool/sched"
)

// A world is a random machine on which jobs come and go. It plays the keepers' part,
// and the driver's, whose samples are taken only when a plan asks for one.
type world struct {
	*rapid.T
	*state.State
	now     state.Time
	view    string // of every keeper; "" in a declared pool
	started map[state.Key]int
	ends    map[*state.Job]state.Time
	mute    map[*state.Job]bool               // waiters that never answer
	check   func(w *world, d sched.Decisions) // sees each plan before it is applied
}

func newWorld(t *rapid.T, check func(*world, sched.Decisions)) *world {
	w := &world{T: t, now: now, started: map[state.Key]int{}, ends: map[*state.Job]state.Time{}, check: check}
	w.State = machine(w.draw("gpus", 1, 6), nil, host(8, 64))
	for _, g := range w.GPUs {
		if w.oneIn(3, "large") {
			named("H100")(g)
			memory(80)(g)
		} else {
			named("L40")(g)
			memory(48)(g)
		}
	}
	if !w.oneIn(5, "declared") {
		w.view = "driver"
		w.sample()
	}
	if w.oneIn(3, "linked") {
		linked("0,2,3", 5)(w.State)
	}
	if w.oneIn(3, "limited") {
		w.MaxPerUser = w.draw("per user", 1, len(w.GPUs))
	}
	return w
}

func (w *world) sample() {
	for _, g := range w.GPUs {
		g.Sampled = w.now
	}
}

func (w *world) join(j *state.Job) {
	j.View = w.view
	w.Jobs = append(w.Jobs, j)
}

func (w *world) draw(what string, least, most int) int {
	return rapid.IntRange(least, most).Draw(w.T, what)
}

func (w *world) oneIn(n int, what string) bool { return w.draw(what, 1, n) == n }

func (w *world) someGPUs(what string) []string {
	var all []string
	for _, g := range w.GPUs {
		all = append(all, g.Key())
	}
	return rapid.Permutation(all).Draw(w.T, what)[:w.draw("how many", 1, len(all))]
}

func (w *world) where(is func(*state.Job) bool) jobs {
	return slices.DeleteFunc(slices.Clone(w.Jobs), func(j *state.Job) bool { return !is(j) })
}

func (w *world) pick(list jobs) *state.Job { return list[w.draw("job", 0, len(list)-1)] }

// live lets random things happen, with a plan after each. Some come before the
// driver has answered, and some while its last answer is still good.
func (w *world) live() {
	for range w.draw("events", 10, 60) {
		w.now = w.now.Add(time.Duration(w.draw("seconds", 1, 3600)) * time.Second)
		switch event := w.draw("event", 0, 9); {
		case event < 6:
			w.submit()
		case event < 8:
			if running := w.where(w.mayEnd); len(running) > 0 {
				w.Remove(w.pick(running), w.now)
			}
		case event < 9:
			w.giveWay()
		default:
			if g := w.GPUs[w.draw("drain", 0, len(w.GPUs)-1)]; g.Drain == nil {
				drained(g)
			} else {
				g.Drain = nil
			}
		}
		if w.oneIn(4, "slow driver") {
			w.plan()
		} else {
			w.settle()
		}
	}
	w.settle()
}

func (w *world) mayEnd(j *state.Job) bool {
	return j.Phase == state.Running && len(w.where(func(child *state.Job) bool { return child.Parent == j.Key })) == 0
}

// submit adds a random job, unless it could never fit.
func (w *world) submit() {
	w.LastID++
	j := &state.Job{Key: state.NewKey(w.LastID, 0), UID: w.draw("user", alice, carol), At: w.now}
	j.Num = 1
	if w.oneIn(3, "wide") {
		j.Num = w.draw("num", 1, len(w.GPUs))
	}
	parents := w.where(func(p *state.Job) bool { return p.Phase == state.Running && !p.Preemptible && !p.Shares() })
	if len(parents) > 0 && w.oneIn(8, "nested") {
		parent := w.pick(parents)
		j.Parent, j.UID, j.Num = parent.Key, parent.UID, w.draw("num", 1, parent.Num)
		w.join(j)
		return
	}
	j.Preemptible = w.oneIn(3, "pre-emptible")
	for _, trait := range []func(){
		func() { j.Priority = w.draw("priority", -1, 1) },
		func() { j.Limit = time.Duration(w.draw("hours", 1, 20)) * time.Hour },
		func() { j.Force = w.someGPUs("force") },
		func() { j.Prefer = w.someGPUs("prefer") },
		func() { j.Exclude = w.someGPUs("exclude") },
		func() { j.Model = "h100" },
		func() { j.CPUs = w.draw("CPUs", 1, w.CPUs) },
		func() { j.RAMMiB = int64(w.draw("RAM", 1, 64)) << 10 },
		func() { gib(int64(w.draw("GiB", 1, 60)))(j) },
		func() { j.MemoryMiB, j.Fraction = 0, int64(w.draw("fraction", 1000, state.WholeCard)) },
		func() { sweep(int64(w.draw("runs", 1, 4)), w.draw("parallel", 0, 2))(j) },
	} {
		if w.oneIn(6, "trait") {
			trait()
		}
	}
	j.Guessed = j.MemoryMiB > 0 && j.MemoryMiB%(3<<10) == 0
	if fits(j, w.GPUs) && (w.MaxPerUser == 0 || j.Num <= w.MaxPerUser) {
		w.join(j)
	}
}

// giveWay has each evicted job pause, or stop and wait again.
func (w *world) giveWay() {
	for _, j := range w.where(func(j *state.Job) bool { return j.EvictedFor != "" && !j.Yielded }) {
		if w.oneIn(2, "pauses") {
			j.Enter(state.Paused, "", w.now)
			yielded(j)
		} else {
			j.Enter(state.Waiting, "", w.now)
			w.Unclaim(j, w.now)
			j.AtFront, j.EvictedFor = true, ""
		}
	}
}

// evictAll lets jobs give way until no more are asked to.
func (w *world) evictAll() {
	leaving := func(j *state.Job) bool { return j.EvictedFor != "" && !j.Yielded }
	for range 100 {
		w.settle()
		if len(w.where(leaving)) == 0 {
			return
		}
		w.giveWay()
	}
	w.fail("jobs are still being evicted")
}

// settle plans until there is nothing more to do.
func (w *world) settle() {
	for range 1000 {
		d := w.plan()
		if describe(d) == "" && len(d.Called) == 0 {
			return
		}
		if describe(d) == "" {
			// An offer is unanswered. Its sample goes stale before its time is up.
			w.now = w.now.Add(sched.AnswerTime * 3 / 4)
		}
		if len(d.Unsampled) > 0 {
			w.sample()
		}
	}
	w.fail("the plans never come to rest")
}

func (w *world) plan() sched.Decisions {
	d := sched.Plan(w.State, w.now)
	w.Logf("plan: %s", describe(d))
	w.check(w, d)
	d.Apply(w.State, w.now)
	for _, offer := range d.Offers {
		if !w.mute[offer.Job] {
			w.start(offer.Job)
		}
	}
	for _, j := range d.Resumed {
		j.Enter(state.Running, "", w.now)
		j.Offloaded = false
	}
	return d
}

// runUntil ends one job after another, each a length after it was first seen to run.
func (w *world) runUntil(length func() time.Duration, done func() bool) {
	for w.settle(); !done(); w.settle() {
		running := w.where(w.mayEnd)
		if len(running) == 0 {
			w.fail("jobs wait on an idle machine")
		}
		for _, j := range running {
			if w.ends[j] == 0 {
				w.ends[j] = w.now.Add(length())
			}
		}
		next := slices.MinFunc(running, func(a, b *state.Job) int { return cmp.Compare(w.ends[a], w.ends[b]) })
		w.now = max(w.now+1, w.ends[next])
		w.Remove(next, w.now)
	}
}

func (w *world) undrain() {
	for _, g := range w.GPUs {
		g.Drain = nil
	}
}

func (w *world) start(j *state.Job) {
	w.started[j.Key]++
	if parent := j; parent.Sweep != nil {
		id, _ := j.Key.Split()
		j = &state.Job{Key: state.NewKey(id, parent.Sweep.Left), UID: j.UID, At: w.now, Need: j.Need}
		w.StartRun(parent, j, w.now)
		if parent.Sweep.Left == 0 {
			w.Remove(parent, w.now)
		}
	}
	j.AtFront, j.NextSince = false, 0
	j.Enter(state.Running, "", w.now)
}

func (w *world) fail(format string, args ...any) {
	w.Helper()
	w.Fatalf(format+"\n%s", append(args, w.Encode(0))...)
}

// suits restates, apart from the scheduler, which GPUs a job accepts.
func suits(j *state.Job, g *state.GPU) bool {
	return !slices.Contains(j.Exclude, g.Key()) && (len(j.Force) < j.Num || slices.Contains(j.Force, g.Key())) &&
		(j.Model == "" || g.Model == "H100") && j.MemoryMiB <= g.UsableMiB
}

// fits reports whether the job could start if it had these GPUs to choose from.
func fits(j *state.Job, gpus []*state.GPU) bool {
	usable := state.Names(slices.DeleteFunc(slices.Clone(gpus), func(g *state.GPU) bool { return !suits(j, g) }))
	lacksForced := slices.ContainsFunc(j.Force, func(key string) bool { return !slices.Contains(usable, key) })
	return len(usable) >= j.Num && (len(j.Force) > j.Num || !lacksForced)
}
