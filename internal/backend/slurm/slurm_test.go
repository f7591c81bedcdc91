package slurm

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/state"
)

func squeueLine(fields ...string) string { return strings.Join(fields, separator) + "\n" }

func TestParseRows(t *testing.T) {
	rows := parseRows("a banner\n" +
		squeueLine("7", "FAILED", "768", "n1", "100", "160", "NonZeroExitCode", "gpurun:x:0", "a|b") +
		squeueLine("8_3", "FAILED", "9", "", "N/A", "N/A", "None", "(null)", "c"))
	want := []row{
		{"7", "FAILED", 3, "n1", time.Unix(100, 0), time.Unix(160, 0), "NonZeroExitCode", "gpurun:x:0", "a|b"},
		{id: "8_3", state: "FAILED", code: 137, comment: "(null)", name: "c"},
	}
	if !slices.Equal(rows, want) {
		t.Errorf("got %+v, want %+v", rows, want)
	}
}

func TestVerdict(t *testing.T) {
	ran := func(state string, code int) *row {
		return &row{state: state, code: code, node: "n1", reason: "NonZeroExitCode", start: time.Unix(100, 0), end: time.Unix(160, 0)}
	}
	for name, test := range map[string]struct {
		evidence
		state string
		code  int
	}{
		"a timeout with code 0":     {evidence{row: ran("TIMEOUT", 0)}, history.TimedOut, 124},
		"cancelled while pending":   {evidence{row: &row{state: "CANCELLED"}}, history.Cancelled, 143},
		"done before the cancel":    {evidence{row: ran("COMPLETED", 0), cancelled: true}, history.Succeeded, 0},
		"pre-empted for good":       {evidence{row: ran("PREEMPTED", 0)}, history.Cancelled, 143},
		"out of memory":             {evidence{row: ran("OUT_OF_MEMORY", 0)}, history.Failed, 137},
		"a failed node":             {evidence{row: ran("NODE_FAIL", 0)}, history.Lost, 1},
		"the result is not yet in":  {evidence{row: ran("FAILED", 3), result: &result{cause: "running"}}, history.Failed, 3},
		"our limit, with no result": {evidence{row: ran("FAILED", 124), limit: time.Minute}, history.TimedOut, 124},
		"its own 124":               {evidence{row: ran("FAILED", 124), limit: time.Hour}, history.Failed, 124},
		"forgotten, with a result":  {evidence{result: &result{cause: "exit", code: 3}}, history.Failed, 3},
		"forgotten, once stopped":   {evidence{result: &result{cause: "stop"}}, history.Cancelled, 143},
		"forgotten, while running":  {evidence{result: &result{cause: "running"}}, history.Lost, 1},
		"forgotten, never started":  {evidence{}, history.Cancelled, 143},
	} {
		if got := test.verdict(); got.State() != test.state || got.Code != test.code {
			t.Errorf("%s: got %s %d, want %s %d", name, got.State(), got.Code, test.state, test.code)
		}
	}
}

func TestChooseType(t *testing.T) {
	types := gpuTypes("gpu:a100:4(S:0,1),gpu:a100_80g:2\n(null)\ngpu:8\ngpu:tesla_v100:4,mps:400\n")
	for model, want := range map[string]string{"A100": "a100", "80g": "a100_80g", "v100": "tesla_v100", "100": "", "h100": "", "8": "a100_80g"} {
		if got, err := chooseType(types, model); got != want || (err == nil) != (want != "") {
			t.Errorf("%s: got %q, %v; want %q", model, got, err, want)
		}
	}
}

func TestMinutes(t *testing.T) {
	for _, test := range []struct {
		limit, grace time.Duration
		want         int64
	}{{time.Second, job.Unset, 1}, {time.Hour, job.Unset, 60}, {61 * time.Second, job.Unset, 2}, {time.Hour, 5 * time.Minute, 65}} {
		if got := minutes(&job.Spec{Request: job.Request{Need: state.Need{Limit: test.limit}, Grace: test.grace}}); got != test.want {
			t.Errorf("%+v: got %d", test, got)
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
		if o := (evidence{result: parseResult(text)}).outcome(); o.State() == "" {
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
		cmd := exec.Command(shell, "-p")
		cmd.Stdin = strings.NewReader("printf %s " + quote(word))
		if out, err := cmd.Output(); err != nil || string(out) != word || strings.Contains(quote(word), "\r\n") {
			t.Errorf("%q came back as %q, %v", word, out, err)
		}
	})
}
