package job

import (
	"strings"
	"testing"
	"time"
)

func TestClimb(t *testing.T) {
	type press struct {
		second float64
		step   rung
		words  string
	}
	for name, presses := range map[string][]press{
		"all the way": {
			{0, warn, "has run for 2h"}, {1, terminate, "stopping"}, {4, kill, "killing"}, {5, kill, "killing"},
		},
		"the warning lapses": {{0, warn, "within 10s"}, {10.1, warn, "within 10s"}, {20, terminate, "stopping"}},
		"a bouncing key": {
			{0, warn, "again"}, {0, terminate, "stopping"}, {0.1, warn, "saving"}, {2.9, warn, "saving"}, {3, kill, "killing"},
		},
		"a stop never lapses": {{0, warn, "again"}, {1, terminate, "stopping"}, {3600, kill, "killing"}},
	} {
		first := time.Now()
		ladder := ladder{started: first.Add(-2 * time.Hour)}
		for _, want := range presses {
			step, words := ladder.climb(first.Add(time.Duration(want.second * float64(time.Second))))
			if step != want.step || !strings.Contains(words, want.words) {
				t.Errorf("%s: got step %d and %q; want %+v", name, step, words, want)
			}
		}
	}
}
