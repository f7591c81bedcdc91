package history

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"gpurun/internal/text/display"
)

func saying(line string) func(Line) Output {
	return func(Line) Output { return Output{Line: line} }
}

func TestRenderShowsEachJobWithItsNotes(t *testing.T) {
	day := func(hour int) time.Time { return time.Date(2030, 3, 4, hour, 0, 0, 0, time.Local) }
	records := []Line{
		{ID: 8, UID: 54321, State: Succeeded, ExitCode: new(0), GPUs: []string{"0", "1"},
			Command: []string{"python", "train.py"},
			Dir:     "/data/lm", Submitted: day(9), Started: day(10), Ended: day(12), Ran: 2 * time.Hour},
		{ID: 9, Run: 2, UID: 54321, State: Failed, ExitCode: new(1), GPUs: []string{"3"}, Name: "lr",
			Command: []string{"echo", "a b"},
			Dir:     "/data", Submitted: day(9), Started: day(12), Ended: day(13), Ran: time.Hour},
		{
			ID: 10, UID: 54321, State: Cancelled, Reason: "job 9 failed", Command: []string{"eval"}, Dir: "/data",
			Submitted: day(9), Ended: day(13),
		},
	}
	const want = `JOB  USER   RESULT     EXIT  ENDED  TIME  GPUS  COMMAND          DIRECTORY  STARTED  SUBMITTED
  8  54321  succeeded     0  12:00    2h  0-1   python train.py  /data/lm   10:00    09:00
9.2  54321  failed        1  13:00    1h  3     [lr] echo 'a b'  /data      12:00    09:00
    last output: out of memory
 10  54321  cancelled     -  13:00     -  -     eval             /data      -        09:00
    job 9 failed
`
	if got := written(View{Output: saying("out of memory"), Now: day(14)}.Jobs, records); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	if got := written(View{}.Jobs, nil); got != "" {
		t.Errorf("no records gave %q", got)
	}
}

func TestRenderFitsAndKeepsTextAsText(t *testing.T) {
	odd := "\x1b[2J\n" + strings.Repeat("長", 100)
	r := Line{ID: 1, State: odd, Name: odd, Dir: odd, Reason: odd, Command: []string{odd}, GPUs: []string{odd}}
	for _, width := range []int{20, 80, 200} {
		got := written(View{Output: saying(odd), Width: width}.Jobs, []Line{r})
		if strings.Contains(got, "\x1b") || strings.Count(got, "\n")-strings.Count(got, "No room") != 4 {
			t.Errorf("got %q", got)
		}
		for line := range strings.SplitSeq(got, "\n") {
			if display.Width(line) > width {
				t.Errorf("wider than %d: %s", width, line)
			}
		}
	}
}

func TestJSONUsesNullAndEmptyLists(t *testing.T) {
	mig := full()
	mig.GPUs, mig.Ended = []string{"2:0", "2:1", "3"}, time.Date(2030, 3, 4, 5, 6, 7, 0, time.UTC)
	for _, test := range []struct {
		record Line
		want   string
	}{
		{Line{ID: 1, UID: 54321, State: Lost},
			`"id":1 "run":null "name":"" "user":"54321" "state":"lost" "command":[] "dir":"" "num":0
			"gpus":[] "devices":[] "priority":0 "pid":null "submitted":null "started":null "reason":null "expected_start":null
			"ended":null "exit_code":null "peak_memory_mib":null "mean_utilization":null "energy_joules":null "idle_seconds":null`},
		{
			mig, `"run":3 "gpus":[2,3] "devices":["2:0","2:1","3"] "ended":"2030-03-04T05:06:07Z" "exit_code":0 "idle_seconds":60`,
		},
	} {
		got, err := json.Marshal(JSON(test.record))
		must(t, err)
		for field := range strings.FieldsSeq(test.want) {
			if !strings.Contains(string(got), field) {
				t.Errorf("no %s in %s", field, got)
			}
		}
	}
}

func TestRenderGivesASweepItsWholeTimeAndOneNote(t *testing.T) {
	end := time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)
	sweep := Line{
		ID: 1, State: Failed, Reason: "2 of 4 runs did not succeed", Runs: 4, RunsFailed: 2,
		Started: end.Add(-45 * time.Minute), Ended: end,
	}
	if text := written(View{Output: saying(""), Now: end}.Jobs, []Line{sweep}); !strings.Contains(text, " 45m ") ||
		strings.Count(text, "2 of 4") != 1 {
		t.Errorf("got:\n%s", text)
	}
}
