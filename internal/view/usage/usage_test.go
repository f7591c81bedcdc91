package usage

import (
	"encoding/json"
	"iter"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/text/display"
)

type records = []history.Line

// hour is in the future, since Render words a period that is over otherwise.
func hour(h float64) time.Time {
	return time.Date(2099, 3, 4, 0, 0, 0, 0, time.Local).Add(time.Duration(h * float64(time.Hour)))
}

// job waits for an hour, and then runs on two GPUs.
func job(id int64, from, to float64, changes ...func(*history.Line)) history.Line {
	r := history.Line{
		ID: id, UID: 54321, State: history.Succeeded, Num: 2, GPUs: []string{"0", "1"}, Command: []string{"train"},
		Submitted: hour(from - 1), Started: hour(from), Ended: hour(to), Ran: hour(to).Sub(hour(from)),
	}
	for _, change := range changes {
		change(&r)
	}
	return r
}

func in(state string) func(*history.Line) { return func(r *history.Line) { r.State = state } }

func measured(r *history.Line) { r.Idle, r.EnergyJoules = r.Ran/4, new(7.2e6) }

func day(ended, live records) Period {
	return Period{From: hour(0), To: hour(24), Ended: slices.Values(ended), Live: live}
}

func TestWhatCounts(t *testing.T) {
	for name, c := range map[string]struct {
		ended, live records
		jobs        int
		hours       float64
	}{
		"whole":            {records{job(1, 2, 5)}, nil, 1, 6},
		"begun earlier":    {records{job(1, -10, 5)}, nil, 1, 10},
		"ends in future":   {records{job(1, 23, 30)}, nil, 1, 2},
		"paused":           {records{job(1, 2, 6, func(r *history.Line) { r.Ran = time.Hour })}, nil, 1, 2},
		"share":            {records{job(1, 2, 6, func(r *history.Line) { r.Share = 0.25 })}, nil, 1, 2},
		"requeued":         {records{job(1, 2, 6, func(r *history.Line) { r.GPUs = nil })}, nil, 1, 8},
		"nested":           {records{job(1, 2, 6, func(r *history.Line) { r.Nested = true })}, nil, 0, 0},
		"sweep's own line": {records{job(1, 2, 6, func(r *history.Line) { r.Runs = 9 })}, nil, 0, 0},
		"on Slurm":         {records{job(1, 2, 6, func(r *history.Line) { r.SlurmID = "7" })}, nil, 0, 0},
		"running":          {nil, records{job(1, 20, 24, in(Running))}, 1, 8},
		"just ended":       {records{job(1, 20, 24)}, records{job(1, 20, 24, in(Running))}, 1, 8},
		"restored":         {records{job(1, 2, 3, in(history.Lost))}, records{job(1, 20, 24, in(Running))}, 1, 10},
	} {
		if got := day(c.ended, c.live).Report().Total; got.Jobs != c.jobs || math.Abs(got.GPUHours-c.hours) > 1e-9 {
			t.Errorf("%s: got %d jobs and %v hours, want %d and %v", name, got.Jobs, got.GPUHours, c.jobs, c.hours)
		}
	}
}

func TestABookingsLeadTimeIsNoWait(t *testing.T) {
	booking := job(1, 20, 22, func(r *history.Line) { r.Submitted, r.Reservation = hour(1), true })
	if got := day(records{booking}, nil).Report().Total; got.MaxWaitSeconds != nil || got.Jobs != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestRender(t *testing.T) {
	waiter := history.Line{ID: 4, UID: 54322, State: Waiting, Num: 1, Submitted: hour(21), Ended: hour(24)}
	report := day(records{job(1, -8, 8, measured), job(2, 10, 14, func(r *history.Line) { r.UID = 54322 })},
		records{waiter}).Report()
	const want = `Use in the last 1d, since Mar 4 00:00. In the bars, □ is idle.

USER   JOBS  GPU-HOURS  IDLE   ENERGY  MEAN WAIT  MAX WAIT
54321     1       16.0   4.0  1.0 kWh          -         -  ■■■■■■■■■■□□□□
54322     2        8.0     -        -         2h        3h  ■■■■■■■
total     3       24.0   4.0  1.0 kWh         2h        3h
`
	if got := report.Render(80, false); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	for width := 10; width < 100; width++ {
		for line := range strings.SplitSeq(report.Render(width, false), "\n") {
			if display.Width(line) > width {
				t.Fatalf("wider than %d: %s", width, line)
			}
		}
	}
}

func TestSpoiltRecordsStillGiveAReport(t *testing.T) {
	period := day(records{
		job(1, 5, 2), job(2, 2, 5, func(r *history.Line) { r.Ran, r.Idle, r.Share = math.MaxInt64, math.MinInt64, -1 }),
		job(3, 2, 5, func(r *history.Line) { r.EnergyJoules = new(math.MaxFloat64) }),
		job(4, 2, 5, func(r *history.Line) { r.EnergyJoules, r.Started = new(math.MaxFloat64), time.Time{} }), {Num: 1},
	}, nil)
	if _, err := json.Marshal([]any{period.Report(), timeline(period)}); err != nil || period.Report().Render(80, true) == "" {
		t.Error(err)
	}
}

func TestTimelineClipsAndJoinsBriefJobs(t *testing.T) {
	ended := records{job(1, -3, 2)}
	for i := range 1000 {
		ended = append(ended, job(int64(i+2), 4+float64(i)/100, 4+float64(i+1)/100))
	}
	spans := timeline(day(ended, records{job(2000, 23.999, 24, in(Running))}))
	if len(spans) != 6 {
		t.Fatalf("got %d spans", len(spans))
	}
	if s := spans[1]; s.Device != "1" || !s.From.Equal(hour(0)) || !s.To.Equal(hour(2)) || s.Title != "train" {
		t.Errorf("the first job is %+v", s)
	}
	if s := spans[2]; s.Jobs != 1000 || !s.From.Equal(hour(4)) || !s.To.Equal(hour(14)) {
		t.Errorf("the brief jobs are %+v", s)
	}
	if s := spans[5]; !s.Live || s.Job != "2000" {
		t.Errorf("the running job is %+v", s)
	}
}

func TestTimelineKeepsABusyStretchApartFromJobsNowAndThen(t *testing.T) {
	var ended records
	for i := range 100 {
		ended = append(ended, job(int64(i+1), 1+float64(i)/100, 1+float64(i+1)/100),
			job(int64(i+101), 2.05+float64(i)/20, 2.051+float64(i)/20))
	}
	spans := timeline(day(ended, nil))
	if len(spans) != 4 || math.Round(spans[0].HeldSeconds) != 3600 || math.Round(spans[2].HeldSeconds) != 360 {
		t.Errorf("got %+v", spans)
	}
}

func timeline(p Period) []Span {
	return p.Timeline(func(func(id, run int64) bool) iter.Seq[history.Line] { return p.Ended })
}
