package record

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/test/confine"
)

func TestMain(m *testing.M) { confine.Main(m) }

// A slot's fields are known by their order alone, so a new one can only go last.
func TestAStoredRecordOpensWhole(t *testing.T) {
	file, err := os.Open("../../../testdata/formats/3/sweep.record")
	if err != nil {
		t.Fatal(err)
	}
	r, err := Read(file)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	if r.ID() != 1 || r.LastRun != 4 || r.Spec.Name != "grid" || r.Spec.MaxFails != 2 {
		t.Errorf("job %d has %d runs, and the spec %+v", r.ID(), r.LastRun, r.Spec)
	}
	describe := func(stage job.Stage, code int, inHistory bool, task TaskStage, limit time.Duration, gpus ...string) string {
		return fmt.Sprint(stage, code, inHistory, task, limit, gpus)
	}
	var got []string
	for run := range r.LastRun {
		s := r.Slot(run + 1)
		got = append(got, describe(s.Stage, s.Outcome.Code, s.InHistory, s.Task.Stage, s.Limit, s.GPUs...))
	}
	want := []string{
		describe(job.Over, 0, true, Gone, time.Hour, "0"),
		describe(job.Over, 3, true, Gone, time.Hour, "0"),
		describe(job.Started, 0, false, Running, time.Hour, "0"),
		describe(job.Queued, 0, false, NoTask, 0),
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if s := r.Slot(2); s.Task.Code != 3 || s.Task.PID == 0 || s.Began.Year() != 2027 || s.Task.Ended.Before(s.Began) {
		t.Errorf("the failed run has %+v", s)
	}
}
