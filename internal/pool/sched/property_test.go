package sched_test

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"gpurun/internal/data/state"
	"gpurun/internal/pool/sched"
)

func forEveryPlan(t *testing.T, check func(*world, sched.Decisions)) {
	t.Helper()
	rapid.Check(t, func(t *rapid.T) { newWorld(t, check).live() })
}

// forEveryEviction fails if it has seen too few to mean anything.
func forEveryEviction(t *testing.T, check func(*world, sched.Decisions)) {
	t.Helper()
	seen := 0
	forEveryPlan(t, func(w *world, d sched.Decisions) {
		if len(d.Evictions) > 0 {
			seen++
			check(w, d)
		}
	})
	if seen < 10 {
		t.Errorf("only %d plans evicted anybody", seen)
	}
}

func anyPlan(*world, sched.Decisions) {}

func TestNoGPUIsBookedTwiceOrOverfilled(t *testing.T) {
	forEveryPlan(t, func(w *world, _ sched.Decisions) {
		for _, g := range w.GPUs {
			siblings := map[state.Key]jobs{} // by parent
			for _, j := range w.Claimants(g) {
				if !j.Offloaded {
					siblings[j.Parent] = append(siblings[j.Parent], j)
				}
			}
			for _, together := range siblings {
				var promised int64
				for _, j := range together {
					promised += j.PromisedMiB(g)
					if !j.Shares() && len(together) > 1 {
						w.fail("job %s is not alone on GPU %s", j.Key, g.Name())
					}
				}
				if slices.ContainsFunc(together, func(j *state.Job) bool {
					return j.Guessed && slices.ContainsFunc(together, func(other *state.Job) bool { return other.UID != j.UID })
				}) {
					w.fail("a guessed share is beside another user's job on GPU %s", g.Name())
				}
				if promised > g.UsableMiB {
					w.fail("%d MiB of GPU %s are promised", promised, g.Name())
				}
			}
		}
	})
}

func TestGrantsHonourTheRequest(t *testing.T) {
	forEveryPlan(t, func(w *world, d sched.Decisions) {
		for _, offer := range d.Offers {
			j, parent := offer.Job, w.Job(offer.Job.Parent)
			granted := slices.DeleteFunc(slices.Clone(w.GPUs), func(g *state.GPU) bool {
				return !slices.Contains(offer.GPUs, g.Key()) ||
					parent == nil && g.Drain != nil || parent != nil && !slices.Contains(parent.GPUs, g.Key())
			})
			if len(offer.GPUs) != j.Num || !fits(j, granted) || len(j.Force) == j.Num && !slices.Equal(offer.GPUs, j.Force) {
				w.fail("job %s is offered %v", j.Key, offer.GPUs)
			}
		}
	})
}

func TestGPUsAreGivenOnlyOnAFreshSample(t *testing.T) {
	forEveryPlan(t, func(w *world, d sched.Decisions) {
		given := slices.Clone(d.Offers)
		for _, j := range d.Resumed {
			given = append(given, sched.Offer{Job: j, GPUs: j.GPUs})
		}
		for _, offer := range given {
			for _, key := range offer.GPUs {
				if g := w.GPU(key); w.view != "" && offer.Job.Parent == "" &&
					(g.Sampled < g.Freed || w.now.Sub(g.Sampled) > 2*time.Second) {
					w.fail("job %s gets GPU %s on a stale sample", offer.Job.Key, key)
				}
			}
		}
	})
}

func TestNobodyExceedsThePerUserLimit(t *testing.T) {
	forEveryPlan(t, func(w *world, _ sched.Decisions) {
		for user := alice; user <= carol && w.MaxPerUser > 0; user++ {
			var held []string
			for _, j := range w.where(func(j *state.Job) bool { return j.UID == user && !j.Preemptible }) {
				held = append(held, j.GPUs...)
			}
			slices.Sort(held)
			if len(slices.Compact(held)) > w.MaxPerUser {
				w.fail("user %d holds too many", user)
			}
		}
	})
}

