package value

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// check compares what parse prints, or for a want that starts with "!", its error.
func check[T any](t *testing.T, parse func(string) (T, error), cases map[string]string) {
	t.Helper()
	for text, want := range cases {
		got, err := parse(text)
		if part, refused := strings.CutPrefix(want, "!"); refused {
			if err == nil || !strings.Contains(err.Error(), part) {
				t.Errorf("%q: got %v, %v; want an error with %q", text, got, err, part)
			}
		} else if err != nil || fmt.Sprint(got) != want {
			t.Errorf("%q: got %v, %v; want %s", text, got, err, want)
		}
	}
}

func TestGPUs(t *testing.T) {
	check(t, GPUs, map[string]string{
		"1": "[1]", "3,1,3": "[3 1]", "0-3": "[0 1 2 3]", "[0, 1]": "[0 1]", "['2', '0']": "[2 0]", "1 3": "[1 3]",
		"010": "[10]", "0:1,0": "[0:1 0]", "gpu-8F2A": "[GPU-8f2a]", "MIG-GPU-1a/1/0": "[MIG-GPU-1a/1/0]",
		"": "!no GPU", "[]": "!no GPU", ",": "!no GPU", "-1": "!not a GPU", "GPU-": "!not a GPU", "1.5": "!not a GPU",
		"[0": "!not a GPU", "0:1-2": "!not a GPU", "3-1": "!write 1-3", "0-99999999999999999999": "!past any",
	})
}

func TestDuration(t *testing.T) {
	check(t, Duration, map[string]string{
		"90s": "1m30s", "45m": "45m0s", "1h30m": "1h30m0s", "1.5h": "1h30m0s", "2d": "48h0m0s", "1:30:00": "1h30m0s",
		"0": "0s", "250ms": "250ms", "2 Hours 5 min": "2h5m0s", "48:00:00": "48h0m0s", "2-12:00:00": "60h0m0s",
		"3-00": "72h0m0s", "1-2:30": "26h30m0s",
		"0.0000000000001s": "1ns", "30": "!30s, 30m or 30h", "1:30": "!1h30m or 1m30s", "": "!not a duration",
		"-5m": "!not a duration", "1h30": "!not a duration", "1:60:00": "!not a duration", "1e3s": "!not a duration",
		"1,5h": "!not a duration", "9999999999999d": "!100 years",
	})
}

func TestParseSize(t *testing.T) {
	check(t, ParseSize, map[string]string{
		"10G": "{10240 0}", "10GB": "{10240 0}", "10 GiB": "{10240 0}", "10g": "{10240 0}", "512M": "{512 0}",
		"1.5G": "{1536 0}", "1k": "{1 0}", "25%": "{0 25}", "100%": "{0 100}",
		"10": "!10G, 10M or 10%", "0G": "!above 0", "0%": "!above 0", "101%": "!whole card", "-1G": "!not a size",
		"G": "!not a size", "10X": "!not a size", "99999999999999999999T": "!any card",
	})
}

func TestSignal(t *testing.T) {
	check(t, Signal, map[string]string{
		"TERM": "terminated", "SIGTERM": "terminated", "term": "terminated", "15": "terminated", "KILL": "killed",
		"STOP": "!cannot ask", "cont": "!cannot ask", "0": "!cannot ask", "": "!not a signal", "65": "!not a signal",
	})
}

func TestJobs(t *testing.T) {
	got, err := Jobs("12, 12.3,lr-*,1e-3,7.b")
	if want := []Job{{ID: 12}, {ID: 12, Run: 3}, {Pattern: "lr-*"}, {Pattern: "1e-3"}, {Pattern: "7.b"}}; err != nil ||
		!slices.Equal(got, want) {
		t.Errorf("got %#v, %v", got, err)
	}
	check(t, Jobs, map[string]string{
		"": "!missing", "1,": "!missing", "0": "!count from 1", "3.0": "!3.1", "99999999999999999999": "!not a job id",
	})
}

func TestMatches(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"lr-*", "lr-1/2"}: true, {"a/?", "a/b"}: true, {"run[!0]", "run1"}: true, {"exp[1]", "exp[1]"}: true,
		{"a[", "a["}:   true,
		{"lr", "lr-1"}: false, {"run[!0]", "run0"}: false, {"", ""}: false,
	} {
		if got := (Job{Pattern: pair[0]}).Matches(pair[1]); got != want {
			t.Errorf("%q: got %v", pair, got)
		}
	}
}

func TestFileText(t *testing.T) {
	check(t, func(s string) (string, error) { return FileText([]byte(s)) }, map[string]string{
		"\ufeffa\r\nb\rc": "a\nb\nc", "\xff\xfea\x00\xe9\x00": "aé", "\xfe\xff\x00a\x00\n": "a\n", "a\r\r\nb\n\x1a": "a\nb\n",
		"\xe9\ufffd": "\xe9\ufffd", "a\x00b\x00": "!UTF-16 with no byte-order mark",
		"\x00a\x00b": "!UTF-16 with no byte-order mark",
		"\xff\xfea":  "!middle of a character", "\x7fELF\x00\x00": "!not plain text",
	})
}

func FuzzValues(f *testing.F) {
	for _, seed := range []string{
		"[0, 1-3]", "GPU-1a,0:1", "1h30m", "1-2:03:04", "1.5GiB", "25%", "12.3,a*", "TERM", "\xff\xfea\x00",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if gpus, err := GPUs(text); err == nil {
			if again, err := GPUs(fmt.Sprint(gpus)); err != nil || !slices.Equal(gpus, again) {
				t.Errorf("%v reads back as %v, %v", gpus, again, err)
			}
		}
		if d, err := Duration(text); err == nil && (d < 0 || d > maxDuration) {
			t.Errorf("duration %v", d)
		}
		if s, err := ParseSize(text); err == nil && ((s.MiB > 0) == (s.Percent > 0) || s.Percent > 100) {
			t.Errorf("size %v", s)
		}
		if s, err := Signal(text); err == nil && (s < 1 || s > lastSignal) {
			t.Errorf("signal %d", s)
		}
		jobs, _ := Jobs(text)
		for _, job := range jobs {
			if (job.ID > 0) == job.Matches(job.Pattern) {
				t.Errorf("job %#v", job)
			}
		}
		if decoded, _ := FileText([]byte(text)); strings.ContainsAny(decoded, "\r\x00") {
			t.Errorf("file text %q", decoded)
		}
	})
}
