package local

import (
	"os"
	"testing"

	"gpurun/internal/sys/wire"
)

func TestStoredTraceOpensWhole(t *testing.T) {
	data, err := os.ReadFile("../../../testdata/formats/1/task.json")
	got := new(trace)
	if err != nil || wire.Unmarshal(string(data), got) != nil || got.Job == nil || got.Job.Task == nil {
		t.Fatalf("got %+v (%v)", got, err)
	}
	if task := got.Job.Task; got.Boot == "" || got.Job.Key != "9" || got.Job.At != 2592547483538 ||
		task.PID != 18248 || task.PIDStart != 259255 || task.Session != 18248 || task.Namespace != 4026531836 {
		t.Errorf("got %+v with %+v", got.Job, task)
	}
}