func TestTheHostIsNeverOverPromised(t *testing.T) {
	forEveryPlan(t, func(w *world, _ sched.Decisions) {
		var cpus, ram int64
		for _, j := range w.where(func(j *state.Job) bool { return j.Holds() && j.Parent == "" }) {
			ram += j.RAMMiB
			if !j.Yielded {
				cpus += int64(j.CPUs)
			}
		}
		if cpus > int64(w.CPUs) || ram > w.RAMMiB {
			w.fail("%d CPUs and %d MiB are promised", cpus, ram)
		}
	})
}

func TestPlanningIsPure(t *testing.T) {
	summary := func(d sched.Decisions) string {
		text := fmt.Sprint(describe(d), d.Wake, len(d.Next))
		if d.Head != nil {
			text += " head " + string(d.Head.Key)
		}
		return text
	}
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, anyPlan)
		w.live()
		w.giveWay()
		w.submit()
		before, clone := w.Encode(0), w.Clone()
		first := summary(sched.Plan(w.State, w.now))
		sched.Explain(w.State, w.now)
		sched.Forecast(w.State, w.now)
		if !bytes.Equal(before, w.Encode(0)) {
			w.fail("the state changed; it was\n%s", before)
		}
		if second := summary(sched.Plan(clone, w.now)); first != second {
			w.fail("the same state gave %q and %q", first, second)
		}
	})
}

func TestEveryWaiterHasAReasonAndAPlace(t *testing.T) {
	forEveryPlan(t, func(w *world, _ sched.Decisions) {
		waiting := w.where(func(j *state.Job) bool { return j.Phase == state.Waiting })
		outlook, taken := sched.Explain(w.State, w.now), map[int]bool{}
		for _, j := range waiting {
			wait := outlook.Waits[j.Key]
			if wait.Reason == "" || wait.Place < 1 || wait.Place > len(waiting) || taken[wait.Place] {
				w.fail("job %s has %+v", j.Key, wait)
			}
			taken[wait.Place] = true
		}
	})
}

func TestEveryRequestEndsUpRunning(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, anyPlan)
		w.live()
		w.undrain()
		w.runUntil(func() time.Duration { return time.Minute }, func() bool { return len(w.Jobs) == 0 })
	})
}

// Whatever waits when narrow jobs begin to come without end gets its turn. Only a
// lower priority, or being pre-emptible, may wait for ever.
// The narrow jobs may also be what keeps a waiter's user at the per-user limit, and
// some waiters never answer.
func TestNoReadyJobWaitsForEver(t *testing.T) {
	const longest, turn = 6 * time.Hour, 7 * 24 * time.Hour
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, anyPlan)
		w.live()
		w.undrain()
		w.LastID++
		wide := waits(state.NewKey(w.LastID, 0), carol, cmp.Or(w.MaxPerUser, len(w.GPUs)))
		wide.At = w.now
		w.join(wide)
		each := 0 // CPUs of a narrow job
		if w.oneIn(2, "CPUs") {
			w.LastID++
			hungry := waits(state.NewKey(w.LastID, 0), w.draw("user", alice, carol), w.draw("num", 0, 1), cpus(w.CPUs))
			hungry.At, each = w.now, w.draw("each", 1, 2)
			w.join(hungry)
		}

		w.mute = map[*state.Job]bool{}
		for range w.draw("mute waiters", 0, 2) {
			w.LastID++
			mute := waits(state.NewKey(w.LastID, 0), w.draw("user", alice, carol), w.draw("num", 1, wide.Num),
				priority(w.draw("priority", 0, 1)))
			mute.At, w.mute[mute] = w.now, true
			w.join(mute)
		}

		watched := w.where(func(j *state.Job) bool { return !j.Preemptible && j.Priority >= 0 && !w.mute[j] })
		streams, had, progress := w.draw("streams", 1, 3), 0, w.now
		// Not drawn, because a case with so many draws would be cut short.
		random := rand.New(rand.NewPCG(uint64(w.draw("lengths", 0, 1<<20)), 0))
		w.runUntil(func() time.Duration { return longest - time.Duration(random.Int64N(int64(longest/2))) }, func() bool {
			for user := alice; user < alice+streams; user++ {
				for len(w.where(func(j *state.Job) bool {
					return j.UID == user && j.At > wide.At &&
						!j.Holds()
				})) <= len(w.GPUs) {
					w.LastID++
					w.join(&state.Job{
						Key: state.NewKey(w.LastID, 0), UID: user, At: w.now + 1, Need: state.Need{Num: 1, CPUs: each},
					})
				}
			}
			w.evictAll()
			waiting := w.where(func(j *state.Job) bool { return j.Phase == state.Waiting && slices.Contains(watched, j) })
			turns := 0
			for _, j := range watched {
				turns += w.started[j.Key]
			}
			if turns != had {
				had, progress = turns, w.now
			} else if len(waiting) > 0 && w.now.Sub(progress) > turn {
				w.fail("job %s still waits, and for a week only newer jobs have started", waiting[0].Key)
			}
			return len(waiting) == 0
		})
	})
}

