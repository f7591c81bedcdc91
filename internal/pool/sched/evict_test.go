package sched_test

import (
	"testing"
	"time"

	"gpurun/internal/data/state"
)

func guest(key state.Key, gpus string, age time.Duration, options ...option) *state.Job {
	return runs(key, carol, gpus, append(options, preemptible, since(age))...)
}

func TestEviction(t *testing.T) {
	const young, middle, old = time.Minute, time.Hour, 9 * time.Hour
	checkPlans(t, []planCase{
		{"the youngest", machine(2, jobs{guest("1", "0", old), guest("2", "1", young), waits("3", alice, 1)}), "evict 2 for 3"},
		{"the fewest, before the youngest",
			machine(4, jobs{guest("1", "0,1", old), guest("2", "2", young), guest("3", "3", young), waits("4", alice, 2)}),
			"evict 1 for 4"},
		{"the two youngest",
			machine(3, jobs{guest("1", "0", middle), guest("2", "1", old), guest("3", "2", young), waits("4", alice, 2)}),
			"evict 1 for 4; evict 3 for 4"},
		{
			"the one on a forced GPU",
			machine(2, jobs{guest("1", "0", old), guest("2", "1", young), waits("3", alice, 1, force("0"))}), "evict 1 for 3",
		},
		{"only enough shares", machine(1, jobs{guest("1", "0", old, percent(40)), guest("2", "0", young, percent(40)),
			waits("3", alice, 1, percent(50))}), "evict 2 for 3"},
		{"nobody while a GPU is free", machine(2, jobs{guest("1", "0", young), waits("2", alice, 1)}), "2 on 1"},
		{"nobody if it is not enough", machine(2, jobs{guest("1", "0", young), runs("2", bob, "1"), waits("3", alice, 2)}), ""},
		{"nobody from a drained GPU", machine(1, jobs{guest("1", "0", young), waits("2", alice, 1)}, on("0", drained)), ""},
		{
			"nobody for a pre-emptible job",
			machine(1, jobs{guest("1", "0", young), waits("2", alice, 1, preemptible, priority(9))}), "",
		},
		{"nobody for a job that is not ready", machine(1, jobs{guest("1", "0", young), waits("2", alice, 1, away)}), ""},
		{
			"nobody while one is leaving",
			machine(2, jobs{guest("1", "0", young), guest("2", "1", old, evicted("3")), waits("3", alice, 1)}), "",
		},
		{"one that is stopping by itself, so that it has a deadline",
			machine(2, jobs{guest("1", "0", young), guest("2", "1", old, phase(state.Stopping)), waits("3", alice, 1)}),
			"evict 2 for 3"},
		{"one for each waiter",
			machine(2, jobs{guest("1", "0", old), guest("2", "1", young), waits("3", alice, 1), waits("4", bob, 1)}),
			"evict 1 for 4; evict 2 for 3"},
		{"no more than a user may hold",
			machine(2, jobs{guest("1", "0", old), guest("2", "1", young), waits("3", alice, 1), waits("4", alice, 1)},
				perUser(1)), "evict 2 for 3"},
		{"one for two shares that fit on its card", machine(2, jobs{guest("1", "0", old), guest("2", "1", young),
			waits("3", alice, 1, percent(10)), waits("4", alice, 1, percent(10))}), "evict 2 for 3"},
		{"each waiter stays with the GPU that is being cleared for it", machine(3, jobs{guest("1", "0", middle, evicted("5")),
			guest("2", "1", young, evicted("4")), guest("3", "2", old), waits("4", alice, 1),
			waits("5", bob, 1, exclude("1"))}), ""},
		{"no guest moves in meanwhile",
			machine(2, jobs{guest("1", "0", young, evicted("2")), waits("2", alice, 2), waits("3", bob, 1, preemptible)}), ""},
		{"guests come last", machine(1, jobs{waits("1", alice, 1, preemptible, priority(9)), waits("2", bob, 1)}), "2 on 0"},
	})
}

func TestPausedGuests(t *testing.T) {
	paused := func() *state.Job { return runs("1", carol, "0", preemptible, yielded) }
	vacated := on("0", func(g *state.GPU) { g.Drain = &state.Drain{Vacate: true} })
	checkPlans(t, []planCase{
		{"make way", machine(1, jobs{paused(), waits("2", alice, 1)}), "2 on 0"},
		{"stay paused under a job", machine(1, jobs{paused(), runs("2", alice, "0")}), ""},
		{"resume before a new guest starts", machine(1, jobs{paused(), waits("2", alice, 1, preemptible)}), "resume 1"},
		{"stay paused on a vacated GPU", machine(1, jobs{paused()}, vacated), ""},
		{"stay paused under outside use", machine(1, jobs{paused()}, on("0", usedByCarol(9))), ""},
	})
}

func TestBorrowing(t *testing.T) {
	lender := func() *state.Job { return runs("1", alice, "1", yielded) }
	checkPlans(t, []planCase{
		{
			"waits until the lender has paused",
			machine(2, jobs{runs("1", alice, "1"), waits("2", alice, 1, borrows("1", "1"))}), "",
		},
		{
			"then passes the line",
			machine(2, jobs{lender(), waits("2", bob, 2, priority(9)), waits("3", alice, 1, borrows("1", "1"))}), "3 on 1",
		},
		{"the lender stays paused", machine(2, jobs{lender(), runs("2", alice, "1", borrows("1", "1"))}), ""},
		{"and resumes before anyone moves in", machine(2, jobs{lender(), waits("3", bob, 2)}), "resume 1"},
		{
			"one borrower at a time",
			machine(2, jobs{lender(), waits("2", alice, 1, borrows("1", "1")), waits("3", alice, 1, borrows("1", "1"))}),
			"2 on 1",
		},
		{"from a borrower",
			machine(2, jobs{lender(), runs("2", alice, "1", borrows("1", "1"), yielded), waits("3", alice, 1,
				borrows("1", "1", "2"))}), "3 on 1"},
		{
			"a chain unwinds from its end",
			machine(2, jobs{lender(), runs("2", alice, "1", borrows("1", "1"), yielded)}), "resume 2",
		},
		{"a chain holds without its middle", machine(2, jobs{lender(), runs("3", alice, "1", borrows("1", "1", "2"))}), ""},
		{"a lender that was stopped keeps its GPU for the borrower",
			machine(1, jobs{waits("1", alice, 1, front), waits("2", bob, 1, priority(9)), waits("3", alice, 1,
				borrows("0", "1"))}), "3 on 0"},
	})
}
