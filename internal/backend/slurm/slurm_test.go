package slurm

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"gpurun/internal/backend/slurm/node"
	"gpurun/internal/data/history"
	"gpurun/internal/job"
)

func squeueLine(fields ...string) string { return strings.Join(fields, separator) + "\n" }

// Slurm 22.05 gives a wait status, and from 23.02 on it gives CODE:SIGNAL.
func TestParseRows(t *testing.T) {
	for version, form := range map[string]struct{ exited, killed, none, signal string }{
		"22.05": {"768", "9", "0", "JobLaunchFailure"},
		"24.11": {"3:0", "0:9", "0:0", "RaisedSignal:9(Killed)"},
	} {
		rows := parseRows("a banner\n" +
			squeueLine("7", "FAILED", form.exited, "n1", "100", "160", "NonZeroExitCode", "gpurun:x:0", "a|b") +
			squeueLine("8_3", "FAILED", form.killed, "n[1-2]", "100", "160", form.signal, "(null)", "c") +
			squeueLine("9", "PENDING", form.none, "", "N/A", "NONE", "None", "(null)", "d"))
		want := []row{
			{"7", "FAILED", 3, "n1", time.Unix(100, 0), time.Unix(160, 0), "NonZeroExitCode", "gpurun:x:0", "a|b"},
			{"8_3", "FAILED", 137, "n[1-2]", time.Unix(100, 0), time.Unix(160, 0), form.signal, "(null)", "c"},
			{id: "9", state: "PENDING", comment: "(null)", name: "d"},
		}
		if !slices.Equal(rows, want) {
			t.Fatalf("%s: got %+v, want %+v", version, rows, want)
		}
		for _, r := range rows[:2] {
			if got := (evidence{row: &r, result: &node.Result{Cause: "running"}}).verdict(); got.Code != r.code ||
				got.State() != history.Failed {
				t.Errorf("%s: job %s ends as %+v", version, r.id, got)
			}
		}
	}
}

func TestGPUsInSlurmArgs(t *testing.T) {
	for args, want := range map[string]int{
		"--gres=gpu:2": 2, "--gres gpu:a100:3,tmp:10G": 3, "--gres=gpu": 1, "--gres=gpu:a100": 1,
		"--gres=gpu:4 --gres=gpu:2": 2, "--gres=none": 0,
		"--gpus-per-node=v100:2,a100:1": 3, "--gpus-per-task 4": 4, "--gpus=8": 4, "-G4": 2,
		"--gres=tmp:10G": -1, "--gres-flags=enforce-binding": -1, "--partition=gpu": -1,
	} {
		spec := &job.Spec{Request: job.Request{Nodes: 2, SlurmArgs: strings.Fields(args)}}
		if got, named := namedGPUs(spec); named != (want >= 0) || named && got != want {
			t.Errorf("%s: got %d, %v; want %d", args, got, named, want)
		}
	}
	spec := job.NewSpec()
	spec.Args, spec.Num, spec.SlurmArgs = []string{"true"}, 2, []string{"--gres=tmp:10G"}
	if got, err := (&submission{spec: spec}).options(); err != nil || got[len(got)-1] != "--gres=gpu:2,tmp:10G" {
		t.Errorf("another resource took the GPUs' place: %q, %v", got, err)
	}
}

func TestVerdict(t *testing.T) {
	ran := func(state string, code int) *row {
		return &row{
			state: state, code: code, node: "n1", reason: "NonZeroExitCode", start: time.Unix(100, 0), end: time.Unix(160, 0),
		}
	}
	for name, test := range map[string]struct {
		evidence
		state string
		code  int
	}{
		"a timeout with code 0":   {evidence{row: ran("TIMEOUT", 0)}, history.TimedOut, 124},
		"cancelled while pending": {evidence{row: &row{state: "CANCELLED"}}, history.Cancelled, 143},
		"done before the cancel":  {evidence{row: ran("COMPLETED", 0), cancelled: true}, history.Succeeded, 0},
		"pre-empted for good":     {evidence{row: ran("PREEMPTED", 0)}, history.Cancelled, 143},
		"out of memory":           {evidence{row: ran("OUT_OF_MEMORY", 0)}, history.Failed, 137},
		"a failed node":           {evidence{row: ran("NODE_FAIL", 0)}, history.Lost, 1},
		"the result is not yet in": {
			evidence{row: ran("FAILED", 3), result: &node.Result{Cause: "running"}}, history.Failed, 3,
		},
		"our limit, with no result": {evidence{row: ran("FAILED", 124), limit: time.Minute}, history.TimedOut, 124},
		"its own 124":               {evidence{row: ran("FAILED", 124), limit: time.Hour}, history.Failed, 124},
		"forgotten, with a result":  {evidence{result: &node.Result{Cause: "exit", Code: 3}}, history.Failed, 3},
		"forgotten, once stopped":   {evidence{result: &node.Result{Cause: "stop"}}, history.Cancelled, 143},
		"forgotten, while running":  {evidence{result: &node.Result{Cause: "running"}}, history.Lost, 1},
		"forgotten, never started":  {evidence{}, history.Cancelled, 143},
	} {
		if got := test.verdict(); got.State() != test.state || got.Code != test.code {
			t.Errorf("%s: got %s %d, want %s %d", name, got.State(), got.Code, test.state, test.code)
		}
	}
}

