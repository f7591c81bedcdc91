package watch

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"gpurun/internal/text/display"
	"gpurun/status"
)

func machine(gpus int) *view {
	var r status.Report
	for i := range gpus {
		r.GPUs = append(r.GPUs, status.GPU{
			Index: i, State: "free", MemoryTotalMiB: new(int64(100)), MemoryUsedMiB: new(int64(50)),
		})
	}
	v := &view{host: "训练\x1b[2J"}
	v.load.parse("cpu  1 0 0 1\ncpu0 1\n", "MemTotal: 4194304 kB\nMemAvailable: 3145728 kB\n", "0.50 0.4")
	v.accept(answer{report: r})
	return v
}

func TestFramesFitAnyTerminal(t *testing.T) {
	for _, gpus := range []int{0, 1, 9} {
		v := machine(gpus)
		v.accept(answer{err: errors.New("the lock\x1b[2J is stuck")})
		for width := 1; width < 200; width++ {
			height := 1 + width%40
			lines := v.frame(width, height)
			if len(lines) != height || slices.ContainsFunc(lines, func(line string) bool {
				return display.Width(line) > width || display.Text(line) != line
			}) {
				t.Fatalf("at %dx%d:\n%s", width, height, strings.Join(lines, "\n"))
			}
		}
	}
}

func TestAFailureKeepsTheLastReport(t *testing.T) {
	v := machine(2)
	v.accept(answer{err: errors.New("the disk is full")})
	if got := strings.Join(v.frame(80, 24), "\n"); !strings.Contains(got, "warning: the disk is full") ||
		!strings.Contains(got, "2 GPUs: 2 free.") {
		t.Errorf("got\n%s", got)
	}
}

func TestScrollingStopsAtBothEnds(t *testing.T) {
	v := machine(8)
	for _, step := range [][2]string{
		{"k", "lines 1-5 of 17"}, {"\x1b[B", "lines 2-6"}, {"     ", "lines 13-17"}, {"b", "lines 8-12"},
	} {
		v.frame(80, 6)
		for _, key := range splitKeys(step[0]) {
			v.scroll(key)
		}
		if title := v.frame(80, 6)[0]; !strings.Contains(title, step[1]) {
			t.Errorf("after %q the title is %q, want %q", step[0], title, step[1])
		}
	}
}

func TestLoad(t *testing.T) {
	l := machine(0).load
	l.parse("cpu  21 0 10 61 10 0 0 0 20 0\ncpu0 1\ncpu1 1\nintr 5\n", "", "1.25 1")
	if l.busy == nil || *l.busy < 0.299 || *l.busy > 0.301 || *l.memory() != 0.25 ||
		l.String() != "4G RAM, 2 cores, load 1.25" {
		t.Errorf("got %v, %v, %s", l.busy, l.memory(), &l)
	}
}

func FuzzInput(f *testing.F) {
	f.Add("q\x1bOQ\x1b[1;5A\x1b[")
	f.Add("cpu 1 2 3 4\nMemTotal: 0\nMemAvailable: -1")
	f.Fuzz(func(t *testing.T, text string) {
		if keys := splitKeys(text); strings.Join(keys, "") != text || slices.Contains(keys, hungUp) {
			t.Errorf("got %q", keys)
		}
		v := machine(1)
		v.load.parse(text, text, text)
		if line := v.frame(100, 24)[1]; display.Width(line) > 100 {
			t.Errorf("got %q", line)
		}
	})
}
