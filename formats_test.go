package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/sys/wire"
	"gpurun/internal/test/testbed"
	"gpurun/internal/user/config"
	"gpurun/status"
)

const samples = "testdata/formats/1/"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func sample(name string) []byte { return must(os.ReadFile(samples + name)) }

// leaves lists every value in a document by its path.
func leaves(t *testing.T, document []byte) map[string]any {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(string(document)))
	decoder.UseNumber()
	var root any
	if err := decoder.Decode(&root); err != nil {
		t.Fatalf("%v in %s", err, document)
	}
	found := map[string]any{}
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, inner := range value {
				walk(path+"."+key, inner)
			}
		case []any:
			for i, inner := range value {
				walk(fmt.Sprint(path, ".", i), inner)
			}
		default:
			found[path] = value
		}
	}
	walk("", root)
	return found
}

// wantWhole checks that today's document has every value of the sample.
func wantWhole(t *testing.T, name string, today []byte) {
	t.Helper()
	got := leaves(t, today)
	for path, want := range leaves(t, sample(name)) {
		if value, found := got[path]; !found || value != want {
			t.Errorf("%s: %s is %v (found: %t), and was %v", name, path, value, found, want)
		}
	}
}

// wantUnderstood fails if a field was only carried along.
func wantUnderstood(t *testing.T, v reflect.Value) {
	t.Helper()
	switch {
	case v.Type() == reflect.TypeFor[wire.Unknown]() && v.Len() > 0:
		t.Errorf("not understood: %s", v)
	case v.Kind() == reflect.Pointer && !v.IsNil():
		wantUnderstood(t, v.Elem())
	case v.Kind() == reflect.Slice:
		for _, element := range v.Seq2() {
			wantUnderstood(t, element)
		}
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			wantUnderstood(t, field)
		}
	}
}

func TestStoredStateOpensWhole(t *testing.T) {
	s := must(state.Decode(sample("state.json")))
	wantUnderstood(t, reflect.ValueOf(s))
	for _, j := range s.Jobs {
		wantUnderstood(t, reflect.ValueOf(j.Describe()))
	}
	wantWhole(t, "state.json", s.Encode(0))
}

func TestStoredSpecsOpenWhole(t *testing.T) {
	for name, lastRun := range map[string]string{"spec.json": "", "spec-each.json": "echo 1e-4 2",
		"spec-sweep.json": "sh -c echo one",
		"../3/spec.json":  "sh -c test 0 = wait && exec sleep 5; exit 0"} {
		spec := must(job.DecodeSpec(sample(name)))
		wantUnderstood(t, reflect.ValueOf(spec))
		wantWhole(t, name, spec.Encode())
		var got string
		if plan := must(spec.Plan()); plan != nil {
			got = strings.Join(plan.Args(plan.Len(), spec.Args, spec.Shell), " ")
		}
		if got != lastRun {
			t.Errorf("%s: the last run is %q", name, got)
		}
	}
}

func TestStoredSettingsOpenWhole(t *testing.T) {
	policy := must(config.LoadPolicy(samples + "policy.toml"))
	got := fmt.Sprint(policy.GPUs, policy.MaxGPUsPerUser, *policy.MaxPriority, policy.DefaultTime,
		policy.MaxTime/(24*time.Hour) == 7,
		policy.IdleReclaim, policy.OutsideMiB, policy.IgnoreProcesses)
	if want := "[0 1 2 3] 4 10 24h0m0s true 2h0m0s 2048 [ollama]"; got != want {
		t.Errorf("the policy is %s, not %s", got, want)
	}

	home := t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", home)
	place(t, filepath.Join(home, "gpurun", "config.toml"), sample("settings.toml"))
	own := must(config.LoadPersonal())
	got = fmt.Sprint(own.Slurm, own.SlurmArgs, own.Notify.Command, own.HookPatterns, own.Notify.Webhook)
	if want := "true [--partition=gpu] [notify-send gpurun] [finetune*.py]https://example.com/topic"; got != want {
		t.Errorf("the settings are %s, not %s", got, want)
	}
}

func place(t *testing.T, path string, data []byte) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
}

// afterReboot is a machine with the samples of the files that outlive one.
func afterReboot(t *testing.T) *testbed.Bed {
	bed := testbed.New(t)
	for _, name := range []string{"history.jsonl", "last_id", "pool"} {
		place(t, bed.Path("pool/"+name), sample(name))
	}
	// Even if the sample was made in this boot.
	s := must(state.Decode(sample("state.json")))
	s.Boot = "an earlier one"
	place(t, bed.Path("pool/state.json"), s.Encode(0))
	return bed
}

