package sched_test

import (
	"testing"

	"gpurun/internal/data/state"
)

func TestPlacement(t *testing.T) {
	one := func(num int, options ...option) jobs { return jobs{waits("1", alice, num, options...)} }
	pairs := func(s *state.State) {
		linked("0,1,2,3", 1)(s)
		linked("0,2", 9)(s)
		linked("1,3", 9)(s)
	}
	instances := func(s *state.State) {
		s.GPUs = []*state.GPU{{Instance: 1}, {Instance: 2}}
	}
	checkPlans(t, []planCase{
		{"the lowest indices", machine(4, one(2)), "1 on 0,1"},
		{"preferred, in order", machine(4, one(3, prefer("3,1"))), "1 on 3,1,0"},
		{"a preferred GPU is not awaited", machine(2, jobs{runs("1", bob, "1"), waits("2", alice, 1, prefer("1"))}), "2 on 0"},
		{"forced, in order", machine(4, one(2, force("3,1"))), "1 on 3,1"},
		{"a forced GPU is awaited", machine(4, jobs{runs("1", bob, "1"), waits("2", alice, 2, force("1"))}), ""},
		{"more than the forced", machine(4, one(2, force("3"))), "1 on 3,0"},
		{"any of the forced", machine(4, jobs{runs("1", bob, "2"), waits("2", alice, 1, force("2,3"))}), "2 on 3"},
		{"excluded", machine(4, one(2, exclude("0,2"))), "1 on 1,3"},
		{"only what it can see", machine(4, one(1, only("2"), prefer("0"))), "1 on 2"},
		{"a model in any case", machine(3, one(1, model("h100")), on("2", named("NVIDIA H100"))), "1 on 2"},
		{"one model if it can", machine(3, one(2), on("1,2", named("H100"))), "1 on 1,2"},
		{"mixed models if it must", machine(2, one(2), on("1", named("H100"))), "1 on 0,1"},
		{"the best link", machine(4, one(2), pairs), "1 on 0,2"},
		{"the best link that is free", machine(4, jobs{runs("1", bob, "2"), waits("2", alice, 2)}, pairs), "2 on 1,3"},
		{"a single job leaves a pair whole", machine(4, jobs{runs("1", bob, "0"), waits("2", alice, 1)}, pairs), "2 on 2"},
		{"the partner of a forced GPU", machine(4, one(2, force("3")), pairs), "1 on 3,1"},
		{"preference beats links", machine(4, one(2, prefer("0,1")), pairs), "1 on 0,1"},
		{
			"a whole island", machine(8, jobs{runs("1", bob, "1"), waits("2", alice, 4)}, linked("0,1,2,3", 9),
				linked("4,5,6,7", 9)), "2 on 4,5,6,7",
		},
		{"around every barrier", machine(6, one(1), on("0", broken), on("1", drained), on("2", usedByCarol(2)),
			on("3", func(g *state.GPU) { g.Off = true }), on("4", func(g *state.GPU) { g.Legacy = &state.Process{} })),
			"1 on 5"},
		{
			"one may reserve under one's own process",
			machine(1, jobs{waits("1", carol, 1, reserves)}, on("0", usedByCarol(2))), "1 on 0",
		},
		{"but not under another's", machine(1, one(1, reserves), on("0", usedByCarol(2))), ""},
		{"a MIG instance each, never two or a share",
			machine(0, jobs{waits("1", alice, 2), waits("2", alice, 1, percent(9)), waits("3", alice, 1), waits("4", alice,
				1, percent(9))}, instances),
			"2 on 0:0; 3 on 0:1"},
	})
}

func TestShares(t *testing.T) {
	card := on("0", memory(48))
	uses := func(gib int64) setting {
		return on("0", func(g *state.GPU) { g.Processes = []*state.Process{{Job: "1", Claimed: true, MiB: gib << 10}} })
	}
	exclusive := on("0", func(g *state.GPU) { g.Exclusive = true })
	checkPlans(t, []planCase{
		{
			"up to the brim", machine(1,
				jobs{waits("1", alice, 1, gib(24)), waits("2", alice, 1, percent(50)), waits("3", alice, 1, gib(1))}, card),
			"1 on 0; 2 on 0",
		},
		{
			"a slow job keeps its promise",
			machine(1, jobs{runs("1", alice, "0", gib(30)), waits("2", bob, 1, gib(20))}, card, uses(1)), "",
		},
		{
			"a greedy job counts in full",
			machine(1, jobs{runs("1", alice, "0", gib(1)), waits("2", bob, 1, gib(20))}, card, uses(30)), "",
		},
		{
			"beside outside use", machine(1, jobs{waits("1", alice, 1, gib(40)), waits("2", alice, 1, gib(30))}, card,
				on("0", usedByCarol(18))), "2 on 0",
		},
		{"a whole job joins no share", machine(1, jobs{runs("1", alice, "0", gib(1)), waits("2", bob, 1)}, card), ""},
		{"a share joins no whole job", machine(1, jobs{runs("1", alice, "0"), waits("2", bob, 1, gib(1))}, card), ""},
		{"the fullest card that fits", machine(4, jobs{runs("1", alice, "1", percent(20)), runs("2", alice, "2", percent(60)),
			runs("3", alice, "3", percent(90)), waits("4", bob, 1, percent(30))}), "4 on 2"},
		{"no size on a card of unknown memory", machine(1, jobs{waits("1", alice, 1, gib(1))}), ""},
		{"an exclusive card takes one user's MPS jobs", machine(1, jobs{runs("1", alice, "0", gib(1), underMPS),
			waits("2", bob, 1, gib(1), underMPS), waits("3", alice, 1, gib(1)), waits("4", alice, 1, gib(1), underMPS)},
			card, exclusive), "4 on 0"},
	})
}

func TestNestedJobs(t *testing.T) {
	child := func(key state.Key, parent state.Key) *state.Job { return waits(key, alice, 1, inside(parent)) }
	checkPlans(t, []planCase{
		{
			"share out the parent's GPUs",
			machine(4, jobs{runs("1", alice, "1,2"), child("2", "1"), child("3", "1"), child("4", "1")}), "2 on 1; 3 on 2",
		},
		{
			"pass the line", machine(1, jobs{runs("1", alice, "0"), waits("2", bob, 1, priority(9)), child("3", "1")},
				headFor("2", now.Sub(1))), "3 on 0",
		},
		{"pass a drain", machine(1, jobs{runs("1", alice, "0"), child("2", "1")}, on("0", drained)), "2 on 0"},
		{
			"nest again", machine(2, jobs{runs("1", alice, "0,1"), runs("2", alice, "1", inside("1")), child("3", "2")}),
			"3 on 1",
		},
		{
			"wait while the parent has given way",
			machine(1, jobs{runs("1", alice, "0", yielded), runs("2", alice, "0", borrows("0", "1")), child("3", "1")}), "",
		},
		{
			"keep their GPU when the parent waits again",
			machine(1, jobs{waits("1", alice, 1), runs("2", alice, "0", inside("1")), waits("3", bob, 1)}), "",
		},
		{
			"keep their GPU when the parent is gone",
			machine(2, jobs{runs("2", alice, "0", inside("1")), waits("3", bob, 2)}), "",
		},
	})
}
