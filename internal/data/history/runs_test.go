package history

import (
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"testing"

	"gpurun/internal/text/display"
)

func written(table func(io.Writer, iter.Seq[Line]), records []Line) string {
	var out strings.Builder
	table(&out, slices.Values(records))
	return out.String()
}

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
	tally := Tally{Succeeded: 1, Cancelled: 1, Failed: 2, TimedOut: 1, Waiting: 3}
	const want = `Sweep 7 has 8 runs: 1 succeeded, 3 failed, 1 cancelled, 3 waiting.
  2 ValueError: NaN at step … (all model=large)
  1 out of time (7.5 model=huge seed=0)
`
	if got := (View{Output: output}).Summary("Sweep 7", tally, slices.Values(runs)); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestANarrowTableKeepsWhatTellsRowsApart(t *testing.T) {
	runs, output := grid()
	var jobs []Line
	for _, lr := range []string{"0.001", "0.002"} {
		jobs = append(jobs, Line{
			ID: 1, Dir: "/home/someone/projects/language/try-" + lr[4:],
			Command: strings.Fields("python train.py --config configs/large.yaml --lr " + lr),
		})
	}
	view := View{Output: output, Width: 60}
	for table, wanted := range map[string][]string{
		written(view.Runs, runs): {"7.6  c4    huge   1", "No room for"},
		written(view.Jobs, jobs): {"--lr 0.001", "--lr 0.002", "try-1", "try-2", "No room for"},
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
