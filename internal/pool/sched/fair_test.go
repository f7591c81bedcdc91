package sched_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/pool/sched"
)

func used(user int, hours float64, ago time.Duration) setting {
	return func(s *state.State) { s.Enrol(user, now.Add(-ago)).Used = hours }
}

func terms(user, most int, share float64) setting {
	return func(s *state.State) { u := s.Enrol(user, now); u.MaxGPUs, u.Share = most, share }
}

func kind(k state.Kind) option { return func(j *state.Job) { j.Kind = k } }

func TestFairShare(t *testing.T) {
	const day = 24 * time.Hour
	contest := func(settings ...setting) *state.State {
		return machine(1, jobs{waits("1", alice, 1), waits("2", bob, 1)}, settings...)
	}
	checkPlans(t, []planCase{
		{"the lighter user", contest(used(alice, 10, 0), used(bob, 9, 0)), "2 on 0"},
		{"use is halved each day", contest(used(alice, 35, 2*day), used(bob, 9, 0)), "1 on 0"},
		{"and no faster", contest(used(alice, 37, 2*day), used(bob, 9, 0)), "2 on 0"},
		{"a share of 2 counts half", contest(used(alice, 17, 0), used(bob, 9, 0), terms(alice, 0, 2)), "1 on 0"},
		{"the shorter job", contest(usually(alice, 0, 1, 2*time.Hour), usually(bob, 0, 1, time.Hour)), "2 on 0"},
		{"a GPU held counts an hour",
			machine(2, jobs{runs("1", alice, "0", since(0)), waits("2", alice, 1), waits("3", bob, 1)}, used(bob, 0.9, 0)),
			"3 on 1"},
		{
			"and no more", machine(2, jobs{runs("1", alice, "0", since(0)), waits("2", alice, 1), waits("3", bob, 1)},
				used(bob, 1.1, 0)), "2 on 1",
		},
		{"a job counts while it runs",
			machine(2, jobs{runs("1", alice, "0", since(day)), waits("2", alice, 1, limit(time.Minute)), waits("3", bob, 1)},
				used(bob, 17, 0)), "3 on 1"},
		{
			"a GPU outside gpurun counts",
			machine(2, jobs{waits("1", carol, 1), waits("2", bob, 1)}, on("0", usedByCarol(2))), "2 on 1",
		},
	})
}

func TestEndedJobsAreCharged(t *testing.T) {
	s := machine(4, jobs{
		runs("1", alice, "0,1", since(24*time.Hour), percent(50)), runs("2", bob, "2", preemptible),
		runs("3", alice, "0", inside("1")),
	})
	for len(s.Jobs) > 0 {
		s.Remove(s.Jobs[0], now)
	}
	if a, b := s.User(alice).Recent(now), s.User(bob).Recent(now); math.Abs(a-12/math.Ln2) > 1e-9 || b != 0 {
		t.Errorf("alice has used %v, and bob %v", a, b)
	}
}

func TestHowLongAJobUsuallyTakes(t *testing.T) {
	const train, other = 7, 8
	many := func(n int, k state.Kind, num int, d time.Duration) setting {
		return func(s *state.State) {
			for i := range n {
				usually(alice, k+state.Kind(i)*(k/100), num, d)(s)
			}
		}
	}
	for name, c := range map[string]struct {
		past    []setting
		running jobs
		want    float64
	}{
		"its command": {
			[]setting{many(1, train, 2, time.Hour), many(1, train, 2, 2*time.Hour), many(1, other, 2, 9*time.Hour)}, nil, 3,
		},
		"the last 20":     {[]setting{many(9, train, 2, 99*time.Hour), many(20, train, 2, time.Hour)}, nil, 2},
		"else its size":   {[]setting{many(1, other, 2, 2*time.Hour), many(99, 100, 1, 9*time.Hour)}, nil, 4},
		"else its user":   {[]setting{many(1, other, 1, 3*time.Hour), many(1, other, 0, 9*time.Hour)}, nil, 6},
		"else 15 minutes": {nil, nil, 0.5},
		"as long as its twins": {
			[]setting{many(1, train, 2, time.Hour)}, jobs{runs("1", alice, "0,1", kind(train), since(5*time.Hour))}, 10,
		},
		"not as other jobs": {
			[]setting{many(1, train, 2, time.Hour)}, jobs{runs("1", alice, "0,1", kind(other), since(5*time.Hour))}, 2,
		},
	} {
		s := machine(2, append(c.running, waits("9", alice, 2, kind(train))), c.past...)
		if why := sched.Foresee(s, now).Why("9"); !strings.Contains(why, fmt.Sprintf("the job should take %.1f more", c.want)) {
			t.Errorf("%s: want %v GPU-hours in %q", name, c.want, why)
		}
	}
}

