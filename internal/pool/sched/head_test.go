package sched_test

import (
	"testing"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/pool/sched"
)

func TestWhoIsHead(t *testing.T) {
	busy := func(waiting ...*state.Job) *state.State {
		return machine(2, append(jobs{runs("1", carol, "0")}, waiting...), on("1", drained))
	}
	for name, c := range map[string]struct {
		state *state.State
		want  state.Key
	}{
		"next for longest, not oldest": {
			busy(waits("2", alice, 1, nextFor(time.Minute)), waits("3", bob, 1, nextFor(time.Hour))), "3",
		},
		"priority first":          {busy(waits("2", alice, 1, nextFor(time.Hour)), waits("3", bob, 1, priority(1))), "3"},
		"not behind a drain":      {busy(waits("2", alice, 2), waits("3", alice, 1)), "3"},
		"not behind a dependency": {busy(waits("2", alice, 1, after("1")), waits("3", bob, 1)), "3"},
		"not stopped":             {busy(waits("2", alice, 1, away), waits("3", bob, 1)), "3"},
		"not pre-emptible":        {busy(waits("2", alice, 1, preemptible), waits("3", bob, 1)), "3"},
		"not nested": {
			busy(runs("2", carol, "0", inside("1")), waits("3", carol, 1, inside("1")), waits("4", bob, 1)), "4",
		},
	} {
		if head := sched.Plan(c.state, now).Head; head == nil || head.Key != c.want {
			t.Errorf("%s: the head is %+v, want job %s", name, head, c.want)
		}
	}
}

func TestKeepingForTheHead(t *testing.T) {
	// Job 2 needs both GPUs, and job 1 has had one of them for a minute.
	passing := func(waited time.Duration, holder option, passer *state.Job, settings ...setting) *state.State {
		return machine(2, jobs{runs("1", alice, "0", holder), waits("2", bob, 2), passer},
			append(settings, headFor("2", waited))...)
	}
	third := func(options ...option) *state.Job { return waits("3", carol, 1, options...) }
	spare := func(settings ...setting) *state.State {
		return machine(3, jobs{runs("1", alice, "0,1"), waits("2", bob, 2), third()},
			append(settings, headFor("2", 50*time.Hour))...)
	}
	keptFor := func(d time.Duration) setting {
		return func(s *state.State) { s.Keeping, s.KeptSince = true, now.Add(-d) }
	}
	endless, hourLeft := limit(0), limit(61*time.Minute)
	checkPlans(t, []planCase{
		{"passed at first", passing(119*time.Second, endless, third()), "3 on 1"},
		{"kept after twice the longest run", passing(120*time.Second, endless, third()), ""},
		{"a finished run counts", passing(time.Hour, endless, third(), lastRan(31*time.Minute)), "3 on 1"},
		{"passed for 2 s at least", passing(time.Second, since(time.Millisecond), third()), "3 on 1"},
		{
			"passed for 12 h at most",
			passing(12*time.Hour, since(90*time.Hour), third(), usually(carol, 0, 1, 90*time.Hour)), "",
		},
		{"a higher priority passes", passing(time.Hour, endless, third(priority(1))), "3 on 1"},
		{"a pre-emptible job passes", passing(time.Hour, endless, third(preemptible)), "3 on 1"},
		{"a job that ends in time fills in", passing(time.Hour, hourLeft, third(limit(time.Hour))), "3 on 1"},
		{"one that ends too late does not", passing(time.Hour, hourLeft, third(limit(time.Hour+time.Second))), ""},
		{"nor one without a limit", passing(time.Hour, hourLeft, third()), ""},
		{
			"one that usually ends in time fills in",
			passing(time.Hour, endless, third(), usually(carol, 0, 1, 13*time.Minute)), "3 on 1",
		},
		{"not if the holder usually ends sooner",
			passing(time.Hour, endless, third(), usually(carol, 0, 1, 13*time.Minute), usually(alice, 0, 1, 10*time.Minute)),
			""},
		{
			"after 47 h of keeping it still may",
			passing(50*time.Hour, hourLeft, third(limit(time.Minute)), keptFor(47*time.Hour)), "3 on 1",
		},
		{"after 48 h none may", passing(50*time.Hour, hourLeft, third(limit(time.Minute)), keptFor(48*time.Hour)), ""},
		{"a GPU that the head will not need is anybody's", spare(), "3 on 2"},
		{"until 48 h have passed", spare(keptFor(48 * time.Hour)), ""},
		{"nothing is kept behind outside use", passing(time.Hour, endless, third(), on("0", usedByCarol(2))), "3 on 1"},
		{"only GPUs that it can use are kept",
			machine(3, jobs{runs("1", alice, "0"), waits("2", bob, 2, force("0,1")), third()}, headFor("2", time.Hour)),
			"3 on 2"},
		{"shares stop joining",
			machine(1, jobs{runs("1", alice, "0", percent(30)), waits("2", bob, 1), third(percent(30))},
				headFor("2", time.Hour)), ""},
		{"it goes before a user who holds less",
			machine(2, jobs{runs("1", bob, "0"), waits("2", bob, 1), third()}, headFor("2", time.Hour)), "2 on 1"},
		{
			"what it leaves is free at once", machine(3, jobs{waits("2", bob, 2), third()}, headFor("2", time.Hour)),
			"2 on 0,1; 3 on 2",
		},
	})
}