func TestChooseType(t *testing.T) {
	types := gpuTypes("gpu:a100:4(S:0,1),gpu:a100_80g:2\n(null)\ngpu:8\ngpu:tesla_v100:4,mps:400\n")
	for model, want := range map[string]string{
		"A100": "a100", "80g": "a100_80g", "v100": "tesla_v100", "100": "", "h100": "", "8": "a100_80g",
	} {
		if got, err := chooseType(types, model); got != want || (err == nil) != (want != "") {
			t.Errorf("%s: got %q, %v; want %q", model, got, err, want)
		}
	}
}

func TestSlurmTime(t *testing.T) {
	const minute, hour = time.Minute, time.Hour
	for name, test := range map[string]struct {
		limit, grace time.Duration
		old          bool
		ceilings     string
		want         string
	}{
		"room for the usual grace":  {time.Second, job.Unset, false, "infinite", "6"},
		"a grace that was named":    {61 * time.Second, 0, false, "infinite", "2"},
		"even past a limit":         {hour, 5 * minute, false, "1:00:00", "65"},
		"as a release stored it":    {hour, job.Unset, true, "infinite", "60"},
		"at a limit":                {48 * hour, job.Unset, false, "2-00:00:00", "2880"},
		"just under one":            {28 * minute, job.Unset, false, "30:00 1:00:00", "30"},
		"one that it passes anyway": {2 * hour, job.Unset, false, "01:00:00 1-00:00:00", "125"},
	} {
		j := &submission{spec: &job.Spec{Request: job.Request{Grace: test.grace}, OldRules: test.old}}
		for text := range strings.FieldsSeq(test.ceilings) {
			j.ceilings = append(j.ceilings, parseTime(text))
		}
		if got := inMinutes(j.slurmTime(test.limit)); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func FuzzParsers(f *testing.F) {
	f.Add(squeueLine("7_1", "FAILED", "768", "n1", "100", "160", "None", "c", "n"))
	f.Add("exit 3 100 160 1\n")
	f.Add("gpu:a100:4(S:0-1)\n12;cluster\n")
	f.Fuzz(func(t *testing.T, text string) {
		for _, r := range parseRows(text) {
			if strings.Trim(r.id, "0123456789_") != "" || r.code < 0 || r.code > 255 {
				t.Errorf("row %+v", r)
			}
		}
		if id := parseSubmission(text); strings.Trim(id, "0123456789") != "" {
			t.Errorf("id %q", id)
		}
		if o := (evidence{result: node.ParseResult(text)}).outcome(); o.State() == "" {
			t.Errorf("no state for %q", text)
		}
		if slices.Contains(gpuTypes(text), "") {
			t.Error("an empty type")
		}
	})
}

func FuzzQuote(f *testing.F) {
	f.Add("it's \r\n$(x) `y` \\ \xff !")
	f.Fuzz(func(t *testing.T, word string) {
		if strings.Contains(word, "\x00") {
			t.Skip("no argument has a NUL")
		}
		cmd := exec.Command(node.Shell, "-p")
		cmd.Stdin = strings.NewReader("printf %s " + node.Quote(word))
		if out, err := cmd.Output(); err != nil || string(out) != word || strings.Contains(node.Quote(word), "\r\n") {
			t.Errorf("%q came back as %q, %v", word, out, err)
		}
	})
}
