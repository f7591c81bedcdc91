package ladder

import (
	"strings"
	"testing"
	"time"
)

func TestClimb(t *testing.T) {
	type press struct {
		second  float64
		step    Step
		stopped bool
		words   string
	}
	for name, presses := range map[string][]press{
		"all the way":         {{0, Warn, false, "has run for 2h"}, {1, Stop, true, "stopping"}, {4, Kill, true, "killing"}, {5, Kill, true, "killing"}},
		"the warning lapses":  {{0, Warn, false, "within 10s"}, {10.1, Warn, false, "within 10s"}, {20, Stop, true, "stopping"}},
		"a bouncing key":      {{0, Warn, false, "again"}, {0, Stop, true, "stopping"}, {0.1, Warn, true, "saving"}, {2.9, Warn, true, "saving"}, {3, Kill, true, "killing"}},
		"a stop never lapses": {{0, Warn, false, "again"}, {1, Stop, true, "stopping"}, {3600, Kill, true, "killing"}},
	} {
		first := time.Now()
		ladder := Ladder{Started: first.Add(-2 * time.Hour)}
		for _, want := range presses {
			step, words := ladder.Climb(first.Add(time.Duration(want.second * float64(time.Second))))
			if step != want.step || ladder.Stopped() != want.stopped || !strings.Contains(words, want.words) {
				t.Errorf("%s: got step %d, stopped %v and %q; want %+v", name, step, ladder.Stopped(), words, want)
			}
		}
	}
}