// With no new job and no end, evicting and making way must stop, and only when
// no ordinary job waits for GPUs that pre-emptible ones have.
func TestEvictionEndsWhenOrdinaryJobsHaveRoom(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, anyPlan)
		w.live()
		w.undrain()
		w.evictAll()
		if w.Keeping || w.MaxPerUser > 0 {
			return // either keeps a job off GPUs that it fits
		}
		room := w.freeWithout(w.where(func(j *state.Job) bool { return j.Preemptible }))
		for _, j := range w.Jobs {
			if j.Phase == state.Waiting && !j.Preemptible && j.Parent == "" && j.Sweep == nil && j.CPUs == 0 &&
				j.RAMMiB == 0 && fits(j, room) {
				w.fail("job %s waits for pre-emptible jobs", j.Key)
			}
		}
	})
}

func TestEvictionTakesOnlyGuestsAndOnlyForOthers(t *testing.T) {
	forEveryEviction(t, func(w *world, d sched.Decisions) {
		for _, e := range d.Evictions {
			if !e.Victim.Preemptible || e.Victim.Phase != state.Running && e.Victim.Phase != state.Stopping ||
				e.Victim.EvictedFor != "" || e.For.Preemptible {
				w.fail("job %s is evicted for %s", e.Victim.Key, e.For.Key)
			}
		}
	})
}

// While nothing changes, the victims that are leaving are enough.
func TestReplanningEvictsNoMore(t *testing.T) {
	forEveryEviction(t, func(w *world, d sched.Decisions) {
		if len(d.Offers)+len(d.Resumed) > 0 {
			return
		}
		next := w.Clone()
		sched.Plan(next, w.now).Apply(next, w.now)
		if again := sched.Plan(next, w.now); len(again.Evictions) > 0 {
			w.fail("%q is followed by %q", describe(d), describe(again))
		}
	})
}

// fill starts jobs of one or two GPUs on most of a new machine.
func (w *world) fill(each func(*state.Job)) {
	for rest := state.Names(w.GPUs); len(rest) > 0; {
		num := w.draw("num", 1, min(2, len(rest)))
		w.LastID++
		if !w.oneIn(4, "free") {
			j := runs(state.NewKey(w.LastID, 0), carol, "", since(time.Duration(w.draw("age", 1, 9))*time.Minute))
			j.Num, j.GPUs = num, rest[:num]
			each(j)
			w.join(j)
		}
		rest = rest[num:]
	}
	w.MaxPerUser = 0
}

func (w *world) freeWithout(gone jobs) []*state.GPU {
	return slices.DeleteFunc(slices.Clone(w.GPUs), func(g *state.GPU) bool {
		return slices.ContainsFunc(w.Claimants(g), func(j *state.Job) bool { return !slices.Contains(gone, j) })
	})
}