func TestAUsersOwnLimit(t *testing.T) {
	const root = 0
	checkPlans(t, []planCase{
		{"higher", machine(4, jobs{waits("1", alice, 3), waits("2", bob, 2)}, perUser(1), terms(alice, 3, 0)), "1 on 0,1,2"},
		{"lower", machine(4, jobs{waits("1", alice, 2)}, terms(alice, 1, 0)), ""},
		{"root has none", machine(4, jobs{waits("1", root, 4)}, perUser(1)), "1 on 0,1,2,3"},
		{"outside use counts", machine(4, jobs{waits("1", carol, 2)}, perUser(2), on("0", usedByCarol(2))), ""},
		{
			"but only once under a reservation",
			machine(1, jobs{waits("1", carol, 1, reserves)}, perUser(1), on("0", usedByCarol(2))), "1 on 0",
		},
	})
}

func TestCPUsAndRAM(t *testing.T) {
	on8 := func(all ...*state.Job) *state.State { return machine(4, all, host(8, 64)) }
	noGPU := func(j *state.Job) { j.Num, j.GPUs = 0, nil }
	fresh := func(j *state.Job) { j.At = now }
	checkPlans(t, []planCase{
		{"they fit", on8(runs("1", alice, "0", cpus(4), ram(32)), waits("2", bob, 1, cpus(4), ram(32))), "2 on 1"},
		{"too few CPUs", on8(runs("1", alice, "0", cpus(5)), waits("2", bob, 1, cpus(4)), waits("3", bob, 1)), "3 on 1"},
		{"too little RAM, with no GPU", on8(runs("1", alice, "0", ram(33)), waits("2", bob, 0, ram(32))), ""},
		{"use beyond a promise counts",
			on8(runs("1", alice, "0", ram(1), func(j *state.Job) { j.Usage = &state.Usage{RAMMiB: 40 << 10} }),
				waits("2", bob, 1, ram(32))), ""},
		{"a sweep withholds them", on8(waits("1", alice, 1, cpus(4), sweep(9, 0)), waits("2", alice, 1, cpus(1))), "1 on 0"},
		{"a nested job shares out its parent's",
			on8(runs("1", alice, "0,1", cpus(8)), waits("2", alice, 1, inside("1"), cpus(5)),
				waits("3", alice, 1, inside("1"), cpus(5))), "2 on 0"},
		{
			"or else the machine's",
			on8(runs("1", alice, "0"), runs("2", bob, "1", cpus(5)), waits("3", alice, 1, inside("1"), cpus(5))), "",
		},
		{
			"they are kept for a job that has waited",
			on8(runs("1", alice, "0", cpus(4)), waits("2", bob, 0, cpus(8)), waits("3", carol, 1, cpus(1))), "",
		},
		{
			"but not at first", on8(runs("1", alice, "0", cpus(4)), waits("2", bob, 0, cpus(8), fresh),
				waits("3", carol, 1, cpus(1), fresh)), "3 on 1",
		},
		{
			"a pre-emptible job gives them up",
			on8(runs("1", alice, "0", noGPU, preemptible, cpus(8)), waits("2", bob, 1, cpus(1))), "evict 1 for 2",
		},
	})
}

func TestPlacesAgreeWithStartTimes(t *testing.T) {
	outlook := sched.Foresee(machine(2, jobs{
		runs("1", alice, "0", limit(time.Hour)), runs("2", alice, "1", limit(9*time.Hour)), waits("3", bob, 1, force("1")),
		waits("4", bob, 1, force("0")),
	}), now)
	if outlook.Waits["4"].Place != 1 || outlook.Waits["3"].Place != 2 || outlook.Starts["4"] >= outlook.Starts["3"] {
		t.Errorf("got %+v, %v", outlook.Waits, outlook.Starts)
	}
}

func BenchmarkSixtyFourGPUs(b *testing.B) {
	full := func(waiters int, options ...option) *state.State {
		s := machine(64, nil)
		for i, g := range s.GPUs {
			s.Jobs = append(s.Jobs, runs(state.NewKey(int64(1+i), 0), alice, g.Key(), options...))
			for k := range s.GPUs {
				g.Links = append(g.Links, int64(1+k/8%2*(i/8%2)))
			}
		}
		for i := range waiters {
			s.Jobs = append(s.Jobs, waits(state.NewKey(int64(100+i), 0), bob, 32, limit(time.Hour)))
		}
		return s
	}
	b.Run("status with 16 waiters for half", func(b *testing.B) {
		for s := full(16, limit(time.Hour)); b.Loop(); {
			sched.Foresee(s, now)
		}
	})
	b.Run("evicting half", func(b *testing.B) {
		for s := full(1, preemptible); b.Loop(); {
			sched.Plan(s, now)
		}
	})
}
