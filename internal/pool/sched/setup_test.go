package sched_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/pool/sched"
)

// The properties try the same cases on every run. -rapid.seed=0 tries new ones.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

const now = state.Time(1000 * time.Hour)

// The users.
const (
	alice = 1 + iota
	bob
	carol
)

type (
	jobs    []*state.Job
	option  func(*state.Job)
	setting func(*state.State)
)

func keys(list string) []string { return strings.Split(list, ",") }

// waits is a job in line. A lower id has waited longer.
func waits(key state.Key, user, num int, options ...option) *state.Job {
	id, _ := key.Split()
	j := &state.Job{Key: key, UID: user, At: now.Add(time.Duration(id)*time.Second - 100*time.Hour), Need: state.Need{Num: num}}
	for _, apply := range options {
		apply(j)
	}
	return j
}

// runs is a job that has been on these GPUs for a minute.
func runs(key state.Key, user int, gpus string, options ...option) *state.Job {
	start := func(j *state.Job) { j.Phase, j.GPUs, j.Since = state.Running, keys(gpus), now.Add(-time.Minute) }
	return waits(key, user, len(keys(gpus)), append([]option{start}, options...)...)
}

func since(d time.Duration) option   { return func(j *state.Job) { j.Since = now.Add(-d) } }
func nextFor(d time.Duration) option { return func(j *state.Job) { j.NextSince = now.Add(-d) } }
func limit(d time.Duration) option   { return func(j *state.Job) { j.Limit = d } }
func priority(n int) option          { return func(j *state.Job) { j.Priority = n } }
func force(list string) option       { return func(j *state.Job) { j.Force = keys(list) } }
func prefer(list string) option      { return func(j *state.Job) { j.Prefer = keys(list) } }
func exclude(list string) option     { return func(j *state.Job) { j.Exclude = keys(list) } }
func only(list string) option        { return func(j *state.Job) { j.Only = keys(list) } }
func model(text string) option       { return func(j *state.Job) { j.Model = text } }
func gib(n int64) option             { return func(j *state.Job) { j.MemoryMiB = n << 10 } }
func percent(n int64) option         { return func(j *state.Job) { j.Fraction = n * state.WholeCard / 100 } }
func inside(parent state.Key) option { return func(j *state.Job) { j.Parent = parent } }
func after(key state.Key) option     { return func(j *state.Job) { j.After = []state.Key{key} } }
func evicted(by state.Key) option    { return func(j *state.Job) { j.EvictedFor = by } }
func phase(p state.Phase) option     { return func(j *state.Job) { j.Phase = p } }

func sweep(left int64, parallel int) option {
	return func(j *state.Job) { j.Sweep = &state.Sweep{Total: 1000, Left: left, MaxParallel: parallel} }
}

func borrows(gpus string, chain ...state.Key) option {
	return func(j *state.Job) { j.Over, j.Only = chain, keys(gpus) }
}

func preemptible(j *state.Job) { j.Preemptible = true }
func reserves(j *state.Job)    { j.Reserve = true }
func underMPS(j *state.Job)    { j.MPS = true }
func away(j *state.Job)        { j.Away = true }
func overdue(j *state.Job)     { j.AnswerBy = now }
func guessed(j *state.Job)     { j.Guessed = true }
func front(j *state.Job)       { j.AtFront = true }
func hasDriver(j *state.Job)   { j.View = "driver" }
func yielded(j *state.Job)     { j.Phase, j.Yielded, j.Offloaded = state.Paused, true, true }

// on changes some GPUs.
func on(list string, change func(*state.GPU)) setting {
	return func(s *state.State) {
		for _, key := range keys(list) {
			change(s.GPU(key))
		}
	}
}

func drained(g *state.GPU) { g.Drain = &state.Drain{UID: carol, User: "carol"} }
func broken(g *state.GPU)  { g.Fault = "it has fallen off the bus" }

func named(model string) func(*state.GPU) { return func(g *state.GPU) { g.Model = model } }

func memory(gib int64) func(*state.GPU) {
	return func(g *state.GPU) { g.TotalMiB, g.UsableMiB = gib<<10, gib<<10 }
}

// usedByCarol puts a process that is not a job's on the GPU.
func usedByCarol(gib int64) func(*state.GPU) {
	return func(g *state.GPU) {
		g.Sampled, g.Outside, g.OutsideMiB = now, true, gib<<10
		g.Processes = []*state.Process{{PID: 77, UID: carol, User: "carol", Name: "python", MiB: gib << 10}}
	}
}

// linked connects every two of these GPUs.
func linked(list string, quality int64) setting {
	return func(s *state.State) {
		for _, a := range s.GPUs {
			if a.Links == nil {
				a.Links = make([]int64, len(s.GPUs))
			}
			for _, b := range s.GPUs {
				if a != b && slices.Contains(keys(list), a.Key()) && slices.Contains(keys(list), b.Key()) {
					a.Links[b.Index] = quality
				}
			}
		}
	}
}

func cpus(n int) option    { return func(j *state.Job) { j.CPUs = n } }
func ram(gib int64) option { return func(j *state.Job) { j.RAMMiB = gib << 10 } }

func host(cpus int, gib int64) setting {
	return func(s *state.State) { s.CPUs, s.RAMMiB = cpus, gib<<10 }
}

func perUser(most int) setting { return func(s *state.State) { s.MaxPerUser = most } }

func lastRan(d time.Duration) setting {
	return func(s *state.State) { s.Recent = append(s.Recent, d) }
}

// usually gives a user a past run.
func usually(user int, kind state.Kind, num int, d time.Duration) setting {
	return func(s *state.State) { s.Enrol(user, now).Remember(state.Run{Kind: kind, Num: num, Length: d}) }
}

func headFor(key state.Key, d time.Duration) setting {
	return func(s *state.State) { s.Head, s.HeadSince, s.Job(key).NextSince = key, now.Add(-d), now.Add(-d) }
}

func machine(gpus int, all jobs, settings ...setting) *state.State {
	s := &state.State{Version: state.Version, Jobs: all}
	for i := range gpus {
		s.GPUs = append(s.GPUs, &state.GPU{Index: i})
	}
	for _, apply := range settings {
		apply(s)
	}
	return s
}

// A planCase gives a state and all that Plan must do about it, as describe puts it.
type planCase struct {
	name  string
	state *state.State
	want  string
}

func checkPlans(t *testing.T, cases []planCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			if got := describe(sched.Plan(c.state, now)); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func describe(d sched.Decisions) string {
	var parts []string
	add := func(verb string, list jobs) {
		for _, j := range list {
			parts = append(parts, verb+" "+string(j.Key))
		}
	}
	add("withdraw", d.Withdrawn)
	add("pass over", d.Lapsed)
	for _, offer := range d.Offers {
		parts = append(parts, fmt.Sprintf("%s on %s", offer.Job.Key, strings.Join(offer.GPUs, ",")))
	}
	byVictim := func(a, b sched.Eviction) int { return a.Victim.Key.Compare(b.Victim.Key) }
	for _, e := range slices.SortedFunc(slices.Values(d.Evictions), byVictim) {
		parts = append(parts, fmt.Sprintf("evict %s for %s", e.Victim.Key, e.For.Key))
	}
	add("resume", d.Resumed)
	add("sample for", d.Unsampled)
	return strings.Join(parts, "; ")
}
