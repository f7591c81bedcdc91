package sched_test

import (
	"testing"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/pool/sched"
)

func TestOrder(t *testing.T) {
	checkPlans(t, []planCase{
		{"the oldest first", machine(1, jobs{waits("1", alice, 1), waits("2", bob, 1)}), "1 on 0"},
		{"priority before age", machine(1, jobs{waits("1", alice, 1), waits("2", alice, 1, priority(1))}), "2 on 0"},
		{"a negative priority last", machine(1, jobs{waits("1", alice, 1, priority(-1)), waits("2", bob, 1)}), "2 on 0"},
		{
			"the user who holds least",
			machine(2, jobs{runs("1", alice, "0"), waits("2", alice, 1), waits("3", bob, 1)}), "3 on 1",
		},
		{
			"priority before fairness",
			machine(2, jobs{runs("1", alice, "0"), waits("2", alice, 1, priority(1)), waits("3", bob, 1)}), "2 on 1",
		},
		{"users alternate within a plan",
			machine(3, jobs{waits("1", alice, 1), waits("2", alice, 1), waits("3", alice, 1), waits("4", bob, 1)}),
			"1 on 0; 4 on 1; 2 on 2"},
		{"pre-emptible GPUs are not held against their user",
			machine(2, jobs{runs("1", alice, "0", preemptible), waits("2", alice, 1, force("1")), waits("3", bob, 1,
				force("1"))}), "2 on 1"},
		{
			"a pre-empted job before its equals",
			machine(1, jobs{waits("1", alice, 1, preemptible), waits("2", bob, 1, preemptible, front)}), "2 on 0",
		},
		{"what fits starts", machine(2, jobs{runs("1", alice, "0"), waits("2", bob, 2), waits("3", carol, 1)}), "3 on 1"},
		{
			"a job of no GPU never waits",
			machine(1, jobs{runs("1", alice, "0"), waits("2", bob, 1), waits("3", bob, 0)}), "3 on ",
		},
		{
			"a dependency is awaited",
			machine(2, jobs{runs("1", alice, "0"), waits("2", alice, 1, after("1")), waits("3", alice, 1)}), "3 on 1",
		},
		{"a stopped job is passed over", machine(1, jobs{waits("1", alice, 1, away), waits("2", alice, 1)}), "2 on 0"},
	})
}

func TestSweeps(t *testing.T) {
	checkPlans(t, []planCase{
		{"one offer at a time", machine(4, jobs{waits("1", alice, 1, sweep(400, 0))}), "1 on 0"},
		{"its user's later job waits", machine(4, jobs{waits("1", alice, 1, sweep(400, 0)), waits("2", alice, 1)}), "1 on 0"},
		{
			"it withholds only what it has runs for",
			machine(4, jobs{waits("1", alice, 1, sweep(2, 0)), waits("2", alice, 1)}), "1 on 0; 2 on 2",
		},
		{
			"a colleague goes second", machine(4, jobs{waits("1", alice, 1, sweep(400, 0)), waits("2", bob, 1)}),
			"1 on 0; 2 on 1",
		},
		{"it joins anew with each run",
			machine(1, jobs{waits("1", alice, 1, sweep(400, 0), since(time.Minute)), waits("2", bob, 1)}), "2 on 0"},
		{
			"at its limit of runs",
			machine(4, jobs{waits("1", alice, 1, sweep(400, 1)), runs("1.1", alice, "0"), waits("2", alice, 1)}), "2 on 1",
		},
		{"with no run left", machine(2, jobs{waits("1", alice, 1, sweep(0, 0)), runs("1.1", alice, "0")}), ""},
	})
}

