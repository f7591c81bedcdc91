package metrics

import (
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"gpurun/internal/text/display"
	"gpurun/status"
)

// parse gives what Prometheus reads, keyed by the name and the label values.
func parse(t *testing.T, text string) map[string]float64 {
	t.Helper()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	samples := map[string]float64{}
	for name, family := range families {
		for _, metric := range family.GetMetric() {
			key := strings.TrimPrefix(name, "gpurun_")
			for _, pair := range metric.GetLabel() {
				key += " " + pair.GetValue()
			}
			if _, twice := samples[key]; twice || family.GetHelp() == "" || metric.GetGauge() == nil {
				t.Errorf("%s is repeated, or lacks its help or type", key)
			}
			samples[key] = metric.GetGauge().GetValue()
		}
	}
	return samples
}

func TestPrometheusReadsTheFigures(t *testing.T) {
	now := time.Now()
	got := parse(t, Text(status.Report{
		Warnings: []string{"something"},
		GPUs: []status.GPU{
			{
				State: "busy", UUID: new("GPU-a"), Name: new("H100"), MemoryTotalMiB: new(int64(2)),
				MemoryUsedMiB: new(int64(1)), Utilization: new(int64(98)),
			},
			{Index: 1, MIG: new(0), State: "free"}, {Index: 1, MIG: new(1), State: "bad"},
		},
		Jobs: []status.Job{
			{User: "alice", State: "running", Devices: []string{"0"}, IdleSeconds: new(700.0)},
			{User: "alice", State: "running", Devices: []string{"0"}, Parent: new(int64(1))},
			{User: "bob", State: "waiting", Submitted: now.Add(-time.Minute)},
			{User: "bob", State: "waiting", Submitted: now, Sweep: &status.Sweep{Waiting: 4}},
			{User: "bob", State: "running", Sweep: &status.Sweep{}},
		},
	}, now))
	for key, want := range map[string]float64{
		"gpu_info 0 GPU-a H100": 1, "gpu_state 0 busy": 1, "gpu_state 0 free": 0, "gpu_state 1:1 bad": 1,
		"gpu_memory_total_bytes 0": 2 << 20, "gpu_memory_used_bytes 0": 1 << 20, "gpu_utilization_ratio 0": 0.98,
		"jobs running": 2, "jobs waiting": 5, "jobs paused": 0, "longest_wait_seconds": 60, "warnings": 1,
		"user_held_gpus alice": 1, "user_idle_gpus alice": 1, "user_waiting_jobs bob": 5,
	} {
		if value, found := got[key]; !found || value != want {
			t.Errorf("%s is %v (found: %v), want %v", key, value, found, want)
		}
	}
	if _, found := got["gpu_utilization_ratio 1:0"]; found {
		t.Error("an unknown figure has a sample")
	}
}

func FuzzLabelsStayText(f *testing.F) {
	f.Add("a\"} 1\ngpurun_forged{b=\"\\\xff\x1b")
	f.Fuzz(func(t *testing.T, name string) {
		got := parse(t, Text(status.Report{Jobs: []status.Job{{User: name, State: "waiting"}}}, time.Now()))
		if got["user_waiting_jobs "+display.Text(name)] != 1 {
			t.Errorf("got %v", got)
		}
	})
}
