package status

import (
	"flag"
	"os"
	"strings"
	"testing"
	"time"

	"gpurun/internal/text/display"
)

var update = flag.Bool("update", false, "rewrite testdata/screen.txt")

func noon() time.Time { return time.Date(2026, time.March, 4, 12, 0, 0, 0, time.Local) }

// busyMachine has one of every kind of row.
func busyMachine() Report {
	ago := func(minutes time.Duration) *time.Time { return new(noon().Add(-minutes * time.Minute)) }
	var r Report
	for index, state := range strings.Fields("busy busy busy busy outside free reserved shared drained bad busy busy") {
		r.GPUs = append(r.GPUs, GPU{
			Index: index, State: state, MemoryTotalMiB: new(int64(81559)), MemoryUsedMiB: new(int64(22 << 10)),
			Utilization: new(int64(98)),
		})
	}
	r.GPUs[4].Processes = []Process{{PID: new(88121), User: new("dave"), Command: "python", Started: ago(120)}}
	r.GPUs[5].Reason = new("kept for job 43")
	r.GPUs[8].Reason = new("by root")
	r.GPUs[9] = GPU{Index: 9, State: "bad", Reason: new("fell off the bus")}
	r.GPUs[10] = GPU{Index: 10, MIG: new(0), State: "busy", MemoryTotalMiB: new(int64(10 << 10))}
	r.GPUs[11] = GPU{Index: 10, MIG: new(1), State: "busy"}
	run := func(job Job, devices ...string) {
		job.Devices, job.Started, job.Command = devices, ago(312), []string{"torchrun", "train.py", "--cfg", "7b"}
		if job.State == "" {
			job.State = "running"
		}
		r.Jobs = append(r.Jobs, job)
	}
	run(Job{ID: 30, User: "alice"}, "0", "1")
	run(Job{ID: 31, User: "bob", IdleSeconds: new(3 * 3600.0)}, "2")
	run(Job{ID: 32, User: "carol", State: "paused"}, "3")
	run(Job{ID: 33, User: "carol"}, "3")
	run(Job{ID: 34, User: "erin", Name: "demo", ReservedUntil: ago(-180)}, "6")
	run(Job{
		ID: 35, User: "bob", MemoryPromisedMiB: new(int64(10 << 10)), MemoryUsedMiB: new(int64(12 << 10)),
		Flags: []string{"over its promise"},
	}, "7")
	run(Job{ID: 36, User: "erin", MemoryPercent: new(25.0)}, "7")
	run(Job{ID: 37, User: "alice", State: "stopping", Name: "训练"}, "8")
	run(Job{ID: 38, User: "alice", Parent: new(int64(30))}, "1")
	run(Job{ID: 39, User: "bob"})
	run(Job{ID: 40, User: "bob", Slurm: &Slurm{ID: "991", Node: "n3"}})
	run(Job{ID: 44, Run: new(int64(5)), User: "alice", Name: "seed=4"}, "10:0")
	run(Job{ID: 44, Run: new(int64(6)), User: "alice", Name: "seed=5"}, "10:1")
	r.Jobs = append(r.Jobs,
		Job{
			ID: 44, User: "alice", State: "waiting", Name: "seeds", Num: 1, Place: new(2), Submitted: *ago(4),
			Reason: new("behind 43"), Sweep: &Sweep{Total: 10, Waiting: 4, Running: 2, Succeeded: 3, Failed: 1},
		},
		Job{
			ID: 43, User: "bob", State: "waiting", Command: []string{"python", "big.py"}, Num: 2, Place: new(1),
			Submitted: *ago(12), Reason: new("next; 1 of 2 free"), ExpectedStart: ago(-160),
		},
	)
	r.Pausable = []Process{
		{PID: new(70), State: new("paused"), Command: "python a.py"},
		{PID: new(71), State: new("running"), Command: "python b.py"},
	}
	r.Warnings = []string{"this belongs on stderr"}
	return r
}

func TestScreen(t *testing.T) {
	const golden = "testdata/screen.txt"
	got := Screen{Width: 80, Now: noon()}.Render(busyMachine())
	if *update {
		if err := os.WriteFile(golden, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if want, err := os.ReadFile(golden); err != nil || got != string(want) {
		t.Errorf("%v; got\n%s\nwant\n%s", err, got, want)
	}
}

func TestScreenFitsEveryWidth(t *testing.T) {
	for width := 2; width < 120; width++ {
		for line := range strings.SplitSeq(Screen{Width: width, Now: noon()}.Render(busyMachine()), "\n") {
			if display.Width(line) > width {
				t.Fatalf("%q is over %d cells", line, width)
			}
		}
	}
}

func TestOnlyColorEmitsEscapes(t *testing.T) {
	const text = "\x1b[2J\r\u202e"
	job := Job{
		User: text, Name: text, State: text, Dir: text, Command: []string{text}, Devices: []string{text}, Reason: new(text),
		Log: new(text), Flags: []string{text},
	}
	r := busyMachine()
	r.GPUs = append(r.GPUs, GPU{
		Index: 20, State: text, Reason: new(text), Processes: []Process{{User: new(text), Command: text}},
	})
	r.Pausable[0] = Process{State: new(text), Command: text}
	r.Jobs = append(r.Jobs, job)
	job.State = "waiting"
	r.Jobs = append(r.Jobs, job)
	if got := (Screen{}).Render(r) + (Screen{}).RenderJob(job); strings.ContainsAny(got, "\x1b\r\u202e") {
		t.Errorf("got %q", got)
	}
	if got := (Screen{Color: true}).Render(r); !strings.Contains(got, "\x1b[32mfree\x1b[0m") ||
		strings.Contains(got, "\x1b[2J") {
		t.Errorf("got %q", got)
	}
}

func TestLongQueueIsFolded(t *testing.T) {
	var r Report
	for id := range int64(400) {
		r.Jobs = append(r.Jobs, Job{ID: id + 1, User: "alice", State: "waiting"})
	}
	r.Jobs[399].User = "bob"
	got := Screen{}.Render(r)
	if !strings.HasPrefix(got, "No GPUs. 400 jobs waiting.\n") ||
		!strings.HasSuffix(got, "\nand 380 more: alice 379, bob 1\n") || strings.Count(got, "\n") != 24 {
		t.Errorf("got\n%s", got)
	}
}

func TestPromisesBookingsAndRoughStarts(t *testing.T) {
	noon := time.Date(2030, 3, 4, 12, 0, 0, 0, time.Local)
	text := Screen{Now: noon}.Render(Report{Jobs: []Job{
		{
			ID: 1, User: "alice", State: "running", Started: &noon, CPUs: new(8), CPUsUsed: new(3.21),
			RAMMiB: new(int64(32768)), RAMUsedMiB: new(int64(10240)),
		},
		{ID: 2, User: "bob", State: "waiting", Num: 1, CPUs: new(4), ExpectedStart: new(noon.Add(127 * time.Minute))},
		{
			ID: 3, User: "carol", State: "waiting", Num: 4, ReservedFrom: new(noon.Add(21 * time.Hour)),
			TimeLimitSeconds: new(43200.0),
		},
	}})
	for _, want := range []string{
		"1 job waiting", "3.2 of 8  10G of 32G", "1, 4 CPUs", "~14:10", "carol     4  Mar 5 09:00  12h",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}
