package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

const header = "submit_s,gpus,duration_s,user\n"

func TestComparesWithFirstComeFirstServed(t *testing.T) {
	// The wide job waits for the first one. The last passes it only under gpurun.
	path := filepath.Join(t.TempDir(), "trace.csv")
	if err := os.WriteFile(path, []byte(header+"0,1,36000,a\n3600,4,3600,b\n7200,1,3600,c\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := run(&out, []string{path}, "", 4, false); err != nil {
		t.Fatal(err)
	}
	words := strings.Join(strings.Fields(out.String()), " ")
	for _, want := range []string{
		"3 jobs on 4 GPUs", "mean 3.00 6.00 0.50x", "median 0.00 9.00", "half of the users 0.00 9.00", "next job 9.00 9.00",
		"worst 9.00 9.00",
	} {
		if !strings.Contains(words, want) {
			t.Errorf("no %q in\n%s", want, &out)
		}
	}
}

func TestAJobWaitsForASampleUnlessThePoolIsDeclared(t *testing.T) {
	// The first finds a fresh sample, the second a GPU that has just been left, the third an old sample.
	trace := []job{{0, time.Second, 1, 1}, {0, time.Second, 1, 1}, {time.Hour, time.Second, 1, 1}}
	for declared, want := range map[bool][]time.Duration{
		false: {0, time.Second + sampleTime, sampleTime},
		true:  {0, time.Second, 0},
	} {
		if got, err := throughPlan(trace, 1, declared); err != nil || !slices.Equal(got, want) {
			t.Errorf("declared %v: got %v, %v, want %v", declared, got, err, want)
		}
	}
}

func TestGeneratedWorkloads(t *testing.T) {
	const gpus = 8
	for name, holds := range map[string]func(ours, inOrder summary) bool{
		"sweep":  func(ours, inOrder summary) bool { return ours.worstWide < 0.5 && inOrder.worstWide > 20 },
		"floods": func(ours, inOrder summary) bool { return ours.lighter < 8 && inOrder.lighter > 100 },
		"lab": func(ours, inOrder summary) bool {
			return ours.mean < 0.2*inOrder.mean && ours.worstWide < 2*inOrder.worstWide
		},
		"bursts": func(ours, inOrder summary) bool { return ours.mean < 0.6*inOrder.mean && ours.next < 1.5*inOrder.next },
	} {
		t.Run(name, func(t *testing.T) {
			trace, err := generate(name, gpus, 1)
			if err != nil {
				t.Fatal(err)
			}
			waits, err := throughPlan(trace, gpus, false)
			if err != nil {
				t.Fatal(err)
			}
			baseline := firstComeFirstServed(trace, gpus)
			if a, b := mostInUse(trace, waits), mostInUse(trace, baseline); a != gpus || b != gpus {
				t.Errorf("at most %d and %d GPUs were in use, want %d", a, b, gpus)
			}
			if ours, inOrder := summarize(trace, waits), summarize(trace, baseline); !holds(ours, inOrder) {
				t.Errorf("gpurun has %+v, and first come, first served %+v", ours, inOrder)
			}
		})
	}
}

func mostInUse(trace []job, waits []time.Duration) (most int) {
	for i := range trace {
		now, used := trace[i].submit+waits[i], 0
		for k, j := range trace {
			if start := j.submit + waits[k]; start <= now && now < start+j.length {
				used += j.gpus
			}
		}
		most = max(most, used)
	}
	return most
}

func TestReadsAnyOrderOfColumnsAndLines(t *testing.T) {
	got, err := readTrace(strings.NewReader("\ufeffuser,note,gpus, duration_s,submit_s\r\nb,x,2,0.5,9\r\na,y, 1,3,4\r\n"), 8)
	want := []job{{4 * time.Second, 3 * time.Second, 1, 2}, {9 * time.Second, time.Second / 2, 2, 1}}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v, want %v", got, err, want)
	}
}

func TestBadTraces(t *testing.T) {
	for text, want := range map[string]string{
		"":                                "it is empty",
		header:                            "no jobs",
		"0,1,5,a\n":                       "no column submit_s",
		header + "0,1,5\n":                "line 2: wrong number of fields",
		header + "0,1,5,a\n\nnow,1,5,a\n": `line 4: submit_s is "now"`,
		header + "0,1,-5,a\n":             `line 2: duration_s is "-5"`,
		header + "0,1,NaN,a\n":            `duration_s is "NaN"`,
		header + "0,0,5,a\n":              `gpus is "0"`,
		header + "0,9,5,a\n":              "needs 9 GPUs, and the machine has 8",
		header + "0,1,5,\n":               "user is empty",
		header + "0,1,3e9,a\n0,1,3e9,a\n": "line 3: the durations add up",
	} {
		if _, err := readTrace(strings.NewReader(text), 8); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzTrace(f *testing.F) {
	f.Add(header + "0,2,19,a\n7,8,0,b\n7,1,4e8,a\n")
	f.Fuzz(func(t *testing.T, text string) {
		trace, err := readTrace(strings.NewReader(text), 8)
		if err != nil {
			return
		}
		if waits, err := throughPlan(trace, 8, false); err != nil || slices.Min(waits) < 0 {
			t.Errorf("got %v, %v", waits, err)
		}
	})
}
