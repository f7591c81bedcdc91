package sched_test

import (
	"maps"
	"strings"
	"testing"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/pool/sched"
)

func TestReasons(t *testing.T) {
	// Each case asks about job 9.
	for _, c := range []planCase{
		{"next", machine(2, jobs{runs("1", alice, "0"), waits("9", bob, 2)}), "next; needs 2 GPUs, and 1 is free"},
		{"behind", machine(1, jobs{runs("1", alice, "0"), waits("2", bob, 1), waits("9", bob, 1)}), "behind job 2"},
		{
			"kept", machine(2, jobs{runs("1", alice, "0"), waits("2", bob, 2), waits("9", carol, 1)}, headFor("2", time.Hour)),
			"behind job 2, for which the free GPUs are kept",
		},
		{"forced", machine(2, jobs{runs("1", alice, "0"), waits("9", bob, 1, force("0"))}), "needs GPU 0"},
		{"memory", machine(1, jobs{runs("1", alice, "0", percent(60)), waits("9", bob, 1, percent(60))}), "enough free memory"},
		{"drain", machine(2, jobs{waits("9", bob, 1)}, on("0,1", drained)), "GPUs 0-1 are drained by carol"},
		{"fault", machine(1, jobs{waits("9", bob, 1)}, on("0", broken)), "GPU 0 is bad: it has fallen off the bus"},
		{"outside", machine(1, jobs{waits("9", bob, 1)}, on("0", usedByCarol(2))), "outside gpurun by carol (python pid 77)"},
		{"shrunk pool", machine(1, jobs{waits("9", bob, 2)}), "no longer has"},
		{"limit", machine(2, jobs{runs("1", bob, "0"), waits("9", bob, 1)}, perUser(1)), "may hold 1 GPU, and has 1"},
		{
			"lowered limit", machine(4, jobs{waits("9", bob, 4)}, perUser(2)),
			"can never start: it asks for 4 GPUs, and the machine policy now allows its user 2",
		},
		{
			"outside use and the limit", machine(2, jobs{waits("9", carol, 1)}, perUser(1), on("0", usedByCarol(2))),
			"counting 1 outside gpurun",
		},
		{"not behind a job for other GPUs", machine(3, jobs{
			runs("1", alice, "0"), runs("2", alice, "2"), waits("3", bob, 1, force("2")), waits("9", bob, 1, force("0")),
		}),
			"next; needs GPU 0, held by job 1"},
		{
			"CPUs", machine(2, jobs{runs("1", alice, "0", cpus(6)), waits("9", bob, 1, cpus(4))}, host(8, 64)),
			"it needs 4 CPUs, with 2 CPUs free",
		},
		{"dependency", machine(2, jobs{runs("1", bob, "0"), waits("9", bob, 1, after("1"))}), "after job 1"},
		{"stopped", machine(1, jobs{waits("9", bob, 1, away)}), "keeps its place"},
		{"parallel", machine(2, jobs{waits("9", bob, 1, sweep(5, 1)), runs("9.1", bob, "0")}), "limit of 1"},
		{"eviction", machine(1, jobs{runs("1", alice, "0", preemptible), waits("9", bob, 1)}), "giving way"},
		{"lender", machine(1, jobs{runs("1", bob, "0"), waits("9", bob, 1, borrows("0", "1"))}), "job 1 is giving way"},
		{
			"nested", machine(1, jobs{runs("1", bob, "0"), runs("2", bob, "0", inside("1")), waits("9", bob, 1, inside("1"))}),
			"inside job 1",
		},
	} {
		if got := sched.Explain(c.state, now).Waits["9"].Reason; !strings.Contains(got, c.want) {
			t.Errorf("%s: the reason is %q, want %q in it", c.name, got, c.want)
		}
	}
}