func TestPerUserLimit(t *testing.T) {
	two := perUser(2)
	checkPlans(t, []planCase{
		{
			"within one plan", machine(4, jobs{waits("1", alice, 1), waits("2", alice, 1), waits("3", alice, 1)}, two),
			"1 on 0; 2 on 1",
		},
		{"others go on", machine(4, jobs{runs("1", alice, "0"), waits("2", alice, 2), waits("3", bob, 2)}, two), "3 on 1,2"},
		{"priority does not lift it", machine(4, jobs{runs("1", alice, "0,1"), waits("2", alice, 1, priority(9))}, two), ""},
		{
			"a reservation counts",
			machine(4, jobs{runs("1", alice, "0,1", reserves, phase(state.Reserved)), waits("2", alice, 1)}, two), "",
		},
		{
			"a pre-emptible job is exempt",
			machine(4, jobs{runs("1", alice, "0,1"), waits("2", alice, 1, preemptible)}, two), "2 on 2",
		},
		{"a nested job is exempt", machine(4, jobs{runs("1", alice, "0,1"), waits("2", alice, 1, inside("1"))}, two), "2 on 0"},
		{"shares of one card count once",
			machine(2, jobs{runs("1", alice, "1", percent(40)), waits("2", alice, 1, percent(40)), waits("3", alice, 1,
				percent(40))}, perUser(1)), "2 on 1"},
	})
}

func TestOffers(t *testing.T) {
	offered := phase(state.Offered)
	sampled := func(ago, freedAgo time.Duration) setting {
		return on("0", func(g *state.GPU) { g.Sampled, g.Freed = now.Add(-ago), now.Add(-freedAgo) })
	}
	checkPlans(t, []planCase{
		{
			"an offer holds its GPUs",
			machine(1, jobs{runs("1", alice, "0", offered, since(time.Second)), waits("2", bob, 1, priority(9))}), "",
		},
		{
			"an unanswered one lapses", machine(1, jobs{runs("1", alice, "0", offered, overdue), waits("2", bob, 1)}),
			"pass over 1; 2 on 0",
		},
		{
			"a drain moves it", machine(2, jobs{runs("1", alice, "0", offered, since(0))}, on("0", drained)),
			"withdraw 1; 1 on 1",
		},
		{"a fresh sample", machine(1, jobs{waits("1", alice, 1, hasDriver)}, sampled(time.Second, time.Hour)), "1 on 0"},
		{
			"an old sample", machine(1, jobs{waits("1", alice, 1, hasDriver), waits("2", bob, 1)},
				sampled(3*time.Second, time.Hour)), "sample for 1",
		},
		{
			"a sample from before the last job ended",
			machine(1, jobs{waits("1", alice, 1, hasDriver)}, sampled(time.Second, 0)), "sample for 1",
		},
		{"nothing while a job has not put itself back",
			machine(1, jobs{waits("2", alice, 1)}, func(s *state.State) { s.Missing = []state.Key{"1"} }), ""},
	})
}

func TestWakesAtTheNextDeadline(t *testing.T) {
	for name, c := range map[string]struct {
		state *state.State
		want  state.Time
	}{
		"none":  {machine(1, jobs{runs("1", alice, "0"), waits("2", bob, 1)}), 0},
		"offer": {machine(1, jobs{waits("1", alice, 1)}), now.Add(sched.AnswerTime)},
		"reservation": {
			machine(1, jobs{runs("1", alice, "0", reserves, phase(state.Reserved), limit(time.Hour))}),
			now.Add(59 * time.Minute),
		},
		"lost state": {machine(1, jobs{waits("1", alice, 1)}, func(s *state.State) { s.Quiet = now + 5 }), now + 5},
	} {
		if got := sched.Plan(c.state, now).Wake; got != c.want {
			t.Errorf("%s: wakes at %d, want %d", name, got, c.want)
		}
	}
}

func TestAGuessedShareStaysAwayFromOtherUsers(t *testing.T) {
	card := on("0", memory(80))
	checkPlans(t, []planCase{
		{
			"it joins its user's job",
			machine(1, jobs{runs("1", alice, "0", gib(40)), waits("2", alice, 1, gib(5), guessed)}, card), "2 on 0",
		},
		{"but not another's", machine(1, jobs{runs("1", bob, "0", gib(40)), waits("2", alice, 1, gib(5), guessed)}, card), ""},
		{
			"nor does another's join it",
			machine(1, jobs{runs("1", alice, "0", gib(5), guessed), waits("2", bob, 1, gib(40))}, card), "",
		},
		{
			"nor is it put beside another's process",
			machine(1, jobs{waits("2", alice, 1, gib(5), guessed)}, card, on("0", usedByCarol(9))), "",
		},
		{
			"though beside its user's",
			machine(1, jobs{waits("2", carol, 1, gib(5), guessed)}, card, on("0", usedByCarol(9))), "2 on 0",
		},
	})
}
