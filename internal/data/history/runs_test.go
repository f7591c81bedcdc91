package history

import (
	"fmt"
	"strings"
	"testing"

	"gpurun/internal/text/display"
)

func grid() (runs []Line, output func(Line) Output) {
	for i, state := range []string{Succeeded, Cancelled, Failed, Failed, TimedOut, Waiting} {
		runs = append(runs, Line{
			ID: 7, Run: int64(i + 1), State: state, ExitCode: new(1), Started: epoch(),
			Params: []string{"data=c4", "model=" + []string{"small", "large", "huge"}[i/2], fmt.Sprint("seed=", i%2)},
		})
	}
	return runs, func(r Line) Output {
		return Output{Line: fmt.Sprintf("ValueError: NaN at step %d00", r.Run), Error: true}
	}
}

func TestSummaryGroupsMessagesThatDifferOnlyInNumbers(t *testing.T) {
	runs, output := grid()
	const want = `Sweep 7 has 8 runs: 1 succeeded, 3 failed, 1 cancelled, 3 waiting.
  2 ValueError: NaN at step … (all model=large)
  1 out of time (7.5 model=huge seed=0)
`
	if got := (View{Output: output}).Summary(7, runs, map[string]int{Waiting: 2}); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestANarrowTableKeepsWhatTellsRowsApart(t *testing.T) {
	runs, output := grid()
	var jobs []Line
	for _, lr := range []string{"0.001", "0.002"} {
		jobs = append(jobs, Line{ID: 1, Dir: "/home/someone/projects/language/try-" + lr[4:], Command: strings.Fields("python train.py --config configs/large.yaml --lr " + lr)})
	}
	view := View{Output: output, Width: 60}
	for table, wanted := range map[string][]string{
		view.Runs(runs): {"7.6  c4    huge   1", "No room for"},
		view.Jobs(jobs): {"--lr 0.001", "--lr 0.002", "try-1", "try-2", "No room for"},
	} {
		for _, want := range wanted {
			if !strings.Contains(table, want) {
				t.Errorf("no %q in:\n%s", want, table)
			}
		}
		for line := range strings.SplitSeq(table, "\n") {
			if display.Width(line) > view.Width {
				t.Errorf("too wide: %s", line)
			}
		}
	}
}
