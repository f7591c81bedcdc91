package status

import (
	"encoding/json"
	"testing"
	"time"
)

// Scripts rely on these names: add to them, and change none.
func TestJSONFields(t *testing.T) {
	for _, c := range []struct {
		value any
		want  string
	}{
		{Report{}, `{"version":1,"gpus":[],"jobs":[],"warnings":[],"pausable":[],"drains":[]}`},
		{GPU{}, `{"index":0,"mig":null,"uuid":null,"name":null,"state":"","jobs":[],"memory_total_mib":null,` +
			`"memory_used_mib":null,"utilization":null,"reason":null,"processes":[],"out_of_service":false}`},
		{Process{}, `{"pid":null,"user":null,"command":"","memory_mib":null,"started":null,"state":null}`},
		{&Job{Submitted: time.Unix(0, 0).UTC()},
			`{"id":0,"run":null,"name":"","user":"","state":"","command":[],"dir":"","num":0,` +
				`"gpus":[],"devices":[],"priority":0,"pid":null,"submitted":"1970-01-01T00:00:00Z","started":null,"reason":null,` +
				`"expected_start":null,"place":null,"place_reason":null,"parent":null,"time_limit_seconds":null,"reserved_until":null,"reserved_from":null,"preemptible":false,` +
				`"expected_end":null,"expected_devices":[],"not_before":null,"cannot_be_kept":false,` +
				`"params":null,"commit":null,"dirty":null,"edits":null,"changed":[],` +
				`"cpus":null,"ram_mib":null,"cpus_used":null,"ram_used_mib":null,"last_output":null,` +
				`"memory_promised_mib":null,"memory_used_mib":null,"memory_percent":null,"idle_seconds":null,"flags":[],` +
				`"sweep":null,"slurm":null,"log":null}`},
		{Sweep{}, `{"total":0,"waiting":0,"running":0,"succeeded":0,"failed":0,"cancelled":0}`},
		{Slurm{ID: "9"}, `{"id":"9","node":null}`},
	} {
		if got, err := json.Marshal(c.value); err != nil || string(got) != c.want {
			t.Errorf("%T: got %s, %v", c.value, got, err)
		}
	}
}