func TestPlacesAndKeptGPUs(t *testing.T) {
	outlook := sched.Explain(machine(2, jobs{
		runs("1", alice, "0"), waits("2", alice, 1, sweep(400, 0)), waits("3", bob, 2), waits("4", carol, 1),
	}, headFor("3", time.Hour)), now)
	for i, key := range []state.Key{"3", "4", "2"} {
		if got := outlook.Waits[key].Place; got != i+1 {
			t.Errorf("job %s has place %d, want %d", key, got, i+1)
		}
	}
	if outlook.Kept["1"] != "3" {
		t.Errorf("kept: %v, want GPU 1 for job 3", outlook.Kept)
	}
}

func TestForecast(t *testing.T) {
	type starts = map[state.Key]state.Time
	in := func(minutes time.Duration) state.Time { return now.Add(minutes * time.Minute) }
	tenMinutes := func(s *state.State) {
		usually(alice, 0, 1, 10*time.Minute)(s)
		usually(bob, 0, 1, 10*time.Minute)(s)
	}
	noPast := func(*state.State) {}
	hour := limit(time.Hour)
	for name, c := range map[string]struct {
		jobs  jobs
		usual setting
		want  starts
	}{
		"by limits": {
			jobs{runs("1", alice, "0", hour), waits("2", bob, 1, hour), waits("3", bob, 1)}, noPast,
			starts{"2": in(59), "3": in(119)},
		},
		"no guess": {
			jobs{runs("1", alice, "0", hour), waits("2", bob, 1), waits("3", bob, 1)}, noPast, starts{"2": in(59)},
		},
		"by earlier runs": {jobs{runs("1", alice, "0", hour), waits("2", bob, 1)}, tenMinutes, starts{"2": in(9)}},
		"past its usual":  {jobs{runs("1", alice, "0", since(time.Hour)), waits("2", bob, 1)}, tenMinutes, starts{}},
		"past it, as its twin is": {
			jobs{runs("1", alice, "0", since(time.Hour)), runs("3", alice, "0", since(61*time.Minute)), waits("2", bob,
				0, after("1"))}, tenMinutes, starts{},
		},
		"behind a pause": {
			jobs{runs("1", alice, "0", hour, phase(state.Paused)), waits("2", bob, 1)}, tenMinutes, starts{},
		},
		"a dependency": {
			jobs{runs("1", alice, "0"), waits("2", bob, 0, after("1"))}, tenMinutes, starts{"2": in(9)},
		},
		"behind a sweep": {
			jobs{waits("1", alice, 1, sweep(3, 0), priority(1)), waits("2", bob, 1)}, tenMinutes, starts{"1": now, "2": in(30)},
		},
		"a guest gives way": {jobs{runs("1", alice, "0", preemptible, hour), waits("2", bob, 1)}, noPast, nil},
	} {
		got := sched.Forecast(machine(1, c.jobs, c.usual), now)
		if c.want == nil {
			// How long it takes to leave is not known, but its limit has no part in it.
			if start, foretold := got["2"]; foretold && start > in(1) {
				t.Errorf("%s: job 2 is to start in %v", name, start.Sub(now))
			}
		} else if !maps.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestForecastPlaysTheCalendar(t *testing.T) {
	in := func(hours time.Duration) state.Time { return now.Add(hours * time.Hour) }
	s := machine(2, jobs{waits("1", bob, 2, limit(3*time.Hour)), waits("2", bob, 1, limit(time.Hour), after("1"))})
	s.Calendar = &state.Calendar{Appointments: []*state.Appointment{
		{From: 1, Begin: in(1), Booking: waits("9", alice, 1, reserves, limit(time.Hour))},
		{From: 2, Begin: in(4), Drain: &state.Drain{UID: carol}, GPUs: keys("0")},
	}}
	got := sched.Foresee(s, now)
	if got.Starts["1"] != in(2) || got.Ends["1"] != in(5) || got.Ends["2"] != in(6) || got.GPUs["2"][0] != "1" {
		t.Errorf("job 1 should follow the booking, and job 2 avoid the drain; from %v the future is %v", now, got.Future)
	}
}
