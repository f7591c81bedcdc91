package crashes

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"gpurun/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// A scenario is job 1. Its task is a shell script, whose $1 is the number of its run.
type scenario struct {
	name      string
	options   []string
	script    string
	codes     map[int64][]int // by run: what its attempts exit with, if none is lost
	cancelled bool            // once its task has started
	after     []string        // jobs 2 and so on each follow one of these
}

var scenarios = []scenario{
	{name: "success", script: "end 0", codes: map[int64][]int{0: {0}}, after: []string{"1"}},
	{
		name: "retry", options: []string{"--retry=1"}, script: "if [ -e again ]; then end 8; fi; : >again; end 7",
		codes: map[int64][]int{0: {7, 8}}, after: []string{"1"},
	},
	{
		name: "cancel", options: []string{"--retry=1", "--grace=5s"}, script: "sleep 600 & wait",
		codes: map[int64][]int{0: {0, 0}}, cancelled: true, after: []string{"1"},
	},
	{
		name: "sweep", options: []string{"--each=run=1,2"}, script: "end $(($1 * 7 - 7))",
		codes: map[int64][]int{1: {0}, 2: {7}}, after: []string{"1", "1.1"},
	},
}

// The victims.
const (
	keeper     = "keeper"
	supervisor = "supervisor"
	both       = "both"
)

// A crash is the kill of one trial. The zero one is none.
type crash struct {
	victim string
	after  bool // the write has been made
	write  write
}

func (c crash) String() string {
	if c.after {
		return fmt.Sprint(c.victim, " after ", c.write)
	}
	return fmt.Sprint(c.victim, " before ", c.write)
}

// crashesAt kills the one who does not write only once, since the writer stands still either way.
func crashesAt(w write) []crash {
	other := supervisor
	if w.writer == supervisor {
		other = keeper
	}
	return []crash{{w.writer, false, w}, {w.writer, true, w}, {other, false, w}, {both, false, w}, {both, true, w}}
}

func TestCrashes(t *testing.T) {
	totals := &counts{byKind: map[string]int{}}
	for _, s := range scenarios {
		for _, disk := range []string{"room", "full"} {
			t.Run(s.name+"/"+disk, func(t *testing.T) { tryAll(t, s, disk == "full", totals) })
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(totals.byKind)) {
		t.Logf("%4d %s", totals.byKind[kind], kind)
	}
}

var atOnce = flag.Int("at-once", 24, "how many trials to run at once; they mostly wait")

func tryAll(t *testing.T, s scenario, full bool, totals *counts) {
	first := newTrial(t, s, full, crash{}, totals)
	first.run()
	for _, writer := range []string{keeper, supervisor} {
		if !slices.ContainsFunc(first.writes, func(w write) bool { return w.writer == writer }) {
			t.Fatalf("the %s has not been seen to write the record: %v", writer, first.writes)
		}
	}
	t.Logf("%d writes", len(first.writes))
	var trials sync.WaitGroup
	turns := make(chan struct{}, *atOnce)
	for _, w := range first.writes {
		for _, c := range crashesAt(w) {
			turns <- struct{}{}
			trials.Go(func() {
				defer func() { <-turns }()
				t.Run(c.String(), func(t *testing.T) { newTrial(t, s, full, c, totals).run() })
			})
		}
	}
	trials.Wait()
}

type counts struct {
	mu     sync.Mutex
	byKind map[string]int
}

func (c *counts) add(kind string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byKind[kind]++
}