func TestStoredHistoryReadsAsItDid(t *testing.T) {
	t.Parallel()
	wantWhole(t, "history.out.json", []byte(outputIn(t, afterReboot(t), "gpurun", "--history", "--last", "0", "--json")))
}

func TestStoredJobIsRestored(t *testing.T) {
	t.Parallel()
	bed := afterReboot(t)
	own := strings.Fields(outputIn(t, bed, "gpurun", "-c", "echo $GPURUN_JOB_ID $GPURUN_JOB_DIR"))
	if own[0] != "16" {
		t.Errorf("the next id is %s", own[0])
	}
	store := filepath.Dir(own[1])
	place(t, store+"/pending/12", nil)
	// The spec's own environment names the pool and home that it was made in.
	moved := strings.NewReplacer("/tmp/lab/pool", bed.Path("pool"), "/tmp/lab/a",
		bed.Path("home")).Replace(string(sample("spec.json")))
	place(t, store+"/12/spec.json", []byte(moved))
	outputIn(t, bed, "gpurun", "--restore")
	outputIn(t, bed, "gpurun", "--wait", "12")
	if log := outputIn(t, bed, "gpurun", "--logs", "12"); !strings.Contains(log, "caf\xe9 \"ok\" on 1\n") {
		t.Errorf("the log is %q", log)
	}
}

func TestPrintedStatusDecodesWhole(t *testing.T) {
	var report status.Report
	if err := json.Unmarshal(sample("status.out.json"), &report); err != nil {
		t.Fatal(err)
	}
	wantWhole(t, "status.out.json", must(json.Marshal(report)))
}

func TestPrintedFieldsAreStillPrinted(t *testing.T) {
	t.Parallel()
	bed := afterReboot(t)
	outputIn(t, bed, "gpurun", "-d", "gate", "hold")
	for _, args := range []string{"--status", "--usage --since 36500d", "--doctor", "--cancel 16", "--wait 16", "--rerun 16"} {
		out, _ := bed.Command("gpurun", append(strings.Fields(args), "--json")...).Output() // --doctor and --wait may well fail
		name := strings.NewReplacer("--", "", "wait", "history").Replace(strings.Fields(args)[0]) + ".out.json"
		got := leaves(t, out)
		for path, want := range leaves(t, sample(name)) {
			// A list of objects stands for itself by its first, which every machine has.
			first := strings.Count(path, ".") <= 1 || strings.Split(path, ".")[2] == "0" && strings.Count(path, ".") <= 3
			value, found := got[path]
			if first && (!found || value != nil && want != nil && reflect.TypeOf(value) != reflect.TypeOf(want)) {
				t.Errorf("%s: %s is %#v (found: %t), and was %#v", args, path, value, found, want)
			}
		}
	}
}

func TestSecondFormatOpensWhole(t *testing.T) {
	t.Parallel()
	const second = "../2/"
	s, spec := must(state.Decode(sample(second+"state.json"))), must(job.DecodeSpec(sample(second+"spec.json")))
	wantUnderstood(t, reflect.ValueOf(s))
	wantUnderstood(t, reflect.ValueOf(spec))
	wantWhole(t, second+"state.json", s.Encode(0))
	wantWhole(t, second+"spec.json", spec.Encode())

	own := must(config.LoadPolicy(samples+second+"policy.toml")).For(61001, time.Unix(0, 0))
	if got := fmt.Sprint(own.MaxGPUsPerUser, own.Share, own.MaxGrace); got != "8 2 10m0s" {
		t.Errorf("the user's policy is %s", got)
	}

	bed := testbed.New(t)
	for _, name := range []string{"history.jsonl", "outside.jsonl", "calendar.json"} {
		// Its appointments are to stay in the future.
		place(t, bed.Path("pool/"+name), bytes.ReplaceAll(sample(second+name), []byte(`"from":18`), []byte(`"from":48`)))
	}
	outputIn(t, bed, "gpurun", "--init", "4")
	wantWhole(t, second+"history.out.json",
		[]byte(outputIn(t, bed, "gpurun", "--history", "--user", "all", "--last", "0", "--json")))
	for args, want := range map[string]string{
		"--status": `"name": "deadline"`, "--usage --since 2026-01-01": `"outside_gpu_hours": 0.002`,
	} {
		if got := outputIn(t, bed, "gpurun", strings.Fields(args+" --json")...); !strings.Contains(got, want) {
			t.Errorf("%s lacks %s:\n%s", args, want, got)
		}
	}
}