// The plan's victims are compared with the best of all subsets.
func TestEvictionTakesTheFewestAndYoungest(t *testing.T) {
	cost := func(victims jobs) []time.Duration {
		var oldest time.Duration
		for _, j := range victims {
			oldest = max(oldest, j.Elapsed(now))
		}
		return []time.Duration{time.Duration(len(victims)), oldest}
	}
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, anyPlan)
		w.fill(func(j *state.Job) { j.Preemptible = !w.oneIn(4, "ordinary") })
		guests := w.where(func(j *state.Job) bool { return j.Preemptible })
		waiter := waits("99", alice, w.draw("num", 1, len(w.GPUs)))
		if w.oneIn(3, "forced") {
			waiter.Force = w.someGPUs("force")
		}
		w.join(waiter)

		var best, victims jobs
		helps := false
		for bits := range 1 << len(guests) {
			var subset jobs
			for i, j := range guests {
				if bits>>i&1 == 1 {
					subset = append(subset, j)
				}
			}
			if fits(waiter, w.freeWithout(subset)) && (!helps || slices.Compare(cost(subset), cost(best)) < 0) {
				best, helps = subset, true
			}
		}
		d := sched.Plan(w.State, now)
		for _, e := range d.Evictions {
			victims = append(victims, e.Victim)
		}
		if !slices.Equal(cost(victims), cost(best)) || helps != fits(waiter, w.freeWithout(victims)) {
			w.fail("got %q; the best has %d victims", describe(d), len(best))
		}
	})
}

// Every job is played to its limit, which is also its usual time, with and without the jobs behind the head.
func TestBackfillNeverDelaysTheHead(t *testing.T) {
	const head = state.Key("50")
	headStarts := func(w *world) state.Time {
		end := func(j *state.Job) state.Time { return j.Since.Add(j.Limit) }
		for w.settle(); w.started[head] == 0; w.settle() {
			next := slices.MinFunc(w.where(w.mayEnd), func(a, b *state.Job) int { return int(end(a) - end(b)) })
			w.now = end(next)
			w.Remove(next, w.now)
		}
		return w.now
	}
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, anyPlan)
		someLimit := func(j *state.Job) {
			j.Limit = time.Duration(w.draw("minutes", 10, 100)) * time.Minute
			j.Kind = state.Kind(j.Limit.Minutes())
			usually(j.UID, j.Kind, j.Num, j.Limit)(w.State)
		}
		w.fill(someLimit)
		w.join(waits(head, alice, w.draw("num", 1, len(w.GPUs))))
		headFor(head, 12*time.Hour)(w.State)
		alone := &world{T: t, State: w.Clone(), now: now, view: w.view, started: map[state.Key]int{}, check: anyPlan}
		for i := range w.draw("behind", 1, 10) {
			w.join(waits(state.NewKey(int64(51+i), 0), w.draw("user", alice, carol), w.draw("num", 1, len(w.GPUs)), someLimit))
		}
		if got, want := headStarts(w), headStarts(alone); got != want {
			w.fail("the head starts after %v, and alone after %v", got.Sub(now), want.Sub(now))
		}
	})
}

// However many runs the sweeps have left, a colleague's job waits only for a few of them.
func TestASweepHasOnePlaceInLine(t *testing.T) {
	const longest = 10 * time.Minute
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, anyPlan)
		w.MaxPerUser = 0
		minutes := func() time.Duration { return time.Duration(w.draw("minutes", 3, 10)) * time.Minute }
		sweeps := w.draw("sweeps", 1, 2)
		for i := range sweeps {
			w.join(waits(state.NewKey(int64(1+i), 0), alice+i, 1, sweep(100_000, 0)))
		}
		w.runUntil(minutes, func() bool { return w.now.Sub(now) >= longest })
		late := waits("3", carol, w.draw("num", 1, len(w.GPUs)))
		late.At = w.now
		w.join(late)
		// A run for each sweep to have its turn, two of being passed, and one to clear the GPUs.
		w.runUntil(minutes, func() bool {
			if waited := w.now.Sub(late.At); waited > time.Duration(sweeps+3)*longest {
				w.fail("the job has waited %v", waited)
			}
			return late.Holds()
		})
	})
}
